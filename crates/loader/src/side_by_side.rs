//! Runs the loads that mostly wait for a worker on several threads.

use std::num::NonZero;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use rpi_ext_base::wait;

/// Gives `work(item)` for each item, in order. The items that `is_independent` accepts come first
/// and side by side, and then the others run one after another on this thread.
pub(crate) fn map<T: Sync, R: Send + Sync>(
    items: &[T],
    is_independent: impl Fn(&T) -> bool,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let results: Vec<_> = items.iter().map(|_| OnceLock::new()).collect();
    let independent: Vec<_> = items
        .iter()
        .zip(&results)
        .filter(|(item, _)| is_independent(item))
        .collect();
    // If this thread drives a runtime alone, a plugin's action would wait for it for ever on any
    // other thread. On this one the action fails with an error that says why.
    if independent.len() > 1 && wait::stalled_runtime().is_none() {
        let (next, tracer) = (
            AtomicUsize::new(0),
            tracing::dispatcher::get_default(Clone::clone),
        );
        let take_turns = || {
            while let Some((item, result)) = independent.get(next.fetch_add(1, Ordering::Relaxed)) {
                result.get_or_init(|| work(item));
            }
        };
        thread::scope(|scope| {
            for _ in 1..independent.len().min(thread_limit()) {
                let helper = thread::Builder::new().name("rpi-ext-load".into());
                // Where threads are short, fewer of them do the same work.
                let _ = helper.spawn_scoped(scope, || {
                    tracing::dispatcher::with_default(&tracer, take_turns)
                });
            }
            take_turns();
        });
    }
    let finish =
        |(item, result): (&T, OnceLock<R>)| result.into_inner().unwrap_or_else(|| work(item));
    items.iter().zip(results).map(finish).collect()
}

/// More loads at once would slow each other down, and use up their limit for registration.
fn thread_limit() -> usize {
    (2 * thread::available_parallelism().map_or(1, NonZero::get)).clamp(4, 16)
}
