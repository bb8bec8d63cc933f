//! The project folder and the id of the session that plugins work for.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_plugin_sdk::SESSION_ID_ENV;

/// The working directory and session id that tools, hooks and workers are given.
///
/// The default follows this process's working directory and `RPI_SESSION_ID`, because `rpi`
/// changes those as it runs. Clones share state.
#[derive(Debug, Clone, Default)]
pub struct SessionContext(Arc<Settings>);

#[derive(Debug, Default)]
struct Settings {
    /// This is `None` in a context that follows the process.
    cwd: Option<PathBuf>,
    session_id: Mutex<Option<String>>,
    shared_variables: Mutex<BTreeMap<&'static str, Option<OsString>>>,
}

impl SessionContext {
    /// A context for the project folder `cwd`, which never reads the process. It has no id yet.
    pub fn new(cwd: impl Into<PathBuf>) -> Self {
        Self(Arc::new(Settings {
            cwd: Some(cwd.into()),
            ..Settings::default()
        }))
    }

    /// The project folder, or `None` if it is unknown.
    pub fn cwd(&self) -> Option<PathBuf> {
        let cwd = self.0.cwd.clone().or_else(|| env::current_dir().ok());
        cwd.filter(|cwd| !cwd.as_os_str().is_empty())
    }

    /// The session's id, if it has one.
    pub fn session_id(&self) -> Option<String> {
        let of_process = || env::var(SESSION_ID_ENV).ok();
        let own = self.0.session_id.lock().clone();
        own.or_else(|| self.0.cwd.is_none().then(of_process)?)
    }

    /// Records that a plugin has set or removed a variable that the session's other plugins share.
    #[doc(hidden)]
    pub fn share_variable(&self, name: &'static str, value: Option<OsString>) {
        self.0.shared_variables.lock().insert(name, value);
    }

    /// The last value of each variable that has been [shared](Self::share_variable).
    #[doc(hidden)]
    pub fn shared_variables(&self) -> BTreeMap<&'static str, Option<OsString>> {
        self.0.shared_variables.lock().clone()
    }

    /// Sets the id that later calls are given. An empty one clears it.
    pub fn set_session_id(&self, id: impl Into<String>) {
        *self.0.session_id.lock() = Some(id.into()).filter(|id| !id.is_empty());
    }
}
