//! What an operator can ask about a running plugin.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

/// Whether a plugin can take calls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RunState {
    /// The plugin is ready for calls.
    #[default]
    Running,
    /// It has not been needed yet. Its first call starts its worker.
    Idle,
    /// Its worker has died. The next call starts another.
    Crashed,
    /// It has crashed too often, and stays off until it is reloaded.
    Stopped,
    /// It has been replaced by a reload, or its host has shut down.
    ShutDown,
}

/// A plugin's state, and its totals since it was loaded.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PluginHealth {
    /// The plugin's name.
    pub plugin: String,
    /// Whether it can take calls.
    pub state: RunState,
    /// How often its worker was started again after a crash.
    pub restarts: u64,
    /// How many calls into it have ended.
    pub calls: u64,
    /// How many of those ended in a crash, a breach of the ABI or a tool error.
    pub failures: u64,
    /// How long those calls took in all.
    pub time: Duration,
}

/// The part of a plugin's health that its backend reports.
#[derive(Debug, Default)]
pub struct HealthMonitor {
    state_and_restarts: Mutex<(RunState, u64)>,
    has_lost_state: AtomicBool,
}

impl HealthMonitor {
    /// Records the new state. Going from `Crashed` to `Running` counts as a restart.
    pub fn set_state(&self, new: RunState) {
        let (state, restarts) = &mut *self.state_and_restarts.lock();
        *restarts += u64::from((*state, new) == (RunState::Crashed, RunState::Running));
        *state = new;
    }

    /// Records that the plugin's worker has died, and with it all that the plugin kept in memory.
    pub fn lose_state(&self) {
        self.has_lost_state.store(true, Ordering::SeqCst);
    }

    /// Records that a run begins, which does not depend on what the plugin knew of earlier ones.
    pub fn begin_run(&self) {
        self.has_lost_state.store(false, Ordering::SeqCst);
    }

    pub(crate) fn has_lost_state(&self) -> bool {
        self.has_lost_state.load(Ordering::SeqCst)
    }

    pub(crate) fn state_and_restarts(&self) -> (RunState, u64) {
        *self.state_and_restarts.lock()
    }
}
