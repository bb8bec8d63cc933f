//! How long the host waits for a worker before it kills it. Time in runtime actions is the host's
//! own, and does not count.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use tokio_util::sync::CancellationToken;

use super::connection::WorkerConnection;
use crate::wire::ToWorker;
use crate::wire::frame::Broken;

/// How often a waiting thread looks up from its socket.
pub(super) const TICK: Duration = Duration::from_millis(25);

#[derive(Clone, Copy)]
pub(super) struct KillPolicy<'a> {
    /// The time runs from when this fires, or else from the start.
    abandoned: Option<&'a CancellationToken>,
    time: Duration,
    /// What the plugin has to do in that time.
    duty: &'static str,
    spares_busy_worker: bool,
}

impl<'a> KillPolicy<'a> {
    pub(super) fn limit(time: Duration, duty: &'static str) -> Self {
        Self {
            abandoned: None,
            time,
            duty,
            spares_busy_worker: false,
        }
    }

    /// For tools and streams, which the ABI obliges to stop.
    pub(super) fn until_cancelled(abandoned: &'a CancellationToken, grace: Duration) -> Self {
        Self {
            abandoned: Some(abandoned),
            ..Self::limit(grace, "end a cancelled call")
        }
    }

    /// For calls that the ABI cannot cancel. They are not worth the plugin's other calls.
    pub(super) fn until_unwanted(abandoned: &'a CancellationToken, grace: Duration) -> Self {
        Self {
            abandoned: Some(abandoned),
            spares_busy_worker: true,
            ..Self::limit(grace, "end a call that was given up")
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.is_some_and(CancellationToken::is_cancelled)
    }
}

/// One call's wait.
pub(super) struct CallTimer<'a> {
    connection: &'a WorkerConnection,
    call: u64,
    policy: KillPolicy<'a>,
    /// Since when the time runs, moved on by what is excused.
    since: Option<Instant>,
    /// When the worker was last told that the call is abandoned.
    told: Option<Instant>,
}

impl<'a> CallTimer<'a> {
    pub(super) fn new(connection: &'a WorkerConnection, call: u64, policy: KillPolicy<'a>) -> Self {
        connection.wanted_calls.fetch_add(1, Ordering::Relaxed);
        let since = policy.abandoned.is_none().then(Instant::now);
        Self {
            connection,
            call,
            policy,
            since,
            told: None,
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.policy.is_abandoned()
    }

    pub(super) fn excused<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let started = Instant::now();
        let result = work();
        self.since = self.since.map(|since| since + started.elapsed());
        result
    }

    /// After a silent [`TICK`].
    pub(super) fn tick(&mut self) -> Result<(), Broken> {
        if self.connection.process.has_exited() {
            return Err(Broken::Closed);
        }
        self.check()
    }

    pub(super) fn check(&mut self) -> Result<(), Broken> {
        let KillPolicy {
            time,
            duty,
            spares_busy_worker,
            ..
        } = self.policy;
        if self.policy.is_abandoned() && self.told.is_none_or(|told| told.elapsed() >= TICK) {
            if self.told.replace(Instant::now()).is_none() {
                self.connection.wanted_calls.fetch_sub(1, Ordering::Relaxed);
                self.since = self.told;
            }
            self.connection
                .control
                .send(&ToWorker::Abandon { call: self.call })?;
        }
        let is_late = self.since.is_some_and(|since| since.elapsed() >= time);
        if is_late && !(spares_busy_worker && self.is_worker_busy()) {
            let why = format!("did not {duty} within {time:?}");
            return Err(if self.told.is_some() {
                Broken::Unwanted(why)
            } else {
                Broken::GaveUp(why)
            });
        }
        Ok(())
    }

    fn is_worker_busy(&self) -> bool {
        self.connection.wanted_calls.load(Ordering::Relaxed) > 0
            || !self.connection.runs.lock().is_empty()
    }
}

impl Drop for CallTimer<'_> {
    fn drop(&mut self) {
        if self.told.is_none() {
            self.connection.wanted_calls.fetch_sub(1, Ordering::Relaxed);
        }
    }
}
