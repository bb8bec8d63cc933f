//! A loaded plugin, and the set of plugins that one load gives.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rpi_ext_actions::{ActionBridge, SessionContext};
use rpi_ext_config::{Notice, Plan, Sandbox};
use rpi_plugin_sdk::RPI_PLUGIN_ABI_VERSION_UNIFIED;

use crate::diagnostics::status_line;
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
    /// What the user should know about this load.
    pub notes: Vec<Notice>,
    plugin: Arc<Plugin>,
    template: Option<Arc<dyn PluginTemplate>>,
}

/// One build of a plugin, of which there can be many instances.
pub trait PluginTemplate: fmt::Debug + Send + Sync {
    /// A new instance with state of its own, which runs as `plan` says.
    ///
    /// # Errors
    /// If no instance can be made. The error says why, and nothing is left registered.
    fn instantiate(&self, plan: &Plan, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause>;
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
            plugin,
            template: None,
        }
    }

    /// A new instance of `template`, which can give [more](Self::another).
    ///
    /// # Errors
    /// As for [`PluginTemplate::instantiate`].
    pub fn instance_of(
        template: &Arc<dyn PluginTemplate>,
        plan: &Plan,
        options: &LoadOptions,
    ) -> Result<Self, LoadCause> {
        let started = Instant::now();
        let mut loaded = template.instantiate(plan, options)?;
        loaded
            .notes
            .extend_from_slice(&loaded.plugin.plan().notices);
        loaded.load_time = started.elapsed();
        loaded.template = Some(Arc::clone(template));
        Ok(loaded)
    }

    /// Another instance of the same build and plan, within `sandbox` if there is one. It is `None`
    /// if this one came from no template.
    pub fn another(
        &self,
        sandbox: Option<&Sandbox>,
        options: &LoadOptions,
    ) -> Option<Result<Self, LoadCause>> {
        let plan = sandbox
            .into_iter()
            .fold(self.plugin.plan().clone(), Plan::within);
        Some(Self::instance_of(self.template.as_ref()?, &plan, options))
    }

    /// The build that it is an instance of.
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

    /// The plugins, in load order.
    pub fn plugins(&self) -> &[Arc<Plugin>] {
        &self.plugins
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
        let notices = report
            .notices()
            .into_iter()
            .chain(blocked.clone().map(Notice::new));
        notices.for_each(|notice| settings.tell(notice));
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

    /// Why no tool may run now: a guard or a required plugin is not working, or the settings that
    /// say which plugins are required are unusable.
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
