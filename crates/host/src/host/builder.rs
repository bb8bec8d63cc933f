//! The builder of an [`ExtensionHost`].

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use rpi_ext_actions::{ActionBridge, ReloadFn, RuntimeActionHost, UnsupportedHost};
use rpi_ext_config::{Choices, Discovery, Sandbox, SavedSettings, Sources};
use rpi_ext_isolate::Isolation;
use rpi_ext_registry::{LoadOptions, PluginDiagnostics};
use rpi_ext_tools::ToolCallContext;
use tokio::runtime::Handle;

use super::generation::Generation;
use super::{ExtensionHost, Shared};
use crate::{FakePlugin, PluginLog};

/// Says what an [`ExtensionHost`] loads, and how.
#[derive(Clone)]
#[must_use]
pub struct ExtensionHostBuilder {
    discovery: Option<Discovery>,
    explicit: Sources,
    ignores_user_settings: bool,
    actions: Arc<dyn RuntimeActionHost>,
    /// `None` until the caller chooses a log, or no log.
    log: Option<Option<PluginLog>>,
    pub(super) isolation: Isolation,
    pub(crate) choices: Choices,
    pub(crate) settings: LoadOptions,
    pub(super) context: ToolCallContext,
    pub(super) fakes: Vec<FakePlugin>,
    /// The host whose plugins are instantiated again, in place of loading any files.
    pub(super) parent: Option<ExtensionHost>,
    /// This is set by an agent session, and counts its steering and follow-up messages.
    pub(crate) count_queued_messages: Option<Arc<dyn Fn() -> usize + Send + Sync>>,
}

impl Default for ExtensionHostBuilder {
    fn default() -> Self {
        let cwd = std::env::current_dir().unwrap_or_default();
        Self {
            discovery: None,
            fakes: Vec::new(),
            parent: None,
            count_queued_messages: None,
            explicit: Sources::new(),
            ignores_user_settings: false,
            actions: Arc::new(UnsupportedHost),
            log: None,
            isolation: Isolation::from_env(),
            choices: Choices::from_env(),
            settings: LoadOptions::default(),
            context: ToolCallContext::new(cwd.to_string_lossy()),
        }
    }
}

impl ExtensionHostBuilder {
    /// Loads what `discovery` finds, ahead of the folders and files named here. All of them
    /// then obey the `plugins.toml` in its agent folder, in place of the one that the environment names.
    pub fn discover(mut self, discovery: Discovery) -> Self {
        self.discovery = Some(discovery);
        self
    }

    /// Loads the libraries in `folder`.
    pub fn dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.explicit = self.explicit.dir(folder);
        self
    }

    /// Loads one library.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.explicit = self.explicit.file(path);
        self
    }

    /// Leaves the user's `plugins.toml` unread, so that it disables, requires and sandboxes nothing.
    pub fn ignore_user_settings(mut self) -> Self {
        self.ignores_user_settings = true;
        self
    }

    /// Adds a plugin that is written in Rust, after those from files. It is meant for tests.
    pub fn fake(mut self, plugin: FakePlugin) -> Self {
        self.fakes.push(plugin);
        self
    }

    /// Says which plugins get processes of their own. By default all do, unless `RPI_EXT_ISOLATE` or
    /// the saved settings say otherwise.
    pub fn isolate(mut self, isolation: Isolation) -> Self {
        self.isolation = isolation;
        self
    }

    /// Confines every plugin, which also isolates it. If the user's settings or an earlier call give
    /// a sandbox too, a plugin may do only what all of them allow.
    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.choices.confine(&sandbox);
        self
    }

    /// Serves the plugins' runtime actions. By default, each answers that it is not supported.
    /// The host serves `Reload` itself.
    pub fn actions(mut self, host: Arc<dyn RuntimeActionHost>) -> Self {
        self.actions = host;
        self
    }

    /// Gets the warnings, which go to `tracing` in any case.
    pub fn diagnostics(mut self, diagnostics: Arc<dyn PluginDiagnostics>) -> Self {
        self.settings.diagnostics = diagnostics;
        self
    }

    /// Where problems and the output of isolated plugins are kept. By default, the user's log.
    pub fn log(mut self, log: Option<PluginLog>) -> Self {
        self.log = Some(log);
        self
    }

    pub(super) fn effective_log(&self) -> Option<PluginLog> {
        self.log.clone().unwrap_or_else(|| match &self.discovery {
            Some(discovery) => Some(PluginLog::for_agent_dir(discovery.agent_dir())),
            None => PluginLog::from_env(),
        })
    }

    /// How long an event handler may take; 10 s by default. The limits of the other calls scale with it,
    /// and it wins over the saved ones.
    pub fn handler_limit(mut self, limit: Duration) -> Self {
        self.choices.handler_limit = Some(limit);
        self
    }

    /// The project and session that tools are called for. By default, the working directory.
    pub fn tool_context(mut self, context: ToolCallContext) -> Self {
        self.context = context;
        self
    }

    /// Where a load would look now.
    pub fn sources(&self) -> Sources {
        let discovered = self.discovery.as_ref().map(Discovery::sources);
        let sources = discovered.unwrap_or_default().then(self.explicit.clone());
        match self.ignores_user_settings {
            true => sources.with_settings(SavedSettings::default()),
            false => sources,
        }
    }

    /// Loads the plugins. What fails is in the host's [`report`](ExtensionHost::report).
    ///
    /// The host goes on using the current Tokio runtime, which needs its timers enabled.
    pub async fn load(self) -> ExtensionHost {
        self.load_with(|_| ()).await
    }

    /// Like [`load`](Self::load), but `prepare` gets the bridge before any plugin does.
    pub(crate) async fn load_with(self, prepare: impl FnOnce(&ActionBridge)) -> ExtensionHost {
        let (runtime, this) = (Handle::current(), Arc::<OnceLock<Weak<Shared>>>::default());
        let bridge = ActionBridge::with_reload_and_ui(
            runtime.clone(),
            Arc::clone(&self.actions),
            reload_later(Arc::clone(&this)),
            Default::default(),
            Default::default(),
            Default::default(),
        );
        prepare(&bridge);
        let first = Generation::load(&self, bridge, Default::default()).await;
        first.ready.cancel();
        let shared = Arc::new(Shared {
            options: self,
            runtime,
            current: RwLock::new(Arc::new(first)),
            retired: Default::default(),
            steps: Default::default(),
            #[cfg(feature = "sessions")]
            sessions: Default::default(),
        });
        this.get_or_init(|| Arc::downgrade(&shared));
        ExtensionHost(shared)
    }
}

/// The action does not wait for the reload, because the reload waits for event handlers, and one of
/// them may be what asks for it.
fn reload_later(host: Arc<OnceLock<Weak<Shared>>>) -> ReloadFn {
    Arc::new(move || {
        if let Some(host) = host.get().and_then(Weak::upgrade) {
            host.reload_soon(None);
        }
        Box::pin(async {})
    })
}

impl fmt::Debug for ExtensionHostBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExtensionHostBuilder")
            .field("discovery", &self.discovery)
            .field("explicit", &self.explicit)
            .field("isolation", &self.isolation)
            .finish_non_exhaustive()
    }
}
