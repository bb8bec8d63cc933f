//! What follows a poll of a tool call. Both the host and its workers follow this.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

/// A busy call gives its thread back this often, so that it cannot starve others.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// Tokio's timers cannot measure less, so a shorter pause is taken on the call's thread.
pub const SHORTEST_TIMER: Duration = Duration::from_millis(1);
/// The polled calls share one budget, of a poll this often.
const PAUSE_PER_CALL: Duration = Duration::from_micros(250);
/// The pauses between which the budget chooses, for one call and for hundreds.
const PAUSES: (Duration, Duration) = (Duration::from_micros(900), Duration::from_millis(48));
/// This many identical partial results still count as progress. After that, polling slows down.
const MAX_REPEATS: u32 = 1024;

static POLLED_CALLS: AtomicU32 = AtomicU32::new(0);

/// What to do after a poll that left the call pending.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Next {
    /// Poll again at once.
    Poll,
    /// Give the thread back, and then poll again.
    Yield,
    /// Poll again once the tool wakes the host.
    AwaitWake,
    /// Poll again after this long.
    Pause(Duration),
}

/// One call's share of the budget of polls, for as long as this lives.
#[derive(Debug)]
pub struct Share {
    /// How many calls shared the budget when this one began.
    pub calls: u32,
}

impl Share {
    /// Counts a call. A worker passes its host's count as `elsewhere`, since that covers all workers.
    pub fn take(elsewhere: u32) -> Self {
        let here = POLLED_CALLS.fetch_add(1, Ordering::Relaxed) + 1;
        Self {
            calls: here.max(elsewhere),
        }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        POLLED_CALLS.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Paces the polls of one call.
#[derive(Debug)]
pub struct Pacing {
    /// This is `None` for a tool that wakes the host.
    share: Option<Share>,
    last_progress: Instant,
}

impl Pacing {
    /// For a call that has just started. It needs a `share` unless its tool wakes the host.
    pub fn new(share: Option<Share>) -> Self {
        Self {
            share,
            last_progress: Instant::now(),
        }
    }

    /// What follows a poll, for a call that has had its thread `since` then.
    pub fn next(&mut self, is_woken: bool, has_progressed: bool, since: Instant) -> Next {
        let now = Instant::now();
        let pause = match &self.share {
            None if !is_woken => return Next::AwaitWake,
            Some(share) if !has_progressed => {
                let calls = POLLED_CALLS.load(Ordering::Relaxed).max(share.calls);
                pause(now - self.last_progress, calls)
            }
            _ => {
                self.last_progress = now;
                Duration::ZERO
            }
        };
        match pause {
            _ if pause < SHORTEST_TIMER && now - since > TIME_SLICE => Next::Yield,
            Duration::ZERO => Next::Poll,
            _ => Next::Pause(pause),
        }
    }
}

/// The pause of a call that has been `idle`, as one of `calls`.
fn pause(idle: Duration, calls: u32) -> Duration {
    // A call that has waited for minutes, as for a user's answer, can afford a longer delay.
    let share = PAUSE_PER_CALL.saturating_mul(calls).max(idle / 20_000);
    (idle / 20).min(share.clamp(PAUSES.0, PAUSES.1))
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
    fn a_pause_grows_with_the_wait_and_with_the_crowd() {
        for (idle_ms, calls, pause_us) in [
            (2, 1, 100),
            (2, 1000, 100),
            (3000, 1, 900),
            (3000, 40, 10_000),
            (3000, u32::MAX, 48_000),
            (200_000, 1, 10_000),
        ] {
            let pause = pause(Duration::from_millis(idle_ms), calls);
            assert_eq!(pause.as_micros(), pause_us, "{idle_ms} ms, {calls} calls");
        }
    }

    #[test]
    fn a_busy_call_yields_and_only_an_idle_one_waits() {
        let long_ago = Instant::now() - 2 * TIME_SLICE;
        let not_yet = Instant::now() + Duration::from_secs(3600);
        for (is_polled, has_news, since, next) in [
            (false, false, long_ago, Next::AwaitWake),
            (false, true, not_yet, Next::Poll),
            (false, true, long_ago, Next::Yield),
            (true, true, not_yet, Next::Poll),
            (true, true, long_ago, Next::Yield),
        ] {
            let mut pacing = Pacing::new(is_polled.then(|| Share::take(0)));
            assert_eq!(pacing.next(has_news, has_news, since), next);
        }
    }

    #[test]
    fn the_same_words_stop_counting_as_progress() {
        let mut repeats = Repeats::default();
        let believed = (0..5000).filter(|_| repeats.is_progress("working"));
        assert_eq!(believed.count(), 1024);
        assert!(repeats.is_progress("half done"));
    }
}
