//! What passes over the socket between a checker and its worker, as lines of JSON.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::report::Outcome;
use crate::{Check, Exercise};

/// The worker's first argument. The check's name and the library follow.
pub(crate) const ARGUMENT: &str = "--rpi-ext-check-worker";

/// For a thread or process that has been told to end, and is on its way.
pub(crate) const SETTLING: Duration = Duration::from_secs(1);

#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) check: Check,
    /// Run first, and not judged.
    pub(crate) prelude: Vec<Exercise>,
    pub(crate) subject: Option<Exercise>,
    pub(crate) limit: Duration,
}

impl Job {
    /// The limit once more for each exercise that runs first, and time for the check's own wait.
    pub(crate) fn total_limit(&self) -> Duration {
        let own = match self.check {
            Check::Threads | Check::Cancellation => SETTLING,
            _ => Duration::ZERO,
        };
        self.limit * (1 + self.prelude.len() as u32) + own
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// Where the plugin is now, such as "in its registration", in case it never comes back.
    Stage(String),
    Done(Outcome),
}
