//! Times the calls that must return at once.

use std::fs;
use std::time::{Duration, Instant};

use crate::report::Outcome;

const WARN_AFTER: Duration = Duration::from_millis(100);
const FAIL_AFTER: Duration = Duration::from_secs(1);

/// Runs `work`, and returns how long it took. Time in which this thread waited for a processor is
/// left out, so that a busy machine does not look like a slow plugin.
pub(super) fn timed<R>(work: impl FnOnce() -> R) -> (R, Duration) {
    let (before, started) = (time_in_run_queue(), Instant::now());
    let result = work();
    let elapsed = started.elapsed();
    let queued = time_in_run_queue().saturating_sub(before);
    (result, elapsed.saturating_sub(queued))
}

/// Only Linux reports this. Elsewhere it is zero.
fn time_in_run_queue() -> Duration {
    if cfg!(not(target_os = "linux")) {
        return Duration::ZERO;
    }
    let statistics = fs::read_to_string("/proc/thread-self/schedstat").unwrap_or_default();
    let nanos = statistics.split(' ').nth(1).and_then(|it| it.parse().ok());
    Duration::from_nanos(nanos.unwrap_or(0))
}

/// Adds a finding if `what` took too long.
pub(super) fn judge_time(outcome: &mut Outcome, what: &str, time: Duration, remedy: &str) {
    let problem = format!("{what} blocked for {} ms", time.as_millis());
    if time >= FAIL_AFTER {
        outcome.fail(problem, remedy);
    } else if time >= WARN_AFTER {
        outcome.warn(problem, remedy);
    }
}
