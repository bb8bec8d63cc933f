//! Delivers the agent loop's events. They wait in a [`queue`], a [`dispatcher`] thread calls their
//! handlers, and a [`watchdog`] thread replaces a dispatcher whose handler does not return. Calls
//! of one plugin that follow each other go out as a [`batch`].

mod batch;
mod delivery;
mod dispatcher;
mod queue;
mod settling;
mod shared;
#[cfg(test)]
mod tests;
mod watchdog;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use futures::channel::oneshot;
use futures::future::{BoxFuture, poll_fn};
use parking_lot::{Condvar, Mutex, MutexGuard};
use rpi_agent::{AgentEmitter, AgentEvent};
use rpi_ai::Model;
use rpi_ext_registry::seam::{EVENT_TAGS, Payload};
use rpi_ext_registry::{EventKind, PluginKeepalive, RegistrySnapshot};
use rpi_plugin_sdk::EventTag;
use tokio_util::sync::CancellationToken;

use crate::translate;
use delivery::{Delivery, is_update};
use queue::Queue;
use shared::Shared;

/// Gives an agent's events to the plugins that subscribe to them, in order.
///
/// For `MessageUpdate` and `ToolExecutionUpdate`, `emit` only queues, unless the queue is long.
/// For other events it resolves once the handlers have had that event and all before it.
/// `try_emit` never waits; past a far higher limit it drops the event and warns.
///
/// While a handler waits in a runtime action, later events are still delivered, also to that
/// handler. This lets a handler run a whole agent turn.
///
/// Two events of later SDKs are made from the agent's: `TurnEndPayload` follows each `TurnEnd`,
/// and `AgentSettled` comes shortly after an `AgentEnd` that no retry follows.
pub struct ExtensionEmitter {
    shared: Arc<Shared>,
    /// This is set if the host runs its own session, and so knows when a run is over.
    pending_messages: Option<Box<dyn Fn() -> usize + Send + Sync>>,
}

impl ExtensionEmitter {
    /// An emitter for the handlers of `snapshot`. It needs no runtime, and no thread while idle.
    pub fn new(snapshot: Arc<RegistrySnapshot>, keepalive: Arc<PluginKeepalive>) -> Self {
        let mut handlers = EVENT_TAGS
            .iter()
            .flat_map(|&tag| snapshot.handlers_for(tag));
        let reporter = handlers
            .next()
            .map(|h| h.site().plugin().reporter().clone());
        let shared = Arc::new(Shared {
            snapshot,
            queue: Mutex::default(),
            event_awaited: Condvar::new(),
            reporter,
            keepalive,
            is_retrying: AtomicBool::new(false),
        });
        Self {
            shared,
            pending_messages: None,
        }
    }

    /// Adapts the emitter to a host that knows more than the agent's events say.
    ///
    /// `pending_messages` counts the queued steering and follow-up messages, for `TurnEndPayload`.
    /// The host calls [`settled`](Self::settled) when a run is over, and the emitter no longer
    /// sends that event by itself.
    #[must_use]
    pub fn for_session(self, pending_messages: impl Fn() -> usize + Send + Sync + 'static) -> Self {
        Self {
            pending_messages: Some(Box::new(pending_messages)),
            ..self
        }
    }

    /// Names the token of the run that begins, in place of the last run's.
    ///
    /// Once it has fired, each slow handler is waited for only briefly. That handler goes on
    /// running, and is skipped until it returns. Dropping a waiting `emit` has the same effect on
    /// the handlers that it waited for.
    pub fn set_cancellation(&self, cancelled: CancellationToken) {
        self.shared.queue.lock().cancelled = Some(cancelled);
    }

