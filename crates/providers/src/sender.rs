//! Makes sure that a request's stream ends in exactly one terminal event.

use futures::FutureExt;
use rpi_ai::{AssistantMessage, AssistantMessageEventStreamProducer};

use crate::answer::Mender;
use crate::reply::{MessageFactory, terminal};

/// The sending end of a request's stream. If it is dropped before the end, it sends an error.
pub(crate) struct StreamSender {
    pub(crate) producer: AssistantMessageEventStreamProducer,
    pub(crate) messages: MessageFactory,
    pub(crate) mender: Mender,
}

impl StreamSender {
    pub(crate) fn end(&mut self, mut message: AssistantMessage) {
        self.mender.mend(&mut message);
        // The stream keeps room for its terminal event, so this never waits. It ignores a second one.
        self.producer.push(terminal(message)).now_or_never();
    }
}

impl Drop for StreamSender {
    fn drop(&mut self) {
        if !self.producer.is_done() {
            self.end(
                self.messages
                    .failure("plugin provider task failed: its runtime has shut down"),
            );
        }
    }
}
