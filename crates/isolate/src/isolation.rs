use std::env;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rpi_ext_base::plugin_name;
use rpi_ext_loader::{Backend, InProcess};
use rpi_ext_registry::{LoadCause, LoadOptions, LoadedPlugin};

use crate::WorkerOptions;

/// Which plugins get a process of their own, and its limits. The others run in this one.
#[derive(Debug, Clone)]
pub struct Isolation {
    /// `None` is all.
    names: Option<Vec<String>>,
    worker: WorkerOptions,
}

impl Isolation {
    /// Isolates every plugin.
    pub fn all() -> Self {
        Self {
            names: None,
            worker: WorkerOptions::default(),
        }
    }

    /// Isolates no plugin.
    pub fn none() -> Self {
        Self::only([""; 0])
    }

    /// Isolates the named plugins. `librpi_todo`, `librpi_todo.so` and `rpi-todo` name the same.
    pub fn only(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names
            .into_iter()
            .map(|name| plugin_name::normalize(name.as_ref()));
        Self {
            names: Some(names.collect()),
            ..Self::all()
        }
    }

    /// As `RPI_EXT_ISOLATE` says: `all`, or names with commas between. None if it is not set.
    pub fn from_env() -> Self {
        let setting = env::var_os("RPI_EXT_ISOLATE").unwrap_or_default();
        Self::parse(&setting.to_string_lossy())
    }

    fn parse(setting: &str) -> Self {
        let names = || setting.split(',').filter(|name| !name.trim().is_empty());
        if names().any(|name| plugin_name::normalize(name) == "all") {
            Self::all()
        } else {
            Self::only(names())
        }
    }

    /// Uses `program` as the worker, and looks for no other.
    #[must_use]
    pub fn worker(mut self, program: impl Into<PathBuf>) -> Self {
        self.worker.program = Some(program.into());
        self
    }

    /// How long a plugin may take to load and register; 5 s by default.
    #[must_use]
    pub fn registration_limit(mut self, limit: Duration) -> Self {
        self.worker.registration_limit = limit;
        self
    }

    /// How long a cancelled call may go on before its worker is killed; 5 s by default.
    #[must_use]
    pub fn cancel_grace(mut self, grace: Duration) -> Self {
        self.worker.cancel_grace = grace;
        self
    }

    /// How long a plugin may take to shut down before its worker is killed; 2 s by default.
    #[must_use]
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.worker.shutdown_grace = grace;
        self
    }

    /// Gives `receive` the plugin's name and each line that it prints, as well as `tracing`.
    #[must_use]
    pub fn on_output(mut self, receive: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        self.worker.on_output = Some(Arc::new(receive));
        self
    }

    /// Whether the plugin at `path` gets a process of its own.
    pub fn covers(&self, path: &Path) -> bool {
        let is_listed =
            |names: &Vec<String>| names.iter().any(|name| plugin_name::matches(name, path));
        self.names.as_ref().is_none_or(is_listed)
    }

    /// The names that match none of `paths`: most likely typing mistakes.
    pub fn unmatched<'a>(&self, paths: impl Iterator<Item = &'a Path> + Clone) -> Vec<&str> {
        let names = self.names.iter().flatten().map(String::as_str);
        names
            .filter(|name| !paths.clone().any(|path| plugin_name::matches(name, path)))
            .collect()
    }
}

impl Backend for Isolation {
    fn load(&self, path: &Path, settings: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        if !self.covers(path) {
            return InProcess::new().load(path, settings);
        }
        #[cfg(unix)]
        return crate::host::load(&self.worker, path, settings);
        #[cfg(not(unix))]
        Err(LoadCause::NoIsolation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_is_read_as_people_type_it() {
        let todo = Path::new("/plugins/librpi_todo.so");
        for setting in [
            "all",
            " ALL ",
            "librpi_todo",
            "x, rpi-todo,",
            "librpi_todo.so",
        ] {
            assert!(Isolation::parse(setting).covers(todo), "{setting}");
        }
        for setting in ["", ",", "todo", "rpi_todo2"] {
            assert!(!Isolation::parse(setting).covers(todo), "{setting}");
        }
        let isolation = Isolation::parse("rpi-todo,tpyo,");
        assert_eq!(isolation.unmatched([todo].into_iter()), ["tpyo"]);
    }
}
