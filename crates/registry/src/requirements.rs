//! The plugins that must be working before any tool may be called.
//!
//! Those are the plugins that the user has made `required`, and the *guards*: the plugins that
//! approve tool calls or transform results.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rpi_ext_config::plugin_name;

use crate::{Plugin, RunState};

/// What a set of plugins must meet for tools to run. The default value demands nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Requirements {
    /// What was already wrong at the load, each with its remedy.
    unmet: Vec<String>,
    /// The files of the plugins that are needed and did load.
    running: Vec<(PathBuf, Need)>,
}

/// Why tools wait for a plugin.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The user has made it `required`.
    Required,
    /// It approves tool calls or transforms results.
    Guard,
}

impl Requirements {
    /// Demands that the plugin from the file `path` is in the set, and is working.
    pub fn require(&mut self, path: &Path, need: Need) {
        self.running.push((path.to_owned(), need));
    }

    /// Blocks tools whatever runs. `reason` gives the cause and the remedy.
    pub fn block(&mut self, reason: String) {
        self.unmet.push(reason);
    }

    /// Blocks tools because of the plugin `name`. `problem` is a sentence without its subject that
    /// ends in the remedy.
    pub fn block_for(&mut self, name: &str, need: Need, problem: &str) {
        self.block(need.describe(name, problem));
    }

    /// Why no tool may run while `plugins` are the ones in use, or `None` if tools may run.
    pub fn block_reason(&self, plugins: &[Arc<Plugin>]) -> Option<String> {
        let now = self.running.iter().filter_map(|(path, need)| {
            let plugin = plugins.iter().find(|plugin| plugin.path() == path);
            let name = || plugin_name::of(path);
            let problem = match plugin.map(|it| (it.health().state, it.monitor().has_lost_state())) {
                None => "is not part of this session; see `rpi-ext log` for why",
                Some((RunState::Stopped, _)) => "has stopped; see `rpi-ext log` for why",
                Some((RunState::ShutDown, _)) => "has shut down; call the tool again",
                Some((_, true)) if *need == Need::Guard => {
                    return Some(format!(
                        "the guard `{}` has crashed or been killed, and has lost what it knew; tools \
                         run again after the user's next prompt, or a reload",
                        name()
                    ));
                }
                // A crashed worker starts again at its next call.
                Some(_) => return None,
            };
            Some(need.describe(&name(), problem))
        });
        let reasons: Vec<_> = self.unmet.iter().cloned().chain(now).collect();
        (!reasons.is_empty())
            .then(|| format!("every tool call is blocked: {}", reasons.join(". Also, ")))
    }
}

impl Need {
    fn describe(self, name: &str, problem: &str) -> String {
        let word = plugin_name::quoted(name);
        let (subject, command) = match self {
            Self::Required => ("required plugin", format!("set {word} required false")),
            Self::Guard => ("guard", format!("disable {word}")),
        };
        format!(
            "the {subject} `{name}` {problem}, then reload (or, to go without it, run `rpi-ext {command}`)"
        )
    }
}
