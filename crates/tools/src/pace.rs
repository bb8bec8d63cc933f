//! When to poll a tool that cannot wake the host.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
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

/// Tells progress from a tool that answers every poll with the same "working".
#[derive(Default)]
pub(crate) struct Repeats {
    last_hash: u64,
    count: u32,
}

impl Repeats {
    /// Steps that really are ready may look alike too, so a long run is believed first.
    const BELIEVED: u32 = 1024;

    pub(crate) fn is_progress(&mut self, partial: &str) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(partial);
        let is_same = std::mem::replace(&mut self.last_hash, hash) == hash;
        self.count = if is_same {
            self.count.saturating_add(1)
        } else {
            0
        };
        self.count < Self::BELIEVED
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
