//! Measures time for limits, leaving out the time for which the process was suspended.

use std::time::{Duration, Instant};

/// A stopwatch that stands still while the process is stopped, as by Ctrl-Z or a debugger.
///
/// No system clock does that, so the stopwatch judges by the gaps between its readings. Read it at
/// least once in every [`TICK`](Self::TICK): a much longer gap is taken for a suspension.
#[derive(Debug, Clone)]
pub struct Stopwatch {
    last_reading: Instant,
    last_excused: Duration,
    total: Duration,
}

impl Stopwatch {
    /// The longest that its owner should wait between two readings.
    pub const TICK: Duration = Duration::from_millis(100);
    /// The most that one gap between readings counts for.
    const LONGEST_GAP: Duration = Duration::from_millis(250);

    /// Starts at zero.
    pub fn start() -> Self {
        Self::start_excluding(Duration::ZERO)
    }

    /// Starts at zero, for [`elapsed_excluding`](Self::elapsed_excluding). `excused` is the value
    /// that the running total has now.
    pub fn start_excluding(excused: Duration) -> Self {
        Self {
            last_reading: Instant::now(),
            last_excused: excused,
            total: Duration::ZERO,
        }
    }

    /// The time for which the process has run since the start.
    pub fn elapsed(&mut self) -> Duration {
        self.elapsed_excluding(self.last_excused)
    }

    /// Like [`elapsed`](Self::elapsed), and also leaves out whatever the running total `excused`
    /// has grown by, such as a plugin's time in runtime actions.
    pub fn elapsed_excluding(&mut self, excused: Duration) -> Duration {
        self.read(Instant::now(), excused)
    }

    fn read(&mut self, now: Instant, excused: Duration) -> Duration {
        let gap = now.duration_since(self.last_reading);
        let counted = gap.saturating_sub(excused.saturating_sub(self.last_excused));
        self.total += counted.min(Self::LONGEST_GAP);
        (self.last_reading, self.last_excused) = (now, excused);
        self.total
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_gaps_and_excused_time_do_not_count() {
        let ms = Duration::from_millis;
        let mut stopwatch = Stopwatch::start_excluding(ms(7));
        let start = stopwatch.last_reading;
        assert_eq!(stopwatch.read(start + ms(100), ms(7)), ms(100));
        assert_eq!(stopwatch.read(start + ms(200), ms(67)), ms(140));
        assert_eq!(stopwatch.read(start + ms(60_000), ms(67)), ms(390));
        assert_eq!(stopwatch.read(start + ms(60_010), ms(67)), ms(400));
    }
}
