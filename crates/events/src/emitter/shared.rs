//! What an emitter shares with its threads.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::{Condvar, Mutex};
use rpi_ext_registry::{EventKind, PluginKeepalive, RegistrySnapshot, Reporter};

use super::queue::Queue;

pub(super) struct Shared {
    pub(super) snapshot: Arc<RegistrySnapshot>,
    pub(super) queue: Mutex<Queue>,
    /// This wakes a dispatcher that waits for more updates.
    pub(super) event_awaited: Condvar,
    /// A shortage of threads is reported in the name of one of the plugins that it holds up.
    pub(super) reporter: Option<Reporter>,
    pub(super) keepalive: Arc<PluginKeepalive>,
    /// The next `AgentStart` is another attempt at the same run.
    pub(super) is_retrying: AtomicBool,
}

impl Shared {
    pub(super) fn has_handlers(&self, kind: EventKind) -> bool {
        self.snapshot.is_active() && !self.snapshot.handlers_of(kind).is_empty()
    }

    pub(super) fn check_for_thread_shortage(&self) {
        if let Some(reporter) = &self.reporter {
            reporter.check_for_thread_shortage();
        }
    }
}
