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

use rpi_ext_config::Sandbox;
use rpi_ext_loader::CachedLibrary;
use rpi_ext_registry::{
    ExtensionRegistry, LoadCause, LoadOptions, LoadedPlugin, Plugin, PluginTemplate,
};

use crate::WorkerOptions;
use crate::wire::Offer;
use crate::wire::limits::MAX_WARNINGS;
use process::Launch;
use proxy::Proxies;
use supervisor::Supervisor;

/// Makes instances whose workers start at their first call, from what the first worker registered.
#[derive(Debug, Clone)]
struct Template {
    path: PathBuf,
    launch: Arc<Launch>,
    offer: Arc<Offer>,
    /// The sandbox of that worker. An instance may narrow it, but never leaves it.
    sandbox: Option<Sandbox>,
}

/// Starts a worker for the plugin at `path`, and registers proxies for all that it offers.
pub(crate) fn load(
    worker: &WorkerOptions,
    path: &Path,
    options: &LoadOptions,
) -> Result<LoadedPlugin, LoadCause> {
    // The plugin's own exit handlers run in its worker, so ours has to be installed only once.
    static AT_EXIT: Once = Once::new();
    AT_EXIT.call_once(rpi_ext_loader::shut_down_at_exit);
    let launch = Arc::new(Launch {
        library: CachedLibrary::open(path)?,
        program: program::find(worker.program.clone())?,
        path: path::absolute(path).unwrap_or_else(|_| path.to_owned()),
        options: worker.clone(),
    });
    start(path, launch, options)
}

/// Makes an instance whose worker starts now, and so tells what the plugin registers.
fn start(
    path: &Path,
    launch: Arc<Launch>,
    options: &LoadOptions,
) -> Result<LoadedPlugin, LoadCause> {
    let plugin = Plugin::new(path, options);
    let supervisor = Supervisor::new(&plugin, Arc::clone(&launch), None)?;
    let _span =
        tracing::info_span!("plugin_call", plugin = plugin.name(), call = "registration").entered();
    let loaded = supervisor.start().and_then(|offer| {
        let template = Template {
            path: path.to_owned(),
            launch,
            offer,
            sandbox: options.sandbox.clone(),
        };
        template.register_proxies(&plugin, &supervisor)
    });
    if loaded.is_err() {
        plugin.actions().inspect(|actions| actions.withdraw());
        if plugin.sandbox().is_some() {
            (plugin.reporter()).warn(&plugin.explain_failure("did not load.".into()));
        }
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
        let (proxies, mut refusals) = (Proxies::new(supervisor, &self.offer), Vec::new());
        for (item, descriptor) in self.offer.items.iter().enumerate() {
            let Some(descriptor) = supervisor.policy().admit(descriptor, &mut refusals) else {
                continue;
            };
            let target = proxies.target(item, &descriptor);
            registry
                .register(plugin, descriptor, target)
                .map_err(garbage)?;
        }
        if registry.owns_stdio() {
            return Err(LoadCause::OwnsStdio);
        }
        let rejections = self.offer.rejections.iter().take(MAX_WARNINGS).cloned();
        let mut loaded = LoadedPlugin::new(Arc::clone(plugin), registry, rejections.collect());
        loaded.notes.extend(refusals.into_iter().take(MAX_WARNINGS));
        loaded.sandbox = plugin.sandbox().cloned();
        Ok(loaded.with_template(Arc::new(self.clone())))
    }
}

impl PluginTemplate for Template {
    fn instantiate(&self, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        let mut options = options.clone();
        self.sandbox.iter().for_each(|outer| options.confine(outer));
        let (launch, offer) = (Arc::clone(&self.launch), Arc::clone(&self.offer));
        // With fewer rights, a plugin may register other things.
        if options.sandbox != self.sandbox {
            return start(&self.path, launch, &options);
        }
        let plugin = Plugin::new(&self.path, &options);
        self.register_proxies(&plugin, &Supervisor::new(&plugin, launch, Some(offer))?)
    }
}
