//! A loaded plugin, and the set of plugins that one load gives.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rpi_ext_actions::{ActionBridge, SessionContext};
use rpi_ext_config::Sandbox;
use rpi_plugin_sdk::RPI_PLUGIN_ABI_VERSION_UNIFIED;

use crate::diagnostics::{status_line, warn};
use crate::{
    CallUnderWay, ExtensionRegistry, LoadCause, LoadOptions, LoadReport, Plugin, RegistrySnapshot,
};

/// The status under which a user interface finds load failures.
const LOAD_STATUS_KEY: &str = "extensions";

/// A plugin that has registered.
#[derive(Debug, Clone)]
pub struct LoadedPlugin {
    /// The plugin's library file.
    pub path: PathBuf,
    /// The ABI that it speaks.
    pub abi_version: u32,
    /// What the plugin registered.
    pub registry: ExtensionRegistry,
    /// What it tried to register and could not.
    pub rejections: Vec<String>,
    /// How long it took to load and register.
    pub load_time: Duration,
    /// What the user should know about this load, in sentences without their subject.
    pub notes: Vec<String>,
    /// The sandbox that it was loaded into.
    pub sandbox: Option<Sandbox>,
    plugin: Arc<Plugin>,
    template: Option<Arc<dyn PluginTemplate>>,
}

/// Makes further instances of a plugin from what its first load learnt.
pub trait PluginTemplate: fmt::Debug + Send + Sync {
    /// A new instance of the same build, with state of its own.
    ///
    /// # Errors
    /// If no instance can be made. The error says why.
    fn instantiate(&self, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause>;
}

#[derive(Clone)]
struct AdjustedTemplate {
    inner: Arc<dyn PluginTemplate>,
    adjust: Arc<dyn Fn(&mut LoadOptions) + Send + Sync>,
}

impl PluginTemplate for AdjustedTemplate {
    fn instantiate(&self, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        let mut options = options.clone();
        (self.adjust)(&mut options);
        let mut instance = self.inner.instantiate(&options)?;
        instance.sandbox = instance.sandbox.or(options.sandbox);
        Ok(instance.with_template(Arc::new(self.clone())))
    }
}

impl fmt::Debug for AdjustedTemplate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.fmt(f)
    }
}

impl LoadedPlugin {
    /// Backends call this once `plugin` has registered into `registry`.
    pub fn new(plugin: Arc<Plugin>, registry: ExtensionRegistry, rejections: Vec<String>) -> Self {
        Self {
            path: plugin.path().to_owned(),
            abi_version: RPI_PLUGIN_ABI_VERSION_UNIFIED,
            registry,
            rejections,
            load_time: Duration::ZERO,
            notes: Vec::new(),
            sandbox: None,
            plugin,
            template: None,
        }
    }

    /// Sets the [`template`](Self::template).
    #[must_use]
    pub fn with_template(self, template: Arc<dyn PluginTemplate>) -> Self {
        let template = Some(template);
        Self { template, ..self }
    }

    /// Makes `adjust` change the options of every further instance of this plugin.
    #[must_use]
    pub fn adjust_instances(
        mut self,
        adjust: impl Fn(&mut LoadOptions) + Send + Sync + 'static,
    ) -> Self {
        let adjust = Arc::new(adjust);
        self.template = self
            .template
            .map(|inner| Arc::new(AdjustedTemplate { inner, adjust }) as _);
        self
    }

    /// The means to give each session its own instance, if the backend has one.
    pub fn template(&self) -> Option<&Arc<dyn PluginTemplate>> {
        self.template.as_ref()
    }

    /// The running plugin.
    pub fn plugin(&self) -> &Arc<Plugin> {
        &self.plugin
    }
}

/// All that `plugins` registered. Where two want a name, the earlier one has it.
pub fn merge_registries(plugins: &mut [LoadedPlugin]) -> ExtensionRegistry {
    merge(plugins)
}

fn merge(plugins: &[LoadedPlugin]) -> ExtensionRegistry {
    let mut merged = ExtensionRegistry::new();
    for plugin in plugins {
        merged.absorb(&plugin.registry);
    }
    merged
}

/// Keeps all the plugins of a session from shutting down, also those with nothing to call.
#[derive(Debug, Default)]
pub struct PluginKeepalive {
    plugins: Vec<Arc<Plugin>>,
    snapshot: Option<Arc<RegistrySnapshot>>,
}

impl PluginKeepalive {
    /// One that keeps nothing alive.
    pub fn empty() -> Arc<Self> {
        Arc::default()
    }

    /// What those plugins offer. `rpi` gives a tool's adapter nothing else of its plugin set, and
    /// the adapter needs the other plugins' result transforms.
    #[doc(hidden)]
    pub fn snapshot(&self) -> Option<&RegistrySnapshot> {
        self.snapshot.as_deref()
    }
}

/// A set of loaded plugins. Clones share it.
#[derive(Debug, Clone)]
pub struct PluginSet {
    snapshot: Option<Arc<RegistrySnapshot>>,
    keepalive: Arc<PluginKeepalive>,
    paths: Arc<[PathBuf]>,
    bridge: Option<Arc<ActionBridge>>,
    report: Arc<LoadReport>,
    context: SessionContext,
}

