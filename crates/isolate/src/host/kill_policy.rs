//! How long the host waits for a call before it kills the worker.
//!
//! Only time in which the plugin could run counts. So time in runtime actions does not, nor does
//! time in which the host was suspended or too slow to take what the plugin sent.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use rpi_ext_base::Stopwatch;
use tokio_util::sync::CancellationToken;

use super::shortage::SHORT_WAIT;
use crate::wire::frame::Broken;

/// How often a thread that waits for a worker checks on it.
pub(super) const TICK: Duration = Duration::from_millis(25);

/// What a [`CallTimer`] needs from the worker that it waits for.
pub(super) trait TimedWorker {
    fn has_exited(&self) -> bool;
    /// Whether it waits for the host to read what it has printed.
    fn is_held_back(&self) -> bool;
    fn has_wanted_tool_calls(&self) -> bool;
    /// The number of calls under way whose callers still want an answer.
    fn wanted_calls(&self) -> &AtomicUsize;
    /// Tells it that nobody waits for `call` any more.
    fn abandon(&self, call: u64) -> Result<(), Broken>;
    /// Asks it to end the batch `call` with the handler that is running.
    fn cut(&self, call: u64) -> Result<(), Broken>;
}

/// The rule for one call.
#[derive(Clone, Copy)]
pub(super) struct KillPolicy<'a> {
    /// The time runs from when this fires. Without a token it runs from the start.
    abandoned: Option<&'a CancellationToken>,
    time: Duration,
    /// What the plugin has to do in that time, for the message.
    duty: &'static str,
    /// The call is a batch, which is cut once the worker has been silent for a [`TICK`].
    pub(super) asks_for_cut: bool,
    /// The time stands still while this is above zero.
    pub(super) actions_under_way: Option<&'a AtomicUsize>,
    /// How long the call waits for a call socket if the system has run out of something.
    pub(super) shortage_wait: Duration,
}

impl<'a> KillPolicy<'a> {
    /// Kills the worker unless the call ends within `time`.
    pub(super) fn limit(time: Duration, duty: &'static str) -> Self {
        Self {
            abandoned: None,
            time,
            duty,
            asks_for_cut: false,
            actions_under_way: None,
            shortage_wait: SHORT_WAIT,
        }
    }

    /// The ABI obliges a tool or a stream to stop when it is cancelled. This kills the worker if the
    /// call goes on for `grace` after that, and no other call is still wanted.
    pub(super) fn until_cancelled(abandoned: &'a CancellationToken, grace: Duration) -> Self {
        Self {
            abandoned: Some(abandoned),
            ..Self::limit(grace, "end a cancelled call")
        }
    }

    /// The ABI cannot cancel the other calls. This is the same rule for one that the host has stopped
    /// waiting for.
    pub(super) fn until_unwanted(abandoned: &'a CancellationToken, grace: Duration) -> Self {
        Self {
            abandoned: Some(abandoned),
            ..Self::limit(grace, "end a call that was given up")
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.is_some_and(CancellationToken::is_cancelled)
    }
}

/// Applies a [`KillPolicy`] to one call while a thread waits for it.
pub(super) struct CallTimer<'a> {
    worker: &'a dyn TimedWorker,
    call: u64,
    policy: KillPolicy<'a>,
    /// This is `None` until the time starts to run.
    stopwatch: Option<Stopwatch>,
    excused: Duration,
    /// When the worker was last told that the call is abandoned.
    told: Option<Instant>,
}

impl<'a> CallTimer<'a> {
    pub(super) fn new(worker: &'a dyn TimedWorker, call: u64, policy: KillPolicy<'a>) -> Self {
        worker.wanted_calls().fetch_add(1, Ordering::Relaxed);
        Self {
            worker,
            call,
            policy,
            stopwatch: policy.abandoned.is_none().then(Stopwatch::start),
            excused: Duration::ZERO,
            told: None,
        }
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.policy.is_abandoned()
    }

    pub(super) fn stop_asking_for_cut(&mut self) {
        self.policy.asks_for_cut = false;
    }

    /// Runs `work` of the host's own, whose time does not count.
    pub(super) fn excused<R>(&mut self, work: impl FnOnce() -> R) -> R {
        let started = Instant::now();
        let result = work();
        self.excused += started.elapsed();
        result
    }

    /// Call this when the worker has been silent for a [`TICK`].
    pub(super) fn tick(&mut self) -> Result<(), Broken> {
        if self.worker.has_exited() {
            return Err(Broken::Closed);
        }
        if self.policy.asks_for_cut {
            self.worker.cut(self.call)?;
        }
        let in_actions = self.policy.actions_under_way;
        if self.worker.is_held_back() || in_actions.is_some_and(|n| n.load(Ordering::Relaxed) > 0) {
            self.excused += 2 * TICK;
        }
        self.check()
    }

    /// Passes a cancellation on to the worker, and fails once the time is up.
    pub(super) fn check(&mut self) -> Result<(), Broken> {
        if self.policy.is_abandoned() && self.told.is_none_or(|told| told.elapsed() >= TICK) {
            if self.told.replace(Instant::now()).is_none() {
                self.worker.wanted_calls().fetch_sub(1, Ordering::Relaxed);
                self.stopwatch = Some(Stopwatch::start_excluding(self.excused));
            }
            self.worker.abandon(self.call)?;
        }
        let KillPolicy { time, duty, .. } = self.policy;
        let stopwatch = self.stopwatch.as_mut();
        let is_late = stopwatch.is_some_and(|watch| watch.elapsed_excluding(self.excused) >= time);
        if !is_late || (self.told.is_some() && self.is_worker_busy()) {
            return Ok(());
        }
        let failure = format!("did not {duty} within {time:?}");
        Err(match self.told {
            Some(_) => Broken::IgnoredCancel(failure),
            None => Broken::TimedOut(failure),
        })
    }

    fn is_worker_busy(&self) -> bool {
        self.worker.wanted_calls().load(Ordering::Relaxed) > 0
            || self.worker.has_wanted_tool_calls()
    }
}

impl Drop for CallTimer<'_> {
    fn drop(&mut self) {
        if self.told.is_none() {
            self.worker.wanted_calls().fetch_sub(1, Ordering::Relaxed);
        }
    }
}