    /// Queues any event now. The future resolves once its handlers have had it.
    pub fn send(&self, kind: impl Into<EventKind>, payload: Payload) -> BoxFuture<'static, ()> {
        let delivery = self.for_subscribers(kind.into(), || payload);
        wait_for(self.push_awaited(self.shared.queue.lock(), delivery))
    }

    /// Sends `AgentSettled`, as [`send`](Self::send) does.
    pub fn settled(&self) -> BoxFuture<'static, ()> {
        self.send(EventTag::AgentSettled, Payload::Empty)
    }

    /// Sends `ModelSelect`, as [`send`](Self::send) does.
    pub fn model_selected(&self, model: &Model) -> BoxFuture<'static, ()> {
        self.send(EventTag::ModelSelect, translate::model_select(model))
    }

    /// Resolves once the handlers have had every event emitted so far, and the `AgentSettled` of a
    /// run that has ended.
    pub async fn flush(&self) {
        let delivered = {
            let mut queue = self.shared.queue.lock();
            let run = queue.unsettled.take();
            queue.settle(run);
            self.push_awaited(queue, None)
        };
        wait_for(delivered).await;
    }

    /// Like [`flush`](Self::flush), but waits only briefly for each slow handler. It is meant for
    /// shutting down.
    pub async fn drain(&self) {
        let cancelled = CancellationToken::new();
        cancelled.cancel();
        self.set_cancellation(cancelled);
        self.flush().await;
    }

    /// Builds the payload only if a handler will read it.
    fn for_subscribers(
        &self,
        kind: EventKind,
        payload: impl FnOnce() -> Payload,
    ) -> Option<Delivery> {
        let is_wanted = self.shared.has_handlers(kind);
        is_wanted.then(|| Delivery::new(kind, payload()))
    }

    /// The `TurnEndPayload` that follows `event`, if one does and a handler will read it.
    fn turn_summary(&self, event: &AgentEvent) -> Option<Delivery> {
        let AgentEvent::TurnEnd {
            message,
            tool_results,
        } = event
        else {
            return None;
        };
        self.for_subscribers(EventKind::TurnEndPayload, || {
            let pending = self.pending_messages.as_ref().map_or(0, |count| count());
            translate::turn_summary(message, tool_results.len(), pending)
        })
    }

    /// Keeps track of where runs begin and end.
    fn track_runs(&self, event: &AgentEvent) {
        let Shared {
            is_retrying,
            keepalive,
            ..
        } = &*self.shared;
        match event {
            AgentEvent::RetryScheduled { .. } => is_retrying.store(true, Ordering::SeqCst),
            AgentEvent::AgentStart if !is_retrying.swap(false, Ordering::SeqCst) => {
                keepalive
                    .plugins()
                    .iter()
                    .for_each(|it| it.monitor().begin_run());
            }
            _ => {}
        }
        if settling::concerns(event)
            && self.pending_messages.is_none()
            && self.shared.has_handlers(EventTag::AgentSettled.into())
        {
            let mut queue = self.shared.queue.lock();
            let run = settling::observe(&mut queue.unsettled, event);
            queue.settle(run);
            watchdog::start_if_needed(&self.shared, &mut queue);
            self.dispatch(queue);
        }
    }

    /// Queues `delivery`, and gives what resolves once it and all earlier events are delivered.
    fn push_awaited(
        &self,
        mut queue: MutexGuard<'_, Queue>,
        delivery: Option<Delivery>,
    ) -> Option<oneshot::Receiver<()>> {
        if delivery.is_none() && queue.is_idle() && queue.is_empty() {
            return None;
        }
        let delivered = queue.push_awaited(delivery);
        self.dispatch(queue);
        self.shared.event_awaited.notify_one();
        Some(delivered)
    }

    /// Makes sure that a dispatcher is at work on `queue`.
    fn dispatch(&self, mut queue: MutexGuard<'_, Queue>) {
        dispatcher::start_if_needed(&self.shared, &mut queue);
        if !queue.is_idle() {
            watchdog::start_if_needed(&self.shared, &mut queue);
        }
        drop(queue);
        self.shared.check_for_thread_shortage();
    }

    fn push_or_drop(&self, delivery: Delivery) {
        let mut queue = self.shared.queue.lock();
        if !queue.is_full() {
            queue.push(delivery);
            self.dispatch(queue);
        } else if let Some(site) = queue.cause_of_overflow(&self.shared.snapshot) {
            drop(queue);
            let what = site.what();
            let what = format!("is too slow in its {what}, so events are being dropped");
            site.plugin().reporter().warn(&what);
        }
    }
}

impl AgentEmitter for ExtensionEmitter {
    fn emit(&self, event: AgentEvent) -> BoxFuture<'static, ()> {
        self.track_runs(&event);
        wait_for(translate::kind(&event).and_then(|kind| {
            let mut delivery = self.for_subscribers(kind, || translate::payload(&event));
            if delivery.is_none() && is_update(kind) {
                return None;
            }
            let summary = self.turn_summary(&event);
            let mut queue = self.shared.queue.lock();
            if let Some(update) = delivery.take_if(|_| is_update(kind) && !queue.is_long()) {
                queue.push(update);
                self.dispatch(queue);
                return None;
            }
            if let Some(turn_end) = delivery.take_if(|_| summary.is_some()) {
                queue.push(turn_end);
            }
            self.push_awaited(queue, summary.or(delivery))
        }))
    }

    fn try_emit(&self, event: AgentEvent) {
        self.track_runs(&event);
        let delivery = translate::kind(&event)
            .and_then(|kind| self.for_subscribers(kind, || translate::payload(&event)));
        for delivery in delivery.into_iter().chain(self.turn_summary(&event)) {
            self.push_or_drop(delivery);
        }
    }
}

fn wait_for(delivered: Option<oneshot::Receiver<()>>) -> BoxFuture<'static, ()> {
    match delivered {
        Some(delivered) => Box::pin(async { _ = delivered.await }),
        // This future has no size, so boxing it allocates nothing.
        None => Box::pin(poll_fn(|_| Poll::Ready(()))),
    }
}

impl fmt::Debug for ExtensionEmitter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ExtensionEmitter").finish_non_exhaustive()
    }
}
