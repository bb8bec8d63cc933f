//! Counts a plugin's crashes in a row, which slow its restarts down and finally stop it.

use std::time::Duration;

/// This many crashes in a row stop the plugin. A hang that the host ends counts as one.
const MAX_CRASHES: u32 = 5;
/// The pause before the second restart in a row. It doubles with each further one.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// A worker that lives this long ends a row of crashes, as one that completes a call does.
pub(super) const STABLE_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Crashes {
    in_a_row: u32,
    /// Whether the host killed the worker in any of them.
    has_hangs: bool,
}

impl Crashes {
    pub(super) fn add(&mut self, is_hang: bool) {
        self.in_a_row += 1;
        self.has_hangs |= is_hang;
    }

    pub(super) fn pause_before_restart(&self) -> Duration {
        FIRST_PAUSE * ((1 << self.in_a_row) / 4)
    }

    /// Says that the plugin is stopped, if it is. The plugin is the sentence's subject.
    pub(super) fn stopped(&self) -> Option<String> {
        let what = if self.has_hangs {
            "failures"
        } else {
            "crashes"
        };
        (self.in_a_row >= MAX_CRASHES).then(|| {
            format!("is stopped after {MAX_CRASHES} {what} in a row; reload to try it again")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn restarts_slow_down_until_the_fifth_crash_stops_the_plugin() {
        let mut crashes = Crashes::default();
        for millis in [0, 100, 200, 400] {
            crashes.add(false);
            assert_eq!(crashes.pause_before_restart().as_millis(), millis);
            assert_eq!(crashes.stopped(), None);
        }
        crashes.add(true);
        assert!(crashes.stopped().unwrap().contains("5 failures"));
    }
}
