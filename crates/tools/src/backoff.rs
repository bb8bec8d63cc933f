//! Decides when to poll a tool that cannot wake the host.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// A pause is the time without progress divided by this, so it delays a result by at most 5%.
const PAUSE_DIVISOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(48);
/// Tokio's timers cannot measure less, so shorter pauses are taken on the blocking thread.
const SHORTEST_TIMER: Duration = Duration::from_millis(1);
/// Only this many threads sleep at once, so that calls starting together cannot fill the pool.
const MAX_SLEEPING_THREADS: usize = 4;

static SLEEPING: AtomicUsize = AtomicUsize::new(0);

pub(crate) struct Backoff {
    last_progress: Instant,
}

impl Backoff {
    pub(crate) fn from_now() -> Self {
        let last_progress = Instant::now();
        Self { last_progress }
    }

    /// Sleeps on this thread if the pause is short. Otherwise it returns the pause, which the
    /// caller takes on a timer.
    pub(crate) fn sleep_or_defer(&self) -> Option<Duration> {
        let pause = (self.last_progress.elapsed() / PAUSE_DIVISOR).min(LONGEST_PAUSE);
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
}

/// Detects a tool that answers every poll with the same partial result, such as "working".
#[derive(Default)]
pub(crate) struct Repeats {
    last_hash: u64,
    count: u32,
}

impl Repeats {
    /// This many identical partial results still count as progress. After that, polling slows down.
    const MAX_IDENTICAL: u32 = 1024;

    pub(crate) fn is_progress(&mut self, partial: &str) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(partial);
        let is_same = std::mem::replace(&mut self.last_hash, hash) == hash;
        self.count = if is_same {
            self.count.saturating_add(1)
        } else {
            0
        };
        self.count < Self::MAX_IDENTICAL
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_words_stop_counting_as_progress() {
        let mut repeats = Repeats::default();
        assert_eq!(
            (0..5000).filter(|_| repeats.is_progress("working")).count(),
            1024
        );
        assert!(repeats.is_progress("half done"));
    }
}
