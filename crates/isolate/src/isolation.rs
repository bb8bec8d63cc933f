//! The backend that gives plugins processes of their own, and what its caller chooses.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rpi_ext_config::{Choices, Isolate, Limit};
use rpi_ext_loader::{Backend, CachedLibrary};
use rpi_ext_registry::PluginTemplate;

use crate::WorkerOptions;
use crate::host::Template;

/// Which plugins get a process of their own, and its limits. The others run in this one.
///
/// What is chosen here wins over the user's `plugins.toml`, except that a sandboxed plugin is always
/// isolated.
#[derive(Debug, Clone)]
pub struct Isolation {
    isolate: Isolate,
    limits: BTreeMap<Limit, Duration>,
    worker: WorkerOptions,
}

impl Isolation {
    fn new(isolate: Isolate) -> Self {
        Self {
            isolate,
            limits: BTreeMap::new(),
            worker: WorkerOptions::default(),
        }
    }

    /// Isolates every plugin. One that owns standard input and output then fails to load.
    pub fn all() -> Self {
        Self::new(Isolate::All)
    }

    /// Isolates no plugin.
    pub fn none() -> Self {
        Self::only([""; 0])
    }

    /// Isolates the named plugins. `librpi_todo`, `librpi_todo.so` and `rpi-todo` name the same.
    pub fn only(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| name.as_ref().to_owned());
        Self::new(Isolate::Only(names.collect()))
    }

    /// Isolates every plugin, unless `RPI_EXT_ISOLATE` or the user's settings say otherwise, or it
    /// owns standard input and output. This is the default of every host.
    pub fn from_env() -> Self {
        Self::new(Isolate::from_env())
    }

    /// Uses `program` as the worker, and looks for no other.
    #[must_use]
    pub fn worker(mut self, program: impl Into<PathBuf>) -> Self {
        self.worker.program = Some(program.into());
        self
    }

    /// Sets an environment variable for every worker. A sandboxed plugin still needs its grant.
    #[must_use]
    pub fn variable(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.worker.variables.push((name.into(), value.into()));
        self
    }

    /// How long a plugin may take to load and register; 5 s by default.
    #[must_use]
    pub fn registration_limit(self, limit: Duration) -> Self {
        self.limit(Limit::Registration, limit)
    }

    /// How long a call that nobody waits for may go on before its worker is killed. By default that
    /// is 5 s for a cancelled tool or stream, and 5 minutes for any other call.
    #[must_use]
    pub fn cancel_grace(self, grace: Duration) -> Self {
        self.limit(Limit::CancelGrace, grace)
    }

    /// How long a plugin may take to shut down before its worker is killed; 2 s by default.
    #[must_use]
    pub fn shutdown_grace(self, grace: Duration) -> Self {
        self.limit(Limit::ShutdownGrace, grace)
    }

    fn limit(mut self, limit: Limit, time: Duration) -> Self {
        self.limits.insert(limit, time);
        self
    }

    /// Gives `receive` the plugin's name and each line that it prints. By default, those lines go to
    /// standard error unless a full-screen interface is up.
    #[must_use]
    pub fn on_output(mut self, receive: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        self.worker.on_output = Some(Arc::new(receive));
        self
    }
}

impl Backend for Isolation {
    fn choose(&self, choices: &mut Choices) {
        choices.isolate = self.isolate.clone();
        choices.limits.extend(&self.limits);
    }

    fn template(&self, library: CachedLibrary) -> Arc<dyn PluginTemplate> {
        Arc::new(Template::new(library, self.worker.clone()))
    }
}
