//! How workers are started, and how long the host waits for them.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

/// Receives a plugin's name and one line that it has printed.
pub(crate) type OnOutput = Arc<dyn Fn(&str, &str) + Send + Sync>;

/// The settings of one worker. The methods of `Isolation` explain them.
#[derive(Clone)]
pub(crate) struct WorkerOptions {
    pub(crate) program: Option<PathBuf>,
    pub(crate) registration_limit: Duration,
    pub(crate) cancel_grace: Duration,
    pub(crate) shutdown_grace: Duration,
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(crate) on_output: Option<OnOutput>,
}

impl Default for WorkerOptions {
    fn default() -> Self {
        Self {
            program: None,
            registration_limit: Duration::from_secs(5),
            cancel_grace: Duration::from_secs(5),
            shutdown_grace: Duration::from_secs(2),
            variables: Vec::new(),
            on_output: None,
        }
    }
}

impl fmt::Debug for WorkerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerOptions")
            .field("program", &self.program)
            .field("registration_limit", &self.registration_limit)
            .field("cancel_grace", &self.cancel_grace)
            .field("shutdown_grace", &self.shutdown_grace)
            .finish_non_exhaustive()
    }
}
