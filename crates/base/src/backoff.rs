//! When to poll a tool that cannot wake the host. Both the host and its workers follow this.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

/// The pause is this fraction of the time without progress, which bounds the delay that it adds.
const PAUSE_DIVISOR: u32 = 20;
const LONGEST_PAUSE: Duration = Duration::from_millis(48);
/// This many identical partial results still count as progress. After that, polling slows down.
const MAX_REPEATS: u32 = 1024;

/// Lengthens the pause between polls for as long as a tool makes no progress.
#[derive(Debug)]
pub struct Backoff {
    last_progress: Instant,
}

impl Backoff {
    /// For a tool that has just started or made progress.
    pub fn from_now() -> Self {
        let last_progress = Instant::now();
        Self { last_progress }
    }

    /// How long to wait before the next poll.
    pub fn pause(&self) -> Duration {
        (self.last_progress.elapsed() / PAUSE_DIVISOR).min(LONGEST_PAUSE)
    }
}

/// Tells progress from a tool that answers every poll with the same "working".
#[derive(Debug, Default)]
pub struct Repeats {
    last_hash: u64,
    count: u32,
}

impl Repeats {
    /// Records the next partial result, and tells whether it counts as progress.
    pub fn is_progress(&mut self, partial: &str) -> bool {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(partial);
        let is_same = std::mem::replace(&mut self.last_hash, hash) == hash;
        self.count = if is_same {
            self.count.saturating_add(1)
        } else {
            0
        };
        self.count < MAX_REPEATS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_words_stop_counting_as_progress() {
        let mut repeats = Repeats::default();
        let believed = (0..5000).filter(|_| repeats.is_progress("working"));
        assert_eq!(believed.count(), 1024);
        assert!(repeats.is_progress("half done"));
    }
}
