//! When to poll a tool that cannot wake the host.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// The pause is this fraction of the time without progress, which bounds the delay that it adds.
const PAUSE_DIVISOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(48);
/// Tokio's timers cannot measure less, so shorter pauses are taken on the blocking thread.
const SHORTEST_TIMER: Duration = Duration::from_millis(1);
/// So that many calls starting together cannot fill the blocking pool with sleepers.
const MAX_NAPPING_THREADS: usize = 4;

static NAPPING: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Pace {
    last_progress: Instant,
}

impl Pace {
    pub(crate) fn from_now() -> Self {
        let last_progress = Instant::now();
        Self { last_progress }
    }

    /// Takes a short pause on this thread, or gives the pause to take on a timer.
    pub(crate) fn nap_or_pause(&self) -> Option<Duration> {
        let pause = (self.last_progress.elapsed() / PAUSE_DIVISOR).min(LONGEST_PAUSE);
        if pause >= SHORTEST_TIMER {
            return Some(pause);
        }
        let may_nap = NAPPING.fetch_add(1, Ordering::Relaxed) < MAX_NAPPING_THREADS;
        if may_nap {
            std::thread::sleep(pause);
        }
        NAPPING.fetch_sub(1, Ordering::Relaxed);
        (!may_nap).then_some(SHORTEST_TIMER)
    }
}
