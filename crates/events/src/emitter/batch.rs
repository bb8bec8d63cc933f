//! Gives waiting updates to an isolated plugin together, which saves a round trip for each.
//!
//! A batch has only calls that would have followed each other anyway, so the order stays the same.

use std::sync::Arc;

use rpi_ext_registry::seam::{self, Fault};
use rpi_ext_registry::{CallError, RegisteredHandler};
use tokio_util::sync::CancellationToken;

use super::is_update;
use super::queue::Delivery;
use crate::log::Entry;
use crate::outcome::{HandlerOutcome, May};

pub(super) const MAX_CALLS: usize = 1024;
/// A batch takes further events only while they add up to less than this.
const MAX_BYTES: usize = 64 << 10;

/// Each event in turn goes to each handler in turn.
pub(super) struct Batch {
    handlers: Vec<RegisteredHandler>,
    /// The backend's number for each of the handlers.
    numbers: Vec<usize>,
    deliveries: Vec<Arc<Delivery>>,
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
        let joining = |handler: &RegisteredHandler| {
            let number = handler.number_in_batches()?;
            let joins = is_update(first.kind)
                && Arc::ptr_eq(handler.site().plugin(), plugin)
                && HandlerOutcome::if_skipped(handler).is_none();
            joins.then(|| (handler.clone(), number))
        };
        let rest = handlers[position..].iter().take(MAX_CALLS);
        let (neighbours, numbers): (Vec<_>, Vec<_>) = rest.map_while(joining).unzip();
        if neighbours.is_empty() {
            return None;
        }
        let mut deliveries = vec![Arc::clone(first)];
        // Any other handler has to get this event before these get the next.
        if neighbours.len() == handlers.len() {
            let mut bytes = 0;
            let alike = later.take_while(|next| {
                bytes += next.bytes();
                next.kind == first.kind && next.caller == first.caller && bytes < MAX_BYTES
            });
            let room = (most_calls / handlers.len()).saturating_sub(1);
            deliveries.extend(alike.take(room).cloned());
        }
        let batch = Self {
            handlers: neighbours,
            numbers,
            deliveries,
        };
        (batch.calls() > 1).then_some(batch)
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
    pub(super) fn deliver(&self, abandoned: &CancellationToken, on_cut: &dyn Fn(usize)) -> usize {
        let entry = Entry::start(self.handler(0));
        // The embedder's diagnostics or tracing may panic, and that must not end the deliveries.
        let answer = rpi_plugin_sdk::guard(|| self.call(abandoned, on_cut));
        let limit = self.handler(0).site().plugin().handler_limit();
        match answer {
            Ok(Ok(statuses)) => {
                let last = statuses.len().clamp(1, self.calls()) - 1;
                for (index, status) in statuses.into_iter().enumerate().take(last + 1) {
                    let entry = match index == last {
                        true => entry.for_handler(self.handler(index)),
                        false => Entry::start(self.handler(index)),
                    };
                    entry.end(&HandlerOutcome::of(Ok(Ok(status)), limit, May::Claim));
                }
                last
            }
            Ok(Err(error)) => {
                // Nobody knows how far a crashed plugin got, and no call is ever repeated.
                let last = match error.fault {
                    Fault::Crashed(_) => self.calls() - 1,
                    _ => 0,
                };
                entry.end(&HandlerOutcome::Failed(error));
                last
            }
            Err(_) => {
                entry.end(&HandlerOutcome::Panicked);
                self.calls() - 1
            }
        }
    }

    fn call(
        &self,
        abandoned: &CancellationToken,
        on_cut: &dyn Fn(usize),
    ) -> Result<Vec<i32>, CallError> {
        let batch = seam::Batch {
            handlers: &self.numbers,
            events: &Vec::from_iter(self.deliveries.iter().map(|delivery| &delivery.event)),
            on_cut,
        };
        let caller = &self.deliveries[0].caller;
        caller.in_scope(|| self.handler(0).handle_batch(&batch, abandoned))
    }
}
