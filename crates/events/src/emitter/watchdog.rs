//! The thread that relieves a courier whose handler is stuck, or waits in a runtime action.
//!
//! It looks in at intervals, so that delivering an event needs no clock and no timer.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use rpi_ext_base::in_background;

use super::queue::{Call, Queue};
use super::{Shared, courier, is_update};
use crate::log::Entry;

const INTERVAL: Duration = Duration::from_millis(20);
/// A shorter action is waited out, so that handlers stay strictly one at a time.
const LONG_ACTION: Duration = Duration::from_millis(40);
/// Every waiting update could start a long action, and each of those holds a thread.
const MAX_CALLS_IN_ACTIONS: usize = 64;

pub(super) fn start_if_needed(shared: &Arc<Shared>, queue: &mut Queue) {
    if !queue.has_watchdog {
        queue.has_watchdog = true;
        let shared = Arc::clone(shared);
        in_background(move || watch(&shared));
    }
}

fn watch(shared: &Arc<Shared>) {
    loop {
        thread::sleep(INTERVAL);
        let mut queue = shared.queue.lock();
        if queue.is_idle() && queue.calls.is_empty() {
            queue.has_watchdog = false;
            return;
        }
        if let Some(call) = take_stuck_call(shared, &mut queue) {
            give_up(shared, &call, &mut queue);
        } else if queue.is_later_event_awaited() {
            let is_in_long_action = |courier: &mut Arc<courier::Courier>| {
                courier
                    .clock
                    .current_wait()
                    .is_some_and(|wait| wait >= LONG_ACTION)
            };
            queue.on_duty.take_if(is_in_long_action);
        }
        courier::start_if_needed(shared, &mut queue);
    }
}

fn take_stuck_call(shared: &Shared, queue: &mut Queue) -> Option<Call> {
    let is_crowded = queue.calls.len() > MAX_CALLS_IN_ACTIONS;
    let index = queue.calls.iter_mut().position(|call| {
        let handler = &shared.snapshot.handlers_for(call.tag)[call.handler];
        let courier = &call.courier;
        let seen = *call
            .first_seen
            .get_or_insert_with(|| (Instant::now(), courier.clock.waited()));
        courier.own_time_since(seen) >= handler.site().plugin().handler_limit()
            || (is_crowded && is_update(call.tag))
    })?;
    Some(queue.calls.remove(index))
}

fn give_up(shared: &Shared, call: &Call, queue: &mut parking_lot::MutexGuard<'_, Queue>) {
    let handler = &shared.snapshot.handlers_for(call.tag)[call.handler];
    let limit = handler.site().plugin().handler_limit();
    // Relieved first: if it stayed on duty and its handler returned now, the mark would stick.
    queue
        .on_duty
        .take_if(|courier| Arc::ptr_eq(courier, &call.courier));
    let overdue = call
        .courier
        .overdue
        .get_or_init(|| handler.site().mark_overdue());
    call.courier.abandoned.cancel();
    // The embedder's diagnostics may emit.
    parking_lot::MutexGuard::unlocked(queue, || {
        Entry::start(call.tag, handler).timed_out(limit);
        overdue.report(limit);
    });
}
