//! What the program that loads the plugins has chosen. It wins over the saved settings, but never
//! loosens a sandbox.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::plugin_name::{self, normalize};
use crate::{Limit, Notice, Sandbox};

/// The caller's choices for every plugin of a load. The default value chooses nothing.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Choices {
    /// Which plugins get a process of their own.
    pub isolate: Isolate,
    /// The limit of an event handler. The limits of all other calls then scale with it.
    pub handler_limit: Option<Duration>,
    /// Single limits.
    pub limits: BTreeMap<Limit, Duration>,
    /// The sandbox of every plugin.
    pub sandbox: Option<Sandbox>,
    /// Files of the host's own, which no sandboxed plugin may read or write.
    pub hidden: Vec<PathBuf>,
    /// Whether libraries are opened where they are, and not from copies.
    pub opens_in_place: bool,
}

impl Choices {
    /// What `RPI_EXT_ISOLATE` and `RPI_EXT_IN_PLACE` choose.
    pub fn from_env() -> Self {
        Self {
            isolate: Isolate::from_env(),
            opens_in_place: env::var_os("RPI_EXT_IN_PLACE").is_some_and(|value| value == "1"),
            ..Self::default()
        }
    }

    /// Adds `sandbox`. If there is one already, a plugin may do only what both allow.
    pub fn confine(&mut self, sandbox: &Sandbox) {
        self.sandbox = Some(narrowed(self.sandbox.take(), sandbox));
    }
}

/// What both `present` and `added` allow.
pub(crate) fn narrowed(present: Option<Sandbox>, added: &Sandbox) -> Sandbox {
    present.map_or_else(|| added.clone(), |present| present.within(added))
}

/// Which plugins get a process of their own. A sandboxed one always does.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Isolate {
    /// Every plugin.
    All,
    /// The plugins with these names, and no other.
    Only(Vec<String>),
    /// The plugins with these names, and the others unless their settings say otherwise.
    AtLeast(Vec<String>),
}

impl Default for Isolate {
    fn default() -> Self {
        Self::AtLeast(Vec::new())
    }
}

impl Isolate {
    /// As `RPI_EXT_ISOLATE` says: `all`, `none`, or names with commas between.
    pub fn from_env() -> Self {
        let setting = env::var_os("RPI_EXT_ISOLATE").unwrap_or_default();
        Self::parse(&setting.to_string_lossy())
    }

    pub(crate) fn parse(setting: &str) -> Self {
        let names = setting.split(',').map(normalize);
        let names = Vec::from_iter(names.filter(|name| !name.is_empty()));
        let has_one_of = |words: &[&str]| names.iter().any(|name| words.contains(&name.as_str()));
        if has_one_of(&["all", "*", "1", "true", "yes", "on"]) {
            Self::All
        } else if names.len() == 1 && has_one_of(&["none", "0", "false", "no", "off"]) {
            Self::Only(Vec::new())
        } else {
            Self::AtLeast(names)
        }
    }

    /// Whether the plugin at `path` is isolated, or `None` if its settings decide.
    pub(crate) fn decision_for(&self, path: &Path) -> Option<bool> {
        let is_named = |names: &[String]| names.iter().any(|it| plugin_name::matches(it, path));
        match self {
            Self::All => Some(true),
            Self::Only(names) => Some(is_named(names)),
            Self::AtLeast(names) => is_named(names).then_some(true),
        }
    }

    /// A warning for each name that fits none of `libraries`.
    pub fn unmatched(&self, libraries: &[PathBuf]) -> Vec<Notice> {
        let (Self::Only(names) | Self::AtLeast(names)) = self else {
            return Vec::new();
        };
        let is_unmatched =
            |name: &&String| !libraries.iter().any(|it| plugin_name::matches(name, it));
        let describe = |name| {
            Notice::new(format!(
                "`{name}` is to be isolated, but no plugin has that name"
            ))
            .with_remedy("correct or remove it")
        };
        names.iter().filter(is_unmatched).map(describe).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_variable_is_read_as_people_type_it() {
        let todo = PathBuf::from("/plugins/librpi_todo.so");
        for (settings, decision) in [
            (
                &[
                    "all",
                    " ALL ",
                    "1",
                    "True",
                    "x, rpi-todo,",
                    "librpi_todo.so",
                ][..],
                Some(true),
            ),
            (&["0", "none", "Off"], Some(false)),
            (&["", ",", "todo", "rpi_todo2"], None),
        ] {
            for setting in settings {
                assert_eq!(
                    Isolate::parse(setting).decision_for(&todo),
                    decision,
                    "{setting}"
                );
            }
        }
        let unmatched = Isolate::parse("rpi-todo,tpyo,").unmatched(&[todo]);
        assert!(matches!(&*unmatched, [only] if only.cause.contains("`tpyo`")));
    }
}