impl PluginSet {
    /// No plugins, no snapshot and no bridge.
    pub fn none() -> Self {
        Self {
            snapshot: None,
            keepalive: PluginKeepalive::empty(),
            paths: Arc::default(),
            bridge: None,
            context: SessionContext::default(),
            report: Arc::default(),
        }
    }

    /// The set of `plugins`, which were loaded with `settings`.
    ///
    /// The report's problems go to the diagnostics. With a bridge, its failures also become the
    /// status `extensions`, and a clean load clears that.
    pub fn new(plugins: &[LoadedPlugin], report: LoadReport, settings: &LoadOptions) -> Self {
        let running: Vec<_> = plugins.iter().map(|p| Arc::clone(&p.plugin)).collect();
        let blocked = report.requirements.block_reason(&running);
        for problem in report.problems().into_iter().chain(blocked.clone()) {
            warn(&*settings.diagnostics, &problem);
        }
        if let Some(bridge) = &settings.bridge {
            let statuses = bridge.extension_status_mailbox();
            let headline = blocked.unwrap_or_else(|| report.headline());
            statuses.set(LOAD_STATUS_KEY, &status_line(&headline));
        }
        let session = if plugins.is_empty() {
            Self::none()
        } else {
            let snapshot = Arc::new(RegistrySnapshot::new(merge(plugins)));
            Self::from_parts(
                Arc::clone(&snapshot),
                Arc::new(PluginKeepalive {
                    plugins: running,
                    snapshot: Some(snapshot),
                }),
                plugins.iter().map(|plugin| plugin.path.clone()).collect(),
                settings.bridge.clone(),
            )
        };
        let report = Arc::new(report);
        let context = settings.context.clone();
        Self {
            report,
            context,
            ..session
        }
    }

    /// A session put together by hand, with an empty report.
    pub fn from_parts(
        snapshot: Arc<RegistrySnapshot>,
        keepalive: Arc<PluginKeepalive>,
        paths: Vec<PathBuf>,
        bridge: Option<Arc<ActionBridge>>,
    ) -> Self {
        Self {
            snapshot: Some(snapshot),
            keepalive,
            paths: paths.into(),
            bridge,
            context: SessionContext::default(),
            report: Arc::default(),
        }
    }

    /// Adds what the host itself has registered. Call it before the snapshot is handed out.
    #[doc(hidden)]
    #[must_use]
    pub fn with_host_registrations(mut self, own: &ExtensionRegistry) -> Self {
        let mut registry =
            (self.snapshot()).map_or_else(Default::default, RegistrySnapshot::to_registry);
        registry.absorb(own);
        let snapshot = Arc::new(RegistrySnapshot::new(registry));
        self.keepalive = Arc::new(PluginKeepalive {
            plugins: self.plugins().to_vec(),
            snapshot: Some(Arc::clone(&snapshot)),
        });
        self.snapshot = Some(snapshot);
        self
    }

    /// What the plugins offer; `None` if nothing is registered.
    pub fn snapshot(&self) -> Option<&RegistrySnapshot> {
        self.snapshot.as_deref()
    }

    /// All that the plugins registered, behind a shared pointer.
    pub fn snapshot_arc(&self) -> Option<Arc<RegistrySnapshot>> {
        self.snapshot.clone()
    }

    /// Keeps the plugins from shutting down.
    pub fn keepalive(&self) -> Arc<PluginKeepalive> {
        Arc::clone(&self.keepalive)
    }

    /// The plugins, in load order.
    pub fn plugins(&self) -> &[Arc<Plugin>] {
        &self.keepalive.plugins
    }

    /// The plugins' library files.
    pub fn loaded_paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Whether nothing loaded.
    pub fn is_empty(&self) -> bool {
        self.paths.is_empty()
    }

    /// What loaded, what failed and what clashed.
    pub fn report(&self) -> &LoadReport {
        &self.report
    }

    /// Why no tool may run now: a required plugin is missing, has failed or has stopped, or the
    /// settings that say which plugins are required are unusable.
    pub fn tool_block_reason(&self) -> Option<String> {
        self.report.requirements.block_reason(self.plugins())
    }

    /// `loaded 2 plugin(s) (3 tool(s))`; `None` if nothing loaded.
    pub fn summary(&self) -> Option<String> {
        let (plugins, tools) = (self.paths.len(), self.snapshot()?.tools().len());
        (plugins > 0).then(|| format!("loaded {plugins} plugin(s) ({tools} tool(s))"))
    }

    /// Whether a plugin has claimed standard input and output.
    pub fn owns_stdio(&self) -> bool {
        self.snapshot().is_some_and(RegistrySnapshot::owns_stdio)
    }

    /// The bridge that the plugins were loaded with.
    pub fn action_bridge(&self) -> Option<Arc<ActionBridge>> {
        self.bridge.clone()
    }

    /// The working directory and the id of the session that the plugins work for.
    pub fn context(&self) -> &SessionContext {
        &self.context
    }

    /// The calls into these plugins that have not returned.
    pub fn calls_under_way(&self) -> Vec<CallUnderWay> {
        self.plugins()
            .iter()
            .flat_map(|p| p.calls_under_way())
            .collect()
    }

    /// Runs each plugin's begin hooks on this thread, unless they have run.
    pub fn begin_shutdown(&self) {
        self.plugins()
            .iter()
            .for_each(|plugin| plugin.begin_shutdown());
    }
}

/// The name by which `rpi` knows [`PluginSet`].
pub type ExtensionSession = PluginSet;
