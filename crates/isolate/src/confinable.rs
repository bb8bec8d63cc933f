//! Lets a session sandbox a plugin that its host runs in process.

use std::path::PathBuf;
use std::sync::Arc;

use rpi_ext_loader::Backend;
use rpi_ext_registry::{LoadCause, LoadOptions, LoadedPlugin, PluginTemplate};

use crate::Isolation;

#[derive(Debug)]
struct Template {
    in_process: Arc<dyn PluginTemplate>,
    isolation: Isolation,
    path: PathBuf,
}

/// Makes the instances of `plugin` that ask for a sandbox load its file in a worker.
pub(crate) fn confinable(plugin: LoadedPlugin, isolation: &Isolation) -> LoadedPlugin {
    let Some(in_process) = plugin.template().cloned() else {
        return plugin;
    };
    let (isolation, path) = (isolation.clone(), plugin.path.clone());
    plugin.with_template(Arc::new(Template {
        in_process,
        isolation,
        path,
    }))
}

impl PluginTemplate for Template {
    fn instantiate(&self, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        match options.sandbox {
            Some(_) => self.isolation.load(&self.path, options),
            None => Ok(confinable(
                self.in_process.instantiate(options)?,
                &self.isolation,
            )),
        }
    }
}
