//! Works out when a run is over, for a host that does not say so.
//!
//! `rpi` 0.16 sends `AgentEnd` after each attempt. If it means to try again, `RetryScheduled`
//! follows a moment later, and `AgentStart` after the announced delay. Nothing marks the last
//! attempt or a cancelled delay, so the run counts as over when the next of these fails to come.

use std::time::{Duration, Instant};

use rpi_agent::tool_execution_scope::is_child_execution;
use rpi_agent::{AgentEvent, AgentMessage};
use rpi_ai::StopReason;
use rpi_ext_base::Stopwatch;
use rpi_ext_registry::ExitDelay;

/// `rpi` refuses a new prompt until it has stored the run, and handlers of `AgentSettled` send one.
const TIME_TO_STORE: Duration = Duration::from_millis(250);
/// How long `rpi` may take to announce a retry, or to begin one that is due.
const TIME_TO_RETRY: Duration = Duration::from_secs(2);

/// A run that has ended an attempt, and whose `AgentSettled` has not been sent.
pub(super) struct Unsettled {
    stopwatch: Stopwatch,
    wait: Duration,
    /// When a retry was announced, and for how much later.
    retry: Option<(Instant, Duration)>,
    /// In print mode `rpi` exits right after the run, and the event must still arrive.
    pub(super) exit_delay: ExitDelay,
}

impl Unsettled {
    fn for_at_most(wait: Duration, retry: Option<(Instant, Duration)>) -> Self {
        Self {
            stopwatch: Stopwatch::start(),
            wait,
            retry,
            exit_delay: ExitDelay::begin(),
        }
    }

    pub(super) fn is_due(&mut self) -> bool {
        self.stopwatch.elapsed() >= self.wait || self.exit_delay.is_awaited()
    }
}

/// Whether [`observe`] needs to see `event`. The runs of child agents do not settle.
pub(super) fn concerns(event: &AgentEvent) -> bool {
    use AgentEvent::{AgentEnd, AgentStart, RetryScheduled};
    matches!(event, AgentStart | AgentEnd { .. } | RetryScheduled { .. }) && !is_child_execution()
}

/// Updates `state` for `event`, and gives an earlier run that the event shows to be over.
pub(super) fn observe(state: &mut Option<Unsettled>, event: &AgentEvent) -> Option<Unsettled> {
    match event {
        AgentEvent::AgentEnd { messages } => {
            let last_stop = messages.iter().rev().find_map(|message| match message {
                AgentMessage::Assistant(answer) => Some(answer.stop_reason),
                _ => None,
            });
            let wait = match last_stop {
                Some(StopReason::Error) => TIME_TO_RETRY,
                _ => TIME_TO_STORE,
            };
            state.replace(Unsettled::for_at_most(wait, None))
        }
        AgentEvent::RetryScheduled { delay_ms, .. } => {
            let delay = Duration::from_millis(*delay_ms);
            let retry = Some((Instant::now(), delay));
            *state = Some(Unsettled::for_at_most(delay + TIME_TO_RETRY, retry));
            None
        }
        // A start before the announced time is a new run, after the user cancelled the retry.
        _ => state.take().filter(|run| {
            run.retry
                .is_none_or(|(announced, delay)| announced.elapsed() < delay)
        }),
    }
}
