//! Makes sure that a request's stream ends in exactly one terminal event.

use std::sync::Arc;
use std::time::Instant;

use futures::FutureExt;
use rpi_ai::{AssistantMessage, AssistantMessageEventStreamProducer, StopReason};
use rpi_ext_base::credentials::Credentials;
use rpi_ext_registry::Plugin;

use crate::answer::Normaliser;
use crate::reply::{MessageFactory, terminal};

/// The sending end of a request's stream. If it is dropped before the end, it sends an error.
pub(crate) struct StreamSender {
    pub(crate) producer: AssistantMessageEventStreamProducer,
    pub(crate) messages: MessageFactory,
    pub(crate) normaliser: Normaliser,
    pub(crate) plugin: Arc<Plugin>,
    pub(crate) start: Instant,
    pub(crate) credentials: Credentials,
}

impl StreamSender {
    pub(crate) fn end(&mut self, mut message: AssistantMessage) {
        self.normaliser.normalise(&mut message);
        message.error_message = message
            .error_message
            .map(|text| self.credentials.mask(&text));
        if message.stop_reason == StopReason::Error {
            let explain = |text| self.plugin.explain_failure(text, self.start);
            message.error_message = message.error_message.map(explain);
        }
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
