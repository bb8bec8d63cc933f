//! The blocking half of a tool call.
//!
//! One value owns the plugin's handle, and moves between the awaiting task and a blocking thread.
//! So calls on the handle cannot overlap, and it is destroyed once.

use std::ops::ControlFlow::{self, Break, Continue};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rpi_agent::AgentToolResult;
use rpi_agent::tool_execution_scope::{BackgroundToolGuard, track_background_tool};
use rpi_ext_actions::CallScope;
use rpi_ext_base::in_background;
use rpi_ext_registry::seam::{Step, ToolRequest, ToolSink};
use rpi_ext_registry::{PluginToolHandle, ToolCall};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::inbox::Inbox;
use crate::pace::Pace;
use crate::{ToolCallContext, result};

pub(crate) const CANCELLED: &str = "plugin tool cancelled";

/// A busy tool gives its thread back this often, so that it cannot starve the blocking pool.
const TIME_SLICE: Duration = Duration::from_millis(5);

pub(crate) type Outcome = Result<AgentToolResult, String>;

pub(crate) struct Invocation {
    pub(crate) id: String,
    pub(crate) params: Value,
    pub(crate) context: ToolCallContext,
}

/// Why a job has left its thread.
#[expect(clippy::large_enum_variant, reason = "moved once, never stored")]
pub(crate) enum Turn {
    /// The handle is destroyed.
    Ended(Outcome),
    Paused(Job, Until),
}

pub(crate) enum Until {
    UpdatesDelivered,
    Woken,
    Elapsed(Duration),
}

/// A tool call. Dropping it cancels and destroys the plugin's handle on another thread.
pub(crate) struct Job(Option<Box<State>>);

struct State {
    tool: PluginToolHandle,
    invocation: Option<Invocation>,
    call: Option<ToolCall>,
    scope: Option<Arc<CallScope>>,
    inbox: Arc<Inbox>,
    cancelled: CancellationToken,
    pace: Pace,
    _tracked: Option<BackgroundToolGuard>,
}

impl Job {
    /// Must be called in the task that awaits the tool, for its task-locals.
    pub(crate) fn new(
        tool: &PluginToolHandle,
        invocation: Invocation,
        inbox: Arc<Inbox>,
        cancelled: CancellationToken,
    ) -> Self {
        let actions = tool.site().plugin().actions();
        Self(Some(Box::new(State {
            scope: actions.map(|actions| Arc::new(CallScope::open(actions, cancelled.clone()))),
            tool: tool.clone(),
            invocation: Some(invocation),
            call: None,
            inbox,
            cancelled,
            pace: Pace::from_now(),
            _tracked: track_background_tool(),
        })))
    }

    /// Calls the plugin, on a blocking thread, for as long as there is something to do.
    pub(crate) fn take_turn(mut self) -> Turn {
        let state = self.0.as_mut().expect("present until dropped");
        match state.in_scope(State::advance) {
            Continue(until) => Turn::Paused(self, until),
            Break(outcome) => Turn::Ended(outcome),
        }
    }
}

impl State {
    fn in_scope<R>(&mut self, work: impl FnOnce(&mut Self) -> R) -> R {
        match self.scope.clone() {
            Some(scope) => scope.enter(|| work(self)),
            None => work(self),
        }
    }

    fn advance(&mut self) -> ControlFlow<Outcome, Until> {
        self.start()?;
        let slice_ends = Instant::now() + TIME_SLICE;
        loop {
            self.poll()?;
            if self.tool.wakes() {
                if !self.inbox.is_woken() {
                    return Continue(Until::Woken);
                }
            } else if self.inbox.take_progress() {
                self.pace = Pace::from_now();
            } else if let Some(pause) = self.pace.nap_or_pause() {
                return Continue(Until::Elapsed(pause));
            }
            if self.inbox.is_far_behind() || Instant::now() > slice_ends {
                return Continue(Until::UpdatesDelivered);
            }
        }
    }

    fn start(&mut self) -> ControlFlow<Outcome> {
        if let Some(Invocation {
            id,
            params,
            context,
        }) = self.invocation.take()
        {
            let request = ToolRequest {
                id,
                arguments: context.arguments(params, self.scope.as_deref()),
                sink: self.inbox.clone(),
                abandoned: self.cancelled.clone(),
            };
            match self.tool.execute(request) {
                Ok(call) => self.call = Some(call),
                Err(error) => return Break(Err(error.to_string())),
            }
        }
        Continue(())
    }

    /// On `Break`, the handle has been destroyed.
    fn poll(&mut self) -> ControlFlow<Outcome> {
        let mut call = self.call.take().expect("started, and not ended");
        self.inbox.forget_wakes();
        let step = (!self.cancelled.is_cancelled()).then(|| call.poll());
        // Cancellation beats whatever the poll brought.
        let failure = match step.filter(|_| !self.cancelled.is_cancelled()) {
            Some(Ok(Step::Pending(progress))) => {
                self.call = Some(call);
                if !progress.is_empty() {
                    self.inbox.partial(&progress);
                }
                return Continue(());
            }
            Some(Ok(Step::Done(output))) => return Break(result::finished(&output)),
            Some(Ok(Step::Failed(message))) => return Break(Err(message)),
            Some(Err(error)) => error.to_string(),
            None => CANCELLED.into(),
        };
        call.cancel();
        Break(Err(failure))
    }
}

impl Drop for Job {
    /// Not on `spawn_blocking`: a runtime that is shutting down drops jobs, some of them while it
    /// holds its pool's lock, and runs no new ones.
    fn drop(&mut self) {
        if let Some(mut state) = self.0.take().filter(|state| state.call.is_some()) {
            let clean_up =
                move || _ = state.in_scope(|state| state.call.take().map(ToolCall::cancel));
            in_background(clean_up);
        }
    }
}
