//! One call into a plugin on a thread of its own, which the caller can stop waiting for.

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use futures::channel::oneshot;
use rpi_agent::tool_execution_scope::track_background_tool;
use rpi_ext_actions::ActionClock;
use rpi_ext_base::{in_background, wait};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::seam::{Event, PatchSink};
use crate::{CallError, CallSite, Overdue, RegisteredHandler};

/// Why there is no answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NoAnswer {
    /// The call goes on, and has been reported.
    TimedOut,
    /// The host's own code around the call panicked.
    Panicked,
}

/// What came of waiting for a call.
pub type Answer<T> = Result<Result<T, CallError>, NoAnswer>;

/// A call under way. Dropping it abandons the call.
pub struct TimedCall<T> {
    site: Arc<CallSite>,
    answer: oneshot::Receiver<Result<T, CallError>>,
    clock: Arc<ActionClock>,
    started: Instant,
    /// Shared with the call's thread, so that the mark lasts until the call returns.
    overdue: Arc<OnceLock<Overdue>>,
    _abandon: DropGuard,
}

impl<T: Send + 'static> TimedCall<T> {
    /// Makes `call`, whose time in runtime actions `clock` measures.
    pub fn start(
        site: &Arc<CallSite>,
        clock: ActionClock,
        call: impl FnOnce(&CancellationToken) -> Result<T, CallError> + Send + 'static,
    ) -> Self {
        let (send, answer) = oneshot::channel();
        let abandoned = CancellationToken::new();
        let watched = Self {
            site: Arc::clone(site),
            answer,
            clock: Arc::new(clock),
            started: Instant::now(),
            overdue: Arc::default(),
            _abandon: abandoned.clone().drop_guard(),
        };
        let clock = Arc::clone(&watched.clock);
        let until_it_returns = (Arc::clone(&watched.overdue), track_background_tool());
        let caller = tracing::Span::current();
        in_background(move || {
            let answer = caller.in_scope(|| clock.measure(|| call(&abandoned)));
            drop(until_it_returns);
            let _ = send.send(answer);
        });
        watched
    }

    /// Waits on this thread. Start it with [`ActionClock::for_blocked_caller`].
    pub fn block(mut self, limit: Duration) -> Answer<T> {
        wait::off_worker(|| {
            loop {
                let left = self.time_left(limit)?;
                if let Some(answer) = wait::block_on_for(Pin::new(&mut self.answer), left) {
                    return answer.map_err(|_| NoAnswer::Panicked);
                }
            }
        })
    }

    /// Waits until it has had `limit` of its own time.
    pub async fn wait(mut self, limit: Duration) -> Answer<T> {
        loop {
            let left = self.time_left(limit)?;
            if let Ok(answer) = tokio::time::timeout(left, &mut self.answer).await {
                return answer.map_err(|_| NoAnswer::Panicked);
            }
        }
    }

    fn time_left(&self, limit: Duration) -> Result<Duration, NoAnswer> {
        let used = self.started.elapsed().saturating_sub(self.clock.waited());
        if used < limit {
            // While the handler is in an action this does not shrink, so it needs a floor.
            return Ok((limit - used).max(Duration::from_millis(10)));
        }
        self.overdue
            .get_or_init(|| self.site.mark_overdue())
            .report(limit);
        Err(NoAnswer::TimedOut)
    }
}

impl TimedCall<i32> {
    /// Gives `event` to `handler`.
    pub fn handler(
        handler: &RegisteredHandler,
        event: &Arc<Event>,
        patches: Option<PatchSink>,
        clock: ActionClock,
    ) -> Self {
        let (owned, event) = (handler.clone(), Arc::clone(event));
        Self::start(handler.site(), clock, move |abandoned| {
            owned.handle(&event, patches, abandoned)
        })
    }
}

/// The former name of [`TimedCall`].
#[deprecated = "use `TimedCall`"]
pub type Watched<T> = TimedCall<T>;

impl<T> fmt::Debug for TimedCall<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TimedCall").finish_non_exhaustive()
    }
}
