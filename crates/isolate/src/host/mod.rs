//! The host's side of isolation.
//!
//! The registry holds a [`proxy`] for each thing that the plugin registered. For every call, a proxy
//! asks the plugin's [`supervisor`] for the [`connection`] to a live worker.

mod actions;
mod call_socket;
mod connection;
mod control;
mod crashes;
mod kill_policy;
mod listener;
mod process;
pub(crate) mod program;
mod proxy;
mod shortage;
mod start;
mod supervisor;
mod tool_proxy;

use std::path::{self, Path, PathBuf};
use std::sync::{Arc, Once};

use rpi_ext_loader::snapshot_library;
use rpi_ext_registry::{
    ExtensionRegistry, LoadCause, LoadOptions, LoadedPlugin, Plugin, PluginTemplate,
};

use crate::WorkerOptions;
use crate::wire::Offer;
use process::Launch;
use supervisor::Supervisor;

/// Makes instances whose workers start at their first call, from what the first worker registered.
#[derive(Debug, Clone)]
struct Template {
    path: PathBuf,
    launch: Arc<Launch>,
    offer: Arc<Offer>,
}

/// Starts a worker for the plugin at `path`, and registers proxies for all that it offers.
pub(crate) fn load(
    worker: &WorkerOptions,
    path: &Path,
    options: &LoadOptions,
) -> Result<LoadedPlugin, LoadCause> {
    if options.sandbox.is_some() {
        return Err(LoadCause::NoSandbox("workers cannot be confined".into()));
    }
    // The plugin's own exit handlers run in its worker, so ours has to be installed only once.
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(rpi_ext_loader::shut_down_at_exit);
    let launch = Arc::new(Launch {
        library: snapshot_library(path)?,
        program: program::find(worker.program.clone())?,
        path: path::absolute(path).unwrap_or_else(|_| path.to_owned()),
        options: worker.clone(),
    });
    let plugin = Plugin::new(path, options);
    let supervisor = Supervisor::new(&plugin, Arc::clone(&launch), None);
    let _span =
        tracing::info_span!("plugin_call", plugin = plugin.name(), call = "registration").entered();
    let loaded = supervisor.start().and_then(|offer| {
        let path = path.to_owned();
        Template {
            path,
            launch,
            offer,
        }
        .register_proxies(&plugin, &supervisor)
    });
    if let (Err(_), Some(actions)) = (&loaded, plugin.actions()) {
        actions.withdraw();
    }
    loaded
}

impl Template {
    fn register_proxies(
        &self,
        plugin: &Arc<Plugin>,
        supervisor: &Arc<Supervisor>,
    ) -> Result<LoadedPlugin, LoadCause> {
        // The worker's registry has accepted all this, so only a corrupted worker is rejected here.
        let garbage =
            |rejection| LoadCause::Crashed(format!("sent garbage to the host ({rejection})"));
        let mut registry = ExtensionRegistry::new();
        for (item, descriptor) in self.offer.items.iter().enumerate() {
            let target = proxy::target(supervisor, item, descriptor);
            registry
                .register(plugin, descriptor.clone(), target)
                .map_err(garbage)?;
        }
        if registry.owns_stdio() {
            return Err(LoadCause::OwnsStdio);
        }
        let loaded = LoadedPlugin::new(Arc::clone(plugin), registry, self.offer.rejections.clone());
        Ok(loaded.with_template(Arc::new(self.clone())))
    }
}

impl PluginTemplate for Template {
    fn instantiate(&self, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        let plugin = Plugin::new(&self.path, options);
        let (launch, offer) = (Arc::clone(&self.launch), Arc::clone(&self.offer));
        self.register_proxies(&plugin, &Supervisor::new(&plugin, launch, Some(offer)))
    }
}
