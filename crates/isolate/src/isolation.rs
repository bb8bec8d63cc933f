use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt};

use rpi_ext_loader::{Backend, InProcess};
use rpi_ext_registry::{LoadCause, LoadedPlugin, Plugin, PluginSettings};

pub(crate) type OnOutput = Arc<dyn Fn(&str, &str) + Send + Sync>;

/// Which plugins get a process of their own, and its limits. The others run in this one.
#[derive(Clone)]
pub struct Isolation {
    /// `None` is all.
    names: Option<Vec<String>>,
    pub(crate) worker: Option<PathBuf>,
    pub(crate) registration_limit: Duration,
    pub(crate) cancel_grace: Duration,
    pub(crate) shutdown_grace: Duration,
    pub(crate) on_output: Option<OnOutput>,
}

impl Isolation {
    /// Isolates every plugin.
    pub fn all() -> Self {
        Self {
            names: None,
            worker: None,
            registration_limit: Duration::from_secs(5),
            cancel_grace: Duration::from_secs(5),
            shutdown_grace: Duration::from_secs(2),
            on_output: None,
        }
    }

    /// Isolates no plugin.
    pub fn none() -> Self {
        Self::only([""; 0])
    }

    /// Isolates the named plugins. `librpi_todo`, `librpi_todo.so` and `rpi-todo` name the same.
    pub fn only(names: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let names = names.into_iter().map(|name| spelling(name.as_ref()));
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
        if names().any(|name| spelling(name) == "all") {
            Self::all()
        } else {
            Self::only(names())
        }
    }

    /// Uses `program` as the worker, and looks for no other.
    #[must_use]
    pub fn worker(mut self, program: impl Into<PathBuf>) -> Self {
        self.worker = Some(program.into());
        self
    }

    /// How long a plugin may take to load and register; 5 s by default.
    #[must_use]
    pub fn registration_limit(mut self, limit: Duration) -> Self {
        self.registration_limit = limit;
        self
    }

    /// How long a cancelled call may go on before its worker is killed; 5 s by default.
    #[must_use]
    pub fn cancel_grace(mut self, grace: Duration) -> Self {
        self.cancel_grace = grace;
        self
    }

    /// How long a plugin may take to shut down before its worker is killed; 2 s by default.
    #[must_use]
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// Gives `receive` the plugin's name and each line that it prints, as well as `tracing`.
    #[must_use]
    pub fn on_output(mut self, receive: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        self.on_output = Some(Arc::new(receive));
        self
    }

    /// Whether the plugin at `path` gets a process of its own.
    pub fn covers(&self, path: &Path) -> bool {
        let is_listed = |names: &Vec<String>| names.iter().any(|name| is_name_of(name, path));
        self.names.as_ref().is_none_or(is_listed)
    }

    /// The names that match none of `paths`: most likely typing mistakes.
    pub fn unmatched<'a>(&self, paths: impl Iterator<Item = &'a Path> + Clone) -> Vec<&str> {
        let names = self.names.iter().flatten().map(String::as_str);
        names
            .filter(|name| !paths.clone().any(|path| is_name_of(name, path)))
            .collect()
    }
}

fn is_name_of(name: &str, path: &Path) -> bool {
    let stem = spelling(&Plugin::name_of(path));
    let file = spelling(&path.file_name().unwrap_or_default().to_string_lossy());
    [Some(&*stem), stem.strip_prefix("lib"), Some(&*file)].contains(&Some(name))
}

fn spelling(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

impl Backend for Isolation {
    fn load(&self, path: &Path, settings: &PluginSettings) -> Result<LoadedPlugin, LoadCause> {
        if !self.covers(path) {
            return InProcess::new().load(path, settings);
        }
        #[cfg(unix)]
        return crate::host::load(self, path, settings);
        #[cfg(not(unix))]
        Err(LoadCause::NoIsolation)
    }
}

impl fmt::Debug for Isolation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Isolation")
            .field("names", &self.names)
            .field("worker", &self.worker)
            .field("registration_limit", &self.registration_limit)
            .field("cancel_grace", &self.cancel_grace)
            .field("shutdown_grace", &self.shutdown_grace)
            .finish_non_exhaustive()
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
