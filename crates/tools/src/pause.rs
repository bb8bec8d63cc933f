//! Takes the pause between two polls of a tool that cannot wake the host.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use rpi_ext_base::pacing::SHORTEST_TIMER;

/// Only this many threads sleep at once, so that calls starting together cannot fill the pool.
const MAX_SLEEPING_THREADS: usize = 4;

static SLEEPING: AtomicUsize = AtomicUsize::new(0);

/// Sleeps on this thread if `pause` is short. Otherwise it gives the pause that the caller takes on
/// a timer.
pub(crate) fn sleep_or_defer(pause: Duration) -> Option<Duration> {
    if pause >= SHORTEST_TIMER {
        return Some(pause);
    }
    let may_sleep = SLEEPING.fetch_add(1, Ordering::Relaxed) < MAX_SLEEPING_THREADS;
    if may_sleep {
        std::thread::sleep(pause);
    }
    SLEEPING.fetch_sub(1, Ordering::Relaxed);
    (!may_sleep).then_some(SHORTEST_TIMER)
}
