//! Makes several calls of one plugin together. That saves the bookkeeping of each call, and for an
//! isolated plugin its round trip and its copy of the event.
//!
//! A batch has only calls that would have followed each other anyway, so the order stays the same.
//! The host must be able to go on without a call that is stuck, so a batch can be *cut*: it then
//! ends with the call under way, and its later calls stay in the queue.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use rpi_ext_registry::seam::{self, BATCH_TIME_SLICE, Fault};
use rpi_ext_registry::{CallError, RegisteredHandler};
use tokio_util::sync::CancellationToken;

use super::delivery::{Delivery, is_update};
use crate::log::Entry;
use crate::outcome::{HandlerOutcome, May};

pub(super) const MAX_CALLS: usize = 1024;
/// A batch takes further events only while they add up to less than this.
const MAX_BYTES: usize = 64 << 10;

/// Each event in turn goes to each handler in turn.
pub(super) struct Batch {
    handlers: Vec<RegisteredHandler>,
    /// The worker's number for each of the handlers, if the plugin is isolated.
    numbers: Option<Vec<usize>>,
    deliveries: Vec<Arc<Delivery>>,
}

/// The index of the call under way, in a batch for a plugin of this process.
#[derive(Default)]
pub(super) struct Progress(AtomicUsize);

impl Progress {
    const IS_CUT: usize = 1 << (usize::BITS - 1);

    pub(super) fn reset(&self) {
        self.0.store(0, Ordering::Relaxed);
    }

    /// Moves on to the call at `index`, unless the batch has been cut.
    fn advance_to(&self, index: usize) -> bool {
        let order = Ordering::Relaxed;
        (self.0.compare_exchange(index - 1, index, order, order)).is_ok()
    }

    /// Lets no further call begin, and gives the index of the last that did.
    pub(super) fn cut(&self) -> usize {
        self.0.fetch_or(Self::IS_CUT, Ordering::Relaxed) & !Self::IS_CUT
    }
}

impl Batch {
    /// The batch that begins by giving `first` to `handlers[position]`, if it has a second call.
    ///
    /// `later` are the events that wait behind `first`. They join while the batch stays within
    /// `most_calls`.
    pub(super) fn plan<'a>(
        first: &Arc<Delivery>,
        handlers: &[RegisteredHandler],
        position: usize,
        later: impl Iterator<Item = &'a Arc<Delivery>>,
        most_calls: usize,
    ) -> Option<Self> {
        let plugin = handlers[position].site().plugin();
        let is_in_worker = |handler: &RegisteredHandler| handler.number_in_batches().is_some();
        let is_first_in_worker = is_in_worker(&handlers[position]);
        let joins = |handler: &&RegisteredHandler| {
            // In this process, only updates are frequent enough to gain from a batch.
            (is_first_in_worker || is_update(first.kind))
                && Arc::ptr_eq(handler.site().plugin(), plugin)
                && is_in_worker(handler) == is_first_in_worker
                && HandlerOutcome::if_skipped(handler).is_none()
        };
        let rest = &handlers[position..];
        let neighbours = &rest[..rest.iter().take(MAX_CALLS).take_while(joins).count()];
        let mut joining = Vec::new();
        // A stuck call keeps its whole batch alive, which must not keep another event's scope busy.
        let has_no_scope = |delivery: &Delivery| delivery.scope_guard.is_none();
        // Any other handler has to get this event before these get the next.
        if is_update(first.kind) && neighbours.len() == handlers.len() && has_no_scope(first) {
            let (mut bytes, caller) = (0, first.caller.id());
            let alike = later.take_while(|next| {
                bytes += next.bytes();
                let is_alike = next.kind == first.kind && next.caller.id() == caller;
                is_alike && has_no_scope(next) && bytes < MAX_BYTES
            });
            let room = (most_calls / handlers.len()).saturating_sub(1);
            joining.extend(alike.take(room).cloned());
        }
        (neighbours.len() > 1 || !joining.is_empty()).then(|| {
            joining.insert(0, Arc::clone(first));
            Self {
                handlers: neighbours.to_vec(),
                numbers: neighbours.iter().map(|h| h.number_in_batches()).collect(),
                deliveries: joining,
            }
        })
    }

    pub(super) fn is_in_process(&self) -> bool {
        self.numbers.is_none()
    }

    pub(super) fn handlers(&self) -> usize {
        self.handlers.len()
    }

    pub(super) fn calls(&self) -> usize {
        self.handlers.len() * self.deliveries.len()
    }

    /// The handler of the call at `index`.
    pub(super) fn handler(&self, index: usize) -> &RegisteredHandler {
        &self.handlers[index % self.handlers.len()]
    }

    /// Makes some or all of the calls, and gives the index of the last that must not be made again.
    ///
    /// If the batch took long, that call is the cause. `on_cut` may learn its index while it runs.
    pub(super) fn deliver(
        &self,
        progress: &Progress,
        abandoned: &CancellationToken,
        on_cut: &dyn Fn(usize),
    ) -> usize {
        let entry = Entry::start(self.handler(0));
        let call = || match &self.numbers {
            Some(numbers) => self.call_worker(numbers, abandoned, on_cut),
            None => self.call_in_process(progress, abandoned),
        };
        // The embedder's diagnostics or tracing may panic, and that must not end the deliveries.
        let answer = rpi_plugin_sdk::guard(|| self.deliveries[0].caller.in_scope(call));
        let limit = self.handler(0).site().plugin().handler_limit();
        let failure = match answer {
            Ok(Ok(statuses)) => {
                let last = statuses.len().clamp(1, self.calls()) - 1;
                let handlers = self.handlers.iter().cycle().take(last + 1);
                for (index, (handler, status)) in handlers.zip(statuses).enumerate() {
                    let entry = match index == last {
                        true => entry.for_handler(handler),
                        false => Entry::start(handler),
                    };
                    entry.end(&HandlerOutcome::of(Ok(Ok(status)), limit, May::Claim));
                }
                return last;
            }
            Ok(Err(error)) => HandlerOutcome::Failed(error),
            Err(_) => HandlerOutcome::Panicked,
        };
        entry.end(&failure);
        match failure {
            _ if self.is_in_process() => progress.cut(),
            HandlerOutcome::Failed(error) if !matches!(error.fault, Fault::Crashed(_)) => 0,
            // No call is ever repeated. If it is known how far the worker got, the batch has been cut.
            _ => self.calls() - 1,
        }
    }

    fn call_worker(
        &self,
        handlers: &[usize],
        abandoned: &CancellationToken,
        on_cut: &dyn Fn(usize),
    ) -> Result<Vec<i32>, CallError> {
        let batch = seam::Batch {
            handlers,
            events: &Vec::from_iter(self.deliveries.iter().map(|delivery| &delivery.event)),
            on_cut,
        };
        self.handler(0).handle_batch(&batch, abandoned)
    }

    fn call_in_process(
        &self,
        progress: &Progress,
        abandoned: &CancellationToken,
    ) -> Result<Vec<i32>, CallError> {
        let slice_ends = Instant::now() + BATCH_TIME_SLICE;
        let may_begin =
            |index| index == 0 || (Instant::now() < slice_ends && progress.advance_to(index));
        let calls = (self.deliveries.iter())
            .flat_map(|delivery| self.handlers.iter().map(|h| (h, &delivery.event)))
            .enumerate()
            .map_while(|(index, call)| may_begin(index).then_some(call));
        self.handler(0).handle_in_turn(calls, abandoned)
    }
}
