//! What a load gives each of its plugins.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rpi_ext_actions::{ActionBridge, SessionContext};
use rpi_ext_config::Sandbox;

use crate::{Limits, NullDiagnostics, PluginDiagnostics};

/// The options that the plugins of one load share.
#[derive(Clone)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The receiver of their warnings.
    pub diagnostics: Arc<dyn PluginDiagnostics>,
    /// The bridge that serves their runtime actions. Without one, every action returns -1.
    pub bridge: Option<Arc<ActionBridge>>,
    /// The working directory and session id that they are told. By default, the process's.
    pub context: SessionContext,
    /// How long an event handler may take; 10 s by default. The other [`Limits`] scale with it.
    pub handler_limit: Duration,
    /// Limits to use in place of those that follow from `handler_limit`.
    pub limits: Option<Limits>,
    /// The sandbox that they run in. Its project is the working directory of `context`.
    ///
    /// A backend that cannot enforce it must refuse to load.
    pub sandbox: Option<Sandbox>,
    /// What the saved settings say about their workers. The loader sets it for each plugin.
    pub worker: WorkerSettings,
}

/// The user's saved wishes about a plugin's worker. What the host's code has chosen wins over them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WorkerSettings {
    /// Whether the plugin gets a worker.
    pub isolate: Option<bool>,
    /// Whether the plugin runs in process after all, if it turns out to own standard input and output.
    pub except_stdio_owner: bool,
    /// How long it may take to load and register.
    pub registration_limit: Option<Duration>,
    /// How long a cancelled call may go on before the worker is killed.
    pub cancel_grace: Option<Duration>,
    /// How long it may take to shut down before the worker is killed.
    pub shutdown_grace: Option<Duration>,
}

/// The former name of [`LoadOptions`].
#[deprecated = "use `LoadOptions`"]
pub type PluginSettings = LoadOptions;

impl LoadOptions {
    /// The time limits that a plugin gets from these options.
    pub fn effective_limits(&self) -> Limits {
        self.limits.unwrap_or(Limits::new(self.handler_limit))
    }

    /// Tells the diagnostics and `tracing` of a problem that is no single plugin's.
    pub fn warn(&self, message: &str) {
        crate::diagnostics::warn(&*self.diagnostics, message);
    }

    /// Adds `sandbox`. If there is one already, a plugin may do only what both allow.
    pub fn confine(&mut self, sandbox: &Sandbox) {
        self.sandbox = Some(match self.sandbox.take() {
            Some(present) => present.within(sandbox),
            None => sandbox.clone(),
        });
    }
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self {
            diagnostics: Arc::new(NullDiagnostics),
            bridge: None,
            context: SessionContext::default(),
            handler_limit: Duration::from_secs(10),
            limits: None,
            sandbox: None,
            worker: WorkerSettings::default(),
        }
    }
}

impl fmt::Debug for LoadOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadOptions")
            .field("bridge", &self.bridge)
            .field("context", &self.context)
            .field("limits", &self.effective_limits())
            .field("sandbox", &self.sandbox)
            .finish_non_exhaustive()
    }
}
