//! What a session tells its embedder as it works.

use std::sync::Arc;

use futures::{Stream, stream};
use parking_lot::Mutex;
use rpi_agent::AgentEvent;
use tokio::sync::broadcast::{self, error::RecvError};

use super::RunOutcome;

/// A reader that falls further behind than this misses the oldest events.
const MAX_UNREAD_EVENTS: usize = 4096;

/// Something that has happened in a session.
#[derive(Debug, Clone)]
#[non_exhaustive]
#[expect(
    clippy::large_enum_variant,
    reason = "nearly every event is the large one"
)]
pub enum SessionEvent {
    /// An event of the agent loop, or of a message that a plugin has added.
    Agent(AgentEvent),
    /// A run has ended, whoever started it.
    RunEnded(RunOutcome),
    /// A side question, such as one of `/btw`, has been answered or has failed.
    #[non_exhaustive]
    SideAnswer {
        /// The question.
        question: String,
        /// The answer, or why there is none.
        answer: Result<String, String>,
    },
    /// The reader of a stream was so slow that it has missed this many events.
    Missed(u64),
}

pub(super) type EventHandler = Arc<dyn Fn(&SessionEvent) + Send + Sync>;

/// Gives each event to the embedder's handler and to the streams.
#[derive(Default)]
pub(super) struct Events {
    handler: Option<EventHandler>,
    channel: Mutex<Channel>,
}

#[derive(Default)]
enum Channel {
    /// The channel's buffer is large, so a session gets one only when it has a reader.
    #[default]
    Unused,
    Open(broadcast::Sender<SessionEvent>),
    Closed,
}

impl Events {
    pub(super) fn new(handler: Option<EventHandler>) -> Self {
        Self {
            handler,
            ..Self::default()
        }
    }

    pub(super) fn send(&self, event: SessionEvent) {
        if let Some(handler) = &self.handler {
            // The embedder's panic must not leave a run half recorded.
            let _ = rpi_plugin_sdk::guard(|| handler(&event));
        }
        if let Channel::Open(sender) = &*self.channel.lock() {
            let _ = sender.send(event);
        }
    }

    pub(super) fn subscribe(&self) -> impl Stream<Item = SessionEvent> + use<> {
        let mut channel = self.channel.lock();
        if let Channel::Unused = *channel {
            *channel = Channel::Open(broadcast::Sender::new(MAX_UNREAD_EVENTS));
        }
        let receiver = match &*channel {
            Channel::Open(sender) => Some(sender.subscribe()),
            _ => None,
        };
        stream::unfold(receiver, async |mut receiver| {
            let event = match receiver.as_mut()?.recv().await {
                Ok(event) => event,
                Err(RecvError::Lagged(count)) => SessionEvent::Missed(count),
                Err(RecvError::Closed) => return None,
            };
            Some((event, receiver))
        })
    }

    /// Ends the streams, once their readers have had what was sent.
    pub(super) fn close(&self) {
        *self.channel.lock() = Channel::Closed;
    }
}
