//! What a checker asks of a worker, and what comes back. Each message is one line of JSON.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::report::Outcome;
use crate::{Check, Exercise};

/// The worker's first argument. The check's name and the library follow.
pub(crate) const ARGUMENT: &str = "--rpi-ext-check-worker";

/// How long a thread or process may take to end once it has been told to.
pub(crate) const EXIT_WAIT: Duration = Duration::from_secs(1);

/// The one check that a worker runs.
#[derive(Serialize, Deserialize)]
pub(crate) struct Job {
    pub(crate) check: Check,
    /// The exercises that run first, and are not judged.
    pub(crate) prelude: Vec<Exercise>,
    /// The checks whose hooks run with the prelude, and are not judged either.
    pub(crate) hooks: Vec<Check>,
    /// The exercise that is judged, if the check judges one.
    pub(crate) subject: Option<Exercise>,
    pub(crate) limit: Duration,
    pub(crate) flags: Map<String, Value>,
}

impl Job {
    /// How long the worker may run: the limit for the check, the same again for each exercise of
    /// the prelude, and the time that the check spends waiting for threads to end.
    pub(crate) fn total_limit(&self) -> Duration {
        let own = match self.check {
            Check::Threads | Check::Cancellation => 3 * EXIT_WAIT,
            _ => Duration::ZERO,
        };
        self.limit * (1 + self.prelude.len() as u32) + own
    }
}

/// How one worker's check ended.
pub(crate) struct Ended {
    pub(crate) outcome: Outcome,
    /// Whether the worker lived to send its outcome.
    pub(crate) has_answered: bool,
    /// The end of what the plugin printed.
    pub(crate) output: String,
    /// The place in the source of each panic that the plugin printed.
    pub(crate) panics: BTreeSet<String>,
}

/// What a worker tells its checker.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// Where the plugin is now, such as "in its registration", in case it never comes back.
    Stage(String),
    Done(Outcome),
}
