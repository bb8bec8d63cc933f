//! Decides which plugins get a worker, and with what limits.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rpi_ext_config::plugin_name;
use rpi_ext_loader::{Backend, InProcess};
use rpi_ext_registry::{LoadCause, LoadOptions, LoadedPlugin, WorkerSettings};

use crate::WorkerOptions;
use crate::confinable::confinable;

/// Which plugins get a process of their own, and its limits. The others run in this one.
///
/// What is chosen here wins over the user's `plugins.toml`, except that a sandboxed plugin is always
/// isolated.
#[derive(Debug, Clone)]
pub struct Isolation {
    /// `None` is all.
    names: Option<Vec<String>>,
    others: Others,
    worker: WorkerOptions,
    /// The limits that the caller has set.
    chosen: WorkerSettings,
}

/// Where the plugins run that are not named.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Others {
    InProcess,
    /// As their saved settings say. One that has none is isolated if `by_default`.
    AsSaved {
        by_default: bool,
    },
}

impl Isolation {
    /// Isolates every plugin.
    pub fn all() -> Self {
        Self {
            names: None,
            others: Others::InProcess,
            worker: WorkerOptions::default(),
            chosen: WorkerSettings::default(),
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

    /// As `RPI_EXT_ISOLATE` says: `all`, `none`, or names with commas between.
    ///
    /// Unless it is `all` or `none`, the saved settings decide for the plugins that it does not name.
    pub fn from_env() -> Self {
        let setting = env::var_os("RPI_EXT_ISOLATE").unwrap_or_default();
        Self::parse(&setting.to_string_lossy())
    }

    fn parse(setting: &str) -> Self {
        let names = || setting.split(',').filter(|name| !name.trim().is_empty());
        let is_one_of =
            |words: &[&str]| names().any(|name| words.contains(&&*plugin_name::normalize(name)));
        if is_one_of(&["all", "*", "1", "true", "yes", "on"]) {
            Self::all()
        } else if names().count() == 1 && is_one_of(&["none", "0", "false", "no", "off"]) {
            Self::none()
        } else {
            let others = Others::AsSaved { by_default: false };
            Self {
                others,
                ..Self::only(names())
            }
        }
    }

    /// After [`from_env`](Self::from_env), also isolates the plugins that nothing has decided for.
    #[must_use]
    pub fn isolating_by_default(mut self) -> Self {
        if let Others::AsSaved { by_default } = &mut self.others {
            *by_default = true;
        }
        self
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
    pub fn registration_limit(mut self, limit: Duration) -> Self {
        self.chosen.registration_limit = Some(limit);
        self
    }

    /// How long a cancelled call may go on before its worker is killed; 5 s by default.
    #[must_use]
    pub fn cancel_grace(mut self, grace: Duration) -> Self {
        self.chosen.cancel_grace = Some(grace);
        self
    }

    /// How long a plugin may take to shut down before its worker is killed; 2 s by default.
    #[must_use]
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.chosen.shutdown_grace = Some(grace);
        self
    }

    /// Gives `receive` the plugin's name and each line that it prints, as well as `tracing`.
    #[must_use]
    pub fn on_output(mut self, receive: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        self.worker.on_output = Some(Arc::new(receive));
        self
    }

    /// Like [`on_output`](Self::on_output), but an earlier receiver stays.
    #[must_use]
    pub fn also_on_output(self, receive: impl Fn(&str, &str) + Send + Sync + 'static) -> Self {
        let earlier = self.worker.on_output.clone();
        self.on_output(move |plugin, line| {
            receive(plugin, line);
            earlier.iter().for_each(|earlier| earlier(plugin, line));
        })
    }

    /// Whether the plugin at `path` gets a process of its own, if it has no saved settings.
    pub fn covers(&self, path: &Path) -> bool {
        self.isolates(path, &LoadOptions::default())
    }

    fn isolates(&self, path: &Path, options: &LoadOptions) -> bool {
        let is_wished = match self.others {
            Others::InProcess => false,
            Others::AsSaved { by_default } => options.worker.isolate.unwrap_or(by_default),
        };
        is_wished || options.sandbox.is_some() || self.names(path)
    }

    fn load_in_process(
        &self,
        path: &Path,
        options: &LoadOptions,
    ) -> Result<LoadedPlugin, LoadCause> {
        Ok(confinable(InProcess::new().load(path, options)?, self))
    }

    fn names(&self, path: &Path) -> bool {
        let is_listed =
            |names: &Vec<String>| names.iter().any(|name| plugin_name::matches(name, path));
        self.names.as_ref().is_none_or(is_listed)
    }

    /// The names that match none of `paths`: most likely typing mistakes.
    pub fn unmatched<'a>(&self, paths: impl Iterator<Item = &'a Path> + Clone) -> Vec<&str> {
        let names_matter = self.others != Others::AsSaved { by_default: true };
        let names = self
            .names
            .iter()
            .flatten()
            .filter(|_| names_matter)
            .map(String::as_str);
        names
            .filter(|name| !paths.clone().any(|path| plugin_name::matches(name, path)))
            .collect()
    }
}

impl Isolation {
    fn load_in_worker(
        &self,
        path: &Path,
        options: &LoadOptions,
    ) -> Result<LoadedPlugin, LoadCause> {
        let (mut worker, chosen, saved) = (self.worker.clone(), self.chosen, options.worker);
        for (limit, set) in [
            (
                &mut worker.registration_limit,
                chosen.registration_limit.or(saved.registration_limit),
            ),
            (
                &mut worker.cancel_grace,
                chosen.cancel_grace.or(saved.cancel_grace),
            ),
            (
                &mut worker.shutdown_grace,
                chosen.shutdown_grace.or(saved.shutdown_grace),
            ),
        ] {
            *limit = set.unwrap_or(*limit);
        }
        crate::host::load(&worker, path, options)
    }
}

impl Backend for Isolation {
    fn loads_elsewhere(&self, path: &Path, options: &LoadOptions) -> bool {
        self.isolates(path, options)
    }

    fn load(&self, path: &Path, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        if !self.isolates(path, options) {
            let (mut plugin, saved) = (self.load_in_process(path, options)?, options.worker);
            let limit = saved
                .registration_limit
                .or(saved.cancel_grace)
                .or(saved.shutdown_grace);
            if limit.is_some() && saved.isolate.is_none() && self.others != Others::InProcess {
                let note = "has limits in plugins.toml that apply only with `isolate = true`";
                plugin.notes.push(note.into());
            }
            return Ok(plugin);
        }
        let may_stay_in_process =
            options.worker.except_stdio_owner && options.sandbox.is_none() && !self.names(path);
        match self.load_in_worker(path, options) {
            Err(LoadCause::OwnsStdio) if may_stay_in_process => {
                let mut plugin = self.load_in_process(path, options)?;
                plugin.notes.push(format!(
                    "owns stdio, so it runs in process although plugins are isolated by default; \
                     confirm that with `rpi-ext set {} isolate false`",
                    plugin_name::of(path)
                ));
                Ok(plugin)
            }
            loaded => loaded,
        }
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
            "1",
            "True",
            "librpi_todo",
            "x, rpi-todo,",
            "librpi_todo.so",
        ] {
            assert!(Isolation::parse(setting).covers(todo), "{setting}");
        }
        for setting in ["", ",", "0", "none", "todo", "rpi_todo2"] {
            assert!(!Isolation::parse(setting).covers(todo), "{setting}");
        }
        let isolation = Isolation::parse("rpi-todo,tpyo,");
        assert_eq!(isolation.unmatched([todo].into_iter()), ["tpyo"]);
    }
}
