//! The plugins that must be running before any tool may be called.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::{Plugin, RunState};

/// What a set of plugins must meet for tools to run. The default value demands nothing.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Requirements {
    /// What was already wrong at the load, each with its remedy.
    unmet: Vec<String>,
    /// The files of the required plugins that did load.
    running: Vec<PathBuf>,
}

impl Requirements {
    /// Demands that the plugin from the file `path` is in the set, and has not stopped.
    pub fn require(&mut self, path: &Path) {
        self.running.push(path.to_owned());
    }

    /// Blocks tools whatever runs. `reason` gives the cause and the remedy.
    pub fn block(&mut self, reason: String) {
        self.unmet.push(reason);
    }

    /// Blocks tools because of the required plugin `name`. `problem` is a sentence without its
    /// subject that ends in the remedy.
    pub fn block_for(&mut self, name: &str, problem: &str) {
        self.block(describe(name, problem));
    }

    /// Why no tool may run while `plugins` are the ones in use, or `None` if tools may run.
    pub fn block_reason(&self, plugins: &[Arc<Plugin>]) -> Option<String> {
        let now = self.running.iter().filter_map(|path| {
            let plugin = plugins.iter().find(|plugin| plugin.path() == path);
            let problem = match plugin.map(|plugin| plugin.health().state) {
                None => "is not part of this session; see `rpi-ext log` for why",
                Some(RunState::Stopped) => "has stopped; see `rpi-ext log` for why",
                Some(RunState::ShutDown) => "has shut down; call the tool again",
                // A crashed worker starts again at its next call.
                Some(RunState::Running | RunState::Idle | RunState::Crashed) => return None,
            };
            Some(describe(&Plugin::name_of(path), problem))
        });
        let reasons: Vec<_> = self.unmet.iter().cloned().chain(now).collect();
        (!reasons.is_empty())
            .then(|| format!("every tool call is blocked: {}", reasons.join(". Also, ")))
    }
}

fn describe(name: &str, problem: &str) -> String {
    format!(
        "the required plugin `{name}` {problem}, then reload (or, to go without it, run \
         `rpi-ext set {name} required false`)"
    )
}
