use futures::FutureExt;
use rpi_ai::{AssistantMessage, AssistantMessageEventStreamProducer};

use crate::reply::{Labels, terminal};

/// The sending end of a request's stream, which gets its one terminal event on every path.
pub(crate) struct Outlet {
    pub(crate) producer: AssistantMessageEventStreamProducer,
    pub(crate) labels: Labels,
}

impl Outlet {
    pub(crate) fn end(&mut self, message: AssistantMessage) {
        // A terminal event has a slot of its own, so it never waits; a second one is ignored.
        self.producer.push(terminal(message)).now_or_never();
    }
}

impl Drop for Outlet {
    fn drop(&mut self) {
        if !self.producer.is_done() {
            self.end(
                self.labels
                    .failure("plugin provider task failed: its runtime has shut down"),
            );
        }
    }
}
