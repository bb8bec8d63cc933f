//! The thread that takes events from the queue and calls their handlers.

use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use rpi_ext_actions::ActionClock;
use rpi_ext_base::in_background;
use rpi_ext_registry::seam::Event;
use rpi_ext_registry::{Overdue, RegisteredHandler};
use tokio_util::sync::CancellationToken;

use super::queue::Queue;
use super::{Shared, is_update, watchdog};
use crate::log::{self, Entry};

#[derive(Default)]
pub(super) struct Courier {
    pub(super) clock: Arc<ActionClock>,
    pub(super) abandoned: CancellationToken,
    /// Set when it is given up on. The mark goes with the courier, once its handler returns.
    pub(super) overdue: OnceLock<Overdue>,
}

pub(super) fn start_if_needed(shared: &Arc<Shared>, queue: &mut Queue) {
    if !queue.is_idle() || queue.is_empty() {
        return;
    }
    let courier = Arc::<Courier>::default();
    queue.on_duty = Some(Arc::clone(&courier));
    // Weak, or one stuck handler would keep every plugin of its session from shutting down. The
    // watchdog keeps the queue alive for as long as there is work.
    let weak = Arc::downgrade(shared);
    in_background(move || courier.clock.measure(|| courier.work(&weak)));
    watchdog::start_if_needed(shared, queue);
}

impl Courier {
    fn work(self: &Arc<Self>, weak: &Weak<Shared>) {
        while let Some(shared) = weak.upgrade() {
            let mut queue = shared.queue.lock();
            queue.end_call(self);
            if !queue.is_on_duty(self) {
                return;
            }
            let Some((handler, delivery)) = queue.begin_call(self, &shared.snapshot) else {
                queue.on_duty = None;
                return;
            };
            let holds_up_emit = is_update(delivery.event.tag) && queue.is_awaited();
            drop(queue);
            drop(shared);

            if log::skips(delivery.event.tag, &handler) {
                continue;
            }
            let before = holds_up_emit.then(|| (Instant::now(), self.clock.waited()));
            self.call(&handler, &delivery.event);
            if let Some(before) = before.filter(|_| self.overdue.get().is_none()) {
                charge(weak, &handler, self.own_time_since(before));
            }
        }
    }

    fn call(&self, handler: &RegisteredHandler, event: &Event) {
        let entry = Entry::start(event.tag, handler);
        // A panic here comes from the embedder's diagnostics or tracing, and must not end the work.
        match rpi_plugin_sdk::guard(|| handler.handle(event, None, &self.abandoned)) {
            Ok(outcome) => entry.returned(&outcome),
            Err(_) => entry.end("Panic", None),
        }
    }

    /// The time since `start`, but for what was spent in actions since `waited` was read.
    pub(super) fn own_time_since(&self, (start, waited): (Instant, Duration)) -> Duration {
        start
            .elapsed()
            .saturating_sub(self.clock.waited().saturating_sub(waited))
    }
}

/// A handler can be within its limit on every update, and still take hours over all of them.
fn charge(weak: &Weak<Shared>, handler: &RegisteredHandler, time: Duration) {
    let site = handler.site();
    if weak
        .upgrade()
        .is_some_and(|shared| shared.queue.lock().charge(site, time))
    {
        site.plugin().reporter().warn(&format!(
            "has held the agent up for {:?} in its {}, and misses the updates that still wait",
            site.plugin().handler_limit(),
            site.what()
        ));
    }
}
