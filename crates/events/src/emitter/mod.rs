//! The agent loop's events: a [`queue`], a [`courier`] thread that calls the handlers, and a
//! [`watchdog`] that replaces a courier whose handler does not come back.

mod courier;
mod queue;
mod watchdog;

use std::fmt;
use std::sync::Arc;
use std::task::Poll;

use futures::future::{BoxFuture, poll_fn};
use parking_lot::Mutex;
use rpi_agent::{AgentEmitter, AgentEvent};
use rpi_ext_registry::seam::Event;
use rpi_ext_registry::{PluginKeepalive, RegistrySnapshot};
use rpi_plugin_sdk::EventTag;

use crate::translate;
use queue::Queue;

/// Gives an agent's events to the plugins that subscribe to them, in order.
///
/// For `MessageUpdate` and `ToolExecutionUpdate`, `emit` only queues, unless the queue is long.
/// For other events it resolves once the handlers have had that event and all before it.
/// `try_emit` never waits; past a far higher limit it drops the event and warns.
///
/// While a handler waits in a runtime action, later events are still delivered, to it too: that
/// is how a handler can run a whole agent turn.
pub struct ExtensionEmitter(Arc<Shared>);

struct Shared {
    snapshot: Arc<RegistrySnapshot>,
    queue: Mutex<Queue>,
    _session: Arc<PluginKeepalive>,
}

impl ExtensionEmitter {
    /// An emitter for the handlers of `snapshot`. It needs no runtime, and no thread while idle.
    pub fn new(snapshot: Arc<RegistrySnapshot>, keepalive: Arc<PluginKeepalive>) -> Self {
        Self(Arc::new(Shared {
            snapshot,
            queue: Mutex::default(),
            _session: keepalive,
        }))
    }

    /// Resolves once the handlers have had every event emitted so far.
    pub async fn flush(&self) {
        let delivered = {
            let mut queue = self.0.queue.lock();
            let delivered = queue.push_awaited(None);
            courier::start_if_needed(&self.0, &mut queue);
            delivered
        };
        let _ = delivered.await;
    }

    /// Serialises `event` only if someone will read it.
    fn for_subscribers(&self, tag: EventTag, event: &AgentEvent) -> Option<Event> {
        let snapshot = &self.0.snapshot;
        (snapshot.is_active() && !snapshot.handlers_for(tag).is_empty()).then(|| Event {
            tag,
            payload: translate::payload(event),
        })
    }
}

impl AgentEmitter for ExtensionEmitter {
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        let delivered = translate::tag(&event).and_then(|tag| {
            let event = self.for_subscribers(tag, &event);
            if event.is_none() && is_update(tag) {
                return None;
            }
            let mut queue = self.0.queue.lock();
            let delivered = match event {
                Some(event) if is_update(tag) && !queue.is_long() => {
                    queue.push(event);
                    None
                }
                None if queue.is_idle() => return None,
                event => Some(queue.push_awaited(event)),
            };
            courier::start_if_needed(&self.0, &mut queue);
            delivered
        });
        match delivered {
            Some(delivered) => Box::pin(async { _ = delivered.await }),
            // Of size zero, so boxing it allocates nothing.
            None => Box::pin(poll_fn(|_| Poll::Ready(()))),
        }
    }

    fn try_emit(&self, event: AgentEvent) {
        let Some(event) = translate::tag(&event).and_then(|tag| self.for_subscribers(tag, &event))
        else {
            return;
        };
        let mut queue = self.0.queue.lock();
        if !queue.is_full() {
            queue.push(event);
            courier::start_if_needed(&self.0, &mut queue);
        } else if let Some(site) = queue.blame_for_overflow(&self.0.snapshot) {
            drop(queue);
            let what = format!(
                "is too slow in its {}, so events are being dropped",
                site.what()
            );
            site.plugin().reporter().warn(&what);
        }
    }
}

fn is_update(tag: EventTag) -> bool {
    matches!(tag, EventTag::MessageUpdate | EventTag::ToolExecutionUpdate)
}

impl fmt::Debug for ExtensionEmitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExtensionEmitter").finish_non_exhaustive()
    }
}
