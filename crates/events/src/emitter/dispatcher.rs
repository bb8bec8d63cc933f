//! The thread that takes events from the queue and calls their handlers.

use std::mem;
use std::sync::{Arc, Weak};
use std::time::Duration;

use rpi_ext_base::{Stopwatch, in_background};
use rpi_ext_registry::RegisteredHandler;
use rpi_ext_registry::watch::NoAnswer;

use super::batch::{self, Batch};
use super::delivery::{Delivery, is_update};
use super::queue::{Dispatcher, Queue, Work};
use super::shared::Shared;
use crate::log::Entry;
use crate::outcome::{HandlerOutcome, May};

/// Updates come in bursts. A dispatcher that has delivered the last one sleeps for this long, so
/// that the next ones gather and none has to wake a thread. An awaited event ends the sleep.
const GATHERING_TIME: Duration = Duration::from_micros(100);

pub(super) fn start_if_needed(shared: &Arc<Shared>, queue: &mut Queue) {
    if !queue.is_idle() || queue.is_empty() {
        return;
    }
    let dispatcher = Arc::<Dispatcher>::default();
    queue.active = Some(Arc::clone(&dispatcher));
    // The reference is weak, because a stuck handler must not keep the other plugins from shutting
    // down. The watchdog keeps the queue alive for as long as there is work.
    let weak = Arc::downgrade(shared);
    in_background(move || dispatcher.clock.measure(|| dispatcher.run(&weak)));
}

impl Dispatcher {
    fn run(self: &Arc<Self>, weak: &Weak<Shared>) {
        let (mut most_calls, mut was_update) = (batch::MAX_CALLS, false);
        while let Some(shared) = weak.upgrade() {
            let mut queue = shared.queue.lock();
            queue.end_call(self);
            if !queue.is_active(self) {
                return;
            }
            let Some((kind, work)) = queue.begin_call(self, &shared.snapshot, most_calls) else {
                if mem::take(&mut was_update) {
                    shared.event_awaited.wait_for(&mut queue, GATHERING_TIME);
                    continue;
                }
                queue.active = None;
                return;
            };
            was_update = is_update(kind);
            let holds_up_emit = was_update && queue.is_awaited();
            drop(queue);
            drop(shared);

            let stopwatch = holds_up_emit.then(|| Stopwatch::start_excluding(self.clock.waited()));
            let handler = match &work {
                Work::One(handler, delivery) => {
                    let (entry, skipped) =
                        (Entry::start(handler), HandlerOutcome::if_skipped(handler));
                    entry.end(&skipped.unwrap_or_else(|| self.call(handler, delivery)));
                    handler
                }
                Work::Batch(batch) => {
                    let last = self.call_batch(weak, batch);
                    // What a batch does not get to is sent in vain, so the next is not much longer.
                    most_calls = (4 * (last + 1)).min(batch::MAX_CALLS);
                    batch.handler(last)
                }
            };
            if let Some(stopwatch) = stopwatch.filter(|_| self.overdue.get().is_none()) {
                self.record_delay(weak, handler, stopwatch);
            }
        }
    }

    fn call(&self, handler: &RegisteredHandler, delivery: &Delivery) -> HandlerOutcome {
        let call = || handler.handle(&delivery.event, None, &self.abandoned);
        // The embedder's diagnostics or tracing may panic, and that must not end the deliveries.
        let answer = rpi_plugin_sdk::guard(|| delivery.caller.in_scope(call));
        let limit = handler.site().plugin().handler_limit();
        HandlerOutcome::of(answer.map_err(|_| NoAnswer::Panicked), limit, May::Claim)
    }

    /// Gives the index of the last call that was made. The later ones stay in the queue.
    fn call_batch(self: &Arc<Self>, weak: &Weak<Shared>, batch: &Batch) -> usize {
        let cut = |index| {
            if let Some(shared) = weak.upgrade() {
                shared.queue.lock().cut_batch(self, index);
            }
        };
        let last = batch.deliver(&self.progress, &self.abandoned, &cut);
        cut(last);
        last
    }

    /// Adds up the time for which an update handler holds up the agent. A handler can be within
    /// its limit on every update, and still take hours over all of them.
    fn record_delay(
        self: &Arc<Self>,
        weak: &Weak<Shared>,
        handler: &RegisteredHandler,
        mut stopwatch: Stopwatch,
    ) {
        let Some(shared) = weak.upgrade() else { return };
        let (site, waited) = (handler.site(), self.clock.waited());
        let mut queue = shared.queue.lock();
        // A stopwatch that is read only once cannot measure a long call. The watchdog's can.
        let watched = queue.call_of(self).and_then(|call| call.stopwatch.as_mut());
        let long = watched.map(|stopwatch| stopwatch.elapsed_excluding(waited));
        let short = stopwatch.elapsed_excluding(waited);
        if queue.add_delay(site, short.max(long.unwrap_or_default())) {
            drop(queue);
            site.plugin().reporter().warn(&format!(
                "has held the agent up for {:?} in its {}, and misses the updates that still wait",
                site.plugin().handler_limit(),
                site.what()
            ));
        }
    }
}
