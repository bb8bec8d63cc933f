//! The tool calls that are open in the worker, and their polling.
//!
//! During a step of the host's, a call is polled for as long as it makes progress. A tool that cannot
//! wake the host is then left to the [`poller`], until it has something for the host.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rpi_ext_base::is_short_of_threads;
use rpi_ext_base::pacing::{Next, Pacing, Share};
use rpi_ext_registry::seam::{Fault, Step, ToolDriver, ToolRequest, ToolRun, ToolSink};
use tokio_util::sync::CancellationToken;

use super::call_socket::CallSender;
use super::control::Control;
use super::poller;
use super::tool_sink::Sink;
use crate::wire::{Polled, ToolStart, ToolStep};

thread_local! {
    static POLLED_RUN: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The tool call that the poller is polling on this thread.
pub(super) fn polled_run() -> Option<u64> {
    POLLED_RUN.get()
}

#[derive(Default)]
pub(super) struct Runs(Mutex<HashMap<u64, Arc<Run>>>);

struct Run {
    id: u64,
    sink: Arc<Sink>,
    /// The lock keeps calls on the plugin's handle from overlapping. This is `None` once the handle
    /// is destroyed.
    state: Mutex<Option<State>>,
}

struct State {
    call: Box<dyn ToolRun>,
    /// The step that ended the call, until the host collects it.
    outcome: Option<Result<Step, Fault>>,
    /// The call has ended, and must not be polled again.
    is_over: bool,
    pacing: Pacing,
    /// When to poll next, for a tool that does not wake.
    due: Instant,
    is_scheduled: bool,
}

impl Runs {
    /// Takes one `step` of the call `id`, whose partial results go to `sender` meanwhile.
    pub(super) fn step(
        &self,
        id: u64,
        start: Option<(&dyn ToolDriver, ToolStart, &'static Control)>,
        step: ToolStep,
        sender: &CallSender,
        abandoned: &CancellationToken,
    ) -> Polled {
        let run = match start {
            Some((tool, start, control)) => Some(self.start(id, tool, start, control, sender)),
            None => (self.0.lock().get(&id).cloned()).inspect(|run| run.sink.attach(sender)),
        };
        // The host also ends a call whose start it could not send.
        let Some(run) = run else {
            return Polled {
                step: Err(Fault::NullHandle),
                is_destroyed: true,
            };
        };
        let outcome = match step {
            ToolStep::Poll => run.advance(abandoned),
            ToolStep::Destroy | ToolStep::CancelAndDestroy => Ok(Step::Done(String::new())),
        };
        // The host cancels a call that has failed, or that it has abandoned, even if it has finished.
        let is_finished = matches!(outcome, Ok(Step::Done(_) | Step::Failed(_)));
        let is_destroyed = step != ToolStep::Poll || (is_finished && !abandoned.is_cancelled());
        if is_destroyed {
            self.0.lock().remove(&id);
            run.destroy(step == ToolStep::CancelAndDestroy);
            run.sink.close();
        }
        run.sink.detach();
        Polled {
            step: outcome,
            is_destroyed,
        }
    }

    /// Cancels and destroys the call `id`, for which the host has no more steps.
    pub(super) fn discard(&self, id: u64) {
        let run = self.0.lock().remove(&id);
        if let Some(run) = run {
            run.sink.close();
            run.destroy(true);
        }
    }

    fn start(
        &self,
        id: u64,
        tool: &dyn ToolDriver,
        start: ToolStart,
        control: &'static Control,
        sender: &CallSender,
    ) -> Arc<Run> {
        let sink = Arc::new(Sink::new(control, id));
        sink.attach(sender);
        let call = tool.execute(ToolRequest {
            id: start.id,
            arguments: start.arguments,
            sink: sink.clone(),
            abandoned: CancellationToken::new(),
        });
        let state = State {
            call,
            outcome: None,
            is_over: false,
            pacing: Pacing::new((!tool.wakes()).then(|| Share::take(start.polled_calls))),
            due: Instant::now(),
            is_scheduled: false,
        };
        let run = Arc::new(Run {
            id,
            sink,
            state: Mutex::new(Some(state)),
        });
        self.0.lock().insert(id, Arc::clone(&run));
        run
    }
}

impl Run {
    /// Polls on this thread for as long as there is progress, within the time slice.
    fn advance(self: &Arc<Self>, abandoned: &CancellationToken) -> Result<Step, Fault> {
        let pending = Ok(Step::Pending(String::new()));
        // If the poller has the call, it wakes the host afterwards or schedules itself again.
        let Some(mut locked) = self.state.try_lock() else {
            return pending;
        };
        let state = locked.as_mut().ok_or(Fault::NullHandle)?;
        let since = Instant::now();
        self.sink.take_wake();
        let mut next = Next::Poll;
        loop {
            if let Some(outcome) = state.outcome.take() {
                return outcome;
            }
            let now = Instant::now();
            if next == Next::AwaitWake {
                return pending;
            } else if now < state.due {
                let due = state.due;
                let needs_scheduling = !std::mem::replace(&mut state.is_scheduled, true);
                drop(locked);
                if needs_scheduling {
                    self.schedule(due);
                }
                if is_short_of_threads() {
                    // The poller may have no thread, so the host is asked for another step.
                    std::thread::sleep(due - now);
                    self.sink.wake();
                }
                return pending;
            } else if next == Next::Yield {
                self.sink.wake();
                return pending;
            }
            self.poll(state);
            if abandoned.is_cancelled() {
                return state.outcome.take().unwrap_or(pending);
            }
            next = self.pace(state, self.sink.take_wake(), since);
        }
    }

    fn poll(&self, state: &mut State) {
        match state.call.poll() {
            Ok(Step::Pending(partial)) if partial.is_empty() => {}
            Ok(Step::Pending(partial)) => self.sink.partial(&partial),
            ended => (state.outcome, state.is_over) = (Some(ended), true),
        }
    }

    fn pace(&self, state: &mut State, is_woken: bool, since: Instant) -> Next {
        let next = state
            .pacing
            .next(is_woken, self.sink.take_progress(), since);
        if let Next::Pause(pause) = next {
            state.due = Instant::now() + pause;
        }
        next
    }

    fn schedule(self: &Arc<Self>, due: Instant) {
        let run = Arc::downgrade(self);
        poller::schedule(due, move || {
            _ = run.upgrade().inspect(Self::poll_in_background)
        });
    }

    /// Polls once. Polling then pauses if the host has something to collect, so a slow consumer
    /// holds the tool back.
    fn poll_in_background(self: &Arc<Self>) {
        let mut locked = self.state.lock();
        let Some(state) = &mut *locked else {
            return;
        };
        let needs_host = |state: &State| state.is_over || self.sink.has_kept_partials();
        if !needs_host(state) {
            POLLED_RUN.set(Some(self.id));
            self.poll(state);
            POLLED_RUN.set(None);
            self.pace(state, false, Instant::now());
        }
        state.is_scheduled = !needs_host(state);
        let next = state.is_scheduled.then_some(state.due);
        // The host must find the call unlocked when it comes.
        drop(locked);
        match next {
            Some(due) => self.schedule(due),
            None => self.sink.wake(),
        }
    }

    /// Waits for a poll that is under way, and destroys the plugin's handle.
    fn destroy(&self, cancels: bool) {
        let state = self.state.lock().take();
        if let Some(mut state) = state
            && cancels
        {
            state.call.cancel();
        }
    }
}
