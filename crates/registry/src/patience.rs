//! When the host stops waiting for a call. Every way of waiting asks here.

use std::time::Duration;

/// A call that keeps the agent waiting for this long is noted in the log.
pub const NOTICEABLE_DELAY: Duration = Duration::from_secs(1);

/// What is known of a call that the host is waiting for.
#[derive(Debug, Clone, Copy, Default)]
pub struct Waiting {
    /// The time for which the plugin could run.
    pub used: Duration,
    /// How long the runtime action has lasted that it is in now.
    pub in_action: Duration,
    /// Whether the run has been cancelled.
    pub is_cancelled: bool,
    /// Whether another call of the plugin is stuck.
    pub has_stuck_sibling: bool,
}

/// Why the host stops waiting. The callback is skipped from then on, until the call returns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum GiveUp {
    /// The call has used up its limit.
    Stuck,
    /// The run has been cancelled.
    Cancelled,
    /// The call is slow, and another call of its plugin is stuck. So a deadlocked plugin costs one
    /// whole limit, and not one for each of its handlers.
    PluginIsStuck,
}

impl Waiting {
    /// Whether to stop waiting. A call that the host can go on without has a `grace`.
    pub fn verdict(self, limit: Duration, grace: Option<Duration>) -> Option<GiveUp> {
        if self.used >= limit {
            Some(GiveUp::Stuck)
        } else if self.is_cancelled && self.used.max(self.in_action) >= grace? {
            Some(GiveUp::Cancelled)
        } else {
            (self.has_stuck_sibling && self.used >= grace?).then_some(GiveUp::PluginIsStuck)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_call_with_a_grace_is_given_up_before_its_limit() {
        let seconds = Duration::from_secs;
        for (used, in_action, is_cancelled, has_stuck_sibling, wanted) in [
            (9, 99, false, false, None),
            (10, 0, true, true, Some(GiveUp::Stuck)),
            (1, 1, true, true, None),
            (2, 0, true, true, Some(GiveUp::Cancelled)),
            (0, 2, true, false, Some(GiveUp::Cancelled)),
            (0, 2, false, true, None),
            (2, 0, false, true, Some(GiveUp::PluginIsStuck)),
        ] {
            let call = Waiting {
                used: seconds(used),
                in_action: seconds(in_action),
                is_cancelled,
                has_stuck_sibling,
            };
            assert_eq!(
                call.verdict(seconds(10), Some(seconds(2))),
                wanted,
                "{call:?}"
            );
            assert_eq!(
                call.verdict(seconds(10), None),
                wanted.filter(|it| *it == GiveUp::Stuck)
            );
        }
    }
}
