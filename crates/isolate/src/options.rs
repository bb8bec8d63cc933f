//! How workers are started.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

/// Receives a plugin's name and one line that it has printed.
pub(crate) type OnOutput = Arc<dyn Fn(&str, &str) + Send + Sync>;

/// What every worker of one backend is started with. The methods of `Isolation` explain the fields.
#[derive(Clone, Default)]
pub(crate) struct WorkerOptions {
    pub(crate) program: Option<PathBuf>,
    pub(crate) variables: Vec<(OsString, OsString)>,
    pub(crate) on_output: Option<OnOutput>,
}

/// This leaves out the variables, which may hold secrets.
impl fmt::Debug for WorkerOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WorkerOptions")
            .field("program", &self.program)
            .finish_non_exhaustive()
    }
}
