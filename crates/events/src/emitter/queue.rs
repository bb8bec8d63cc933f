//! The events that wait, and the handler calls under way. Plain data, under one lock.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use rpi_agent::tool_execution_scope::{BackgroundToolGuard, track_background_tool};
use rpi_ext_registry::seam::{Event, Payload};
use rpi_ext_registry::{CallSite, Overdue, RegisteredHandler, RegistrySnapshot};
use rpi_plugin_sdk::EventTag;

use super::courier::Courier;

/// With this many events or bytes waiting, `emit` waits for updates too.
const LONG: (usize, usize) = (4096, 16 << 20);
/// With this many, `try_emit` drops.
const FULL: (usize, usize) = (65_536, 64 << 20);

/// Dropping the last clone resolves the `emit` that waits for an event.
type Receipt = Arc<oneshot::Sender<()>>;

#[derive(Default)]
pub(super) struct Queue {
    waiting: VecDeque<Waiting>,
    bytes: usize,
    /// How many of the waiting have a receipt.
    awaited: usize,
    /// How many handlers the first of the waiting has been given to.
    served: usize,
    has_overflowed: bool,
    /// For how long each update handler has held up the `emit` that waits.
    delays: Vec<Delay>,
    /// The one courier that may take events.
    pub(super) on_duty: Option<Arc<Courier>>,
    /// That courier's call, and those of relieved couriers that are still awaited.
    pub(super) calls: Vec<Call>,
    pub(super) has_watchdog: bool,
}

struct Waiting {
    /// `None` for an event with no subscriber, which only waits for those before it.
    delivery: Option<Arc<Delivery>>,
    receipt: Option<Receipt>,
}

pub(super) struct Delivery {
    pub(super) event: Event,
    _tracked: Option<BackgroundToolGuard>,
}

pub(super) struct Call {
    pub(super) courier: Arc<Courier>,
    pub(super) tag: EventTag,
    /// Its place among the handlers of `tag`.
    pub(super) handler: usize,
    /// When the watchdog first saw it, and its courier's time in actions then.
    pub(super) first_seen: Option<(Instant, Duration)>,
    _receipt: Option<Receipt>,
}

struct Delay {
    site: Arc<CallSite>,
    total: Duration,
    skipped: Option<Overdue>,
}

impl Queue {
    pub(super) fn is_idle(&self) -> bool {
        self.on_duty.is_none()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    pub(super) fn is_long(&self) -> bool {
        self.waiting.len() >= LONG.0 || self.bytes >= LONG.1
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting.len() >= FULL.0 || self.bytes >= FULL.1
    }

    pub(super) fn is_awaited(&self) -> bool {
        self.awaited > 0
    }

    /// Whether an `emit` waits for an event after the one being delivered.
    pub(super) fn is_later_event_awaited(&self) -> bool {
        let is_current_awaited = self.served > 0 && self.waiting[0].receipt.is_some();
        self.awaited > usize::from(is_current_awaited)
    }

    pub(super) fn push(&mut self, event: Event) {
        self.enqueue(Some(event), None);
    }

    pub(super) fn push_awaited(&mut self, event: Option<Event>) -> oneshot::Receiver<()> {
        let (receipt, delivered) = oneshot::channel();
        self.enqueue(event, Some(Arc::new(receipt)));
        delivered
    }

    fn enqueue(&mut self, event: Option<Event>, receipt: Option<Receipt>) {
        self.bytes += event.as_ref().map_or(0, size);
        self.awaited += usize::from(receipt.is_some());
        let delivery = event.map(|event| {
            let _tracked = track_background_tool();
            Arc::new(Delivery { event, _tracked })
        });
        self.waiting.push_back(Waiting { delivery, receipt });
    }

    /// Records the next call for `courier`, and gives what it needs to make it.
    pub(super) fn begin_call(
        &mut self,
        courier: &Arc<Courier>,
        snapshot: &RegistrySnapshot,
    ) -> Option<(RegisteredHandler, Arc<Delivery>)> {
        loop {
            let Some(Waiting { delivery, receipt }) = self.waiting.front() else {
                self.delays.clear();
                self.has_overflowed = false;
                return None;
            };
            let Some(delivery) = delivery.clone().filter(|_| snapshot.is_active()) else {
                self.pop();
                continue;
            };
            let (tag, handler) = (delivery.event.tag, self.served);
            self.calls.push(Call {
                courier: Arc::clone(courier),
                tag,
                handler,
                first_seen: None,
                _receipt: receipt.clone(),
            });
            let handlers = snapshot.handlers_for(tag);
            self.served += 1;
            if self.served == handlers.len() {
                self.pop();
            }
            return Some((handlers[handler].clone(), delivery));
        }
    }

    pub(super) fn end_call(&mut self, courier: &Arc<Courier>) {
        self.calls
            .retain(|call| !Arc::ptr_eq(&call.courier, courier));
    }

    pub(super) fn is_on_duty(&self, courier: &Arc<Courier>) -> bool {
        self.on_duty
            .as_ref()
            .is_some_and(|on_duty| Arc::ptr_eq(on_duty, courier))
    }

    fn pop(&mut self) {
        let Some(Waiting { delivery, receipt }) = self.waiting.pop_front() else {
            return;
        };
        self.served = 0;
        self.bytes -= delivery.map_or(0, |delivery| size(&delivery.event));
        if receipt.is_some() {
            self.awaited -= 1;
            self.delays.clear();
        }
    }

    /// Charges a handler for holding up an `emit`. Past its limit it loses the rest of that
    /// backlog, and this gives `true`.
    pub(super) fn charge(&mut self, site: &Arc<CallSite>, time: Duration) -> bool {
        let known = self
            .delays
            .iter()
            .position(|delay| Arc::ptr_eq(&delay.site, site));
        let index = known.unwrap_or_else(|| {
            self.delays.push(Delay {
                site: Arc::clone(site),
                total: Duration::ZERO,
                skipped: None,
            });
            self.delays.len() - 1
        });
        let delay = &mut self.delays[index];
        delay.total += time;
        let is_spent = delay.skipped.is_none() && delay.total >= site.plugin().handler_limit();
        if is_spent {
            delay.skipped = Some(site.mark_overdue());
        }
        is_spent
    }

    /// The handler that is running, the first time in a backlog that this is asked.
    pub(super) fn blame_for_overflow(
        &mut self,
        snapshot: &RegistrySnapshot,
    ) -> Option<Arc<CallSite>> {
        let call = self.calls.last().filter(|_| !self.has_overflowed)?;
        self.has_overflowed = true;
        Some(Arc::clone(
            snapshot.handlers_for(call.tag)[call.handler].site(),
        ))
    }
}

fn size(event: &Event) -> usize {
    match &event.payload {
        Payload::Empty => 0,
        Payload::Json(json)
        | Payload::ToolCall { params: json, .. }
        | Payload::ToolResult { result: json, .. } => json.len(),
    }
}
