//! Runs of the main conversation. They take place one at a time, in the order in which the
//! embedder and the plugins asked for them.

mod outcome;
mod recorder;
mod turns;

use std::mem;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use rpi_agent::{AgentContext, AgentEvent, AgentMessage, run_agent_loop};
use rpi_ai::{UserContent, UserMessage};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

pub use outcome::RunOutcome;

use super::history::new_id;
use super::state::{ActiveRun, Pending, QueuedRun, State};
use super::{Session, SessionError, SessionEvent};
use recorder::Recorder;

/// Resolves when a queued run has ended. It is an error if the run could not begin, or if its
/// messages could not be saved.
pub(super) struct RunTicket(oneshot::Receiver<Result<RunOutcome, SessionError>>);

impl RunTicket {
    pub(super) async fn outcome(self) -> Result<RunOutcome, SessionError> {
        // Cancelling drops the runs that are queued.
        self.0.await.unwrap_or(Ok(RunOutcome::Cancelled))
    }
}

impl Session {
    /// Queues a run for `prompt`. It takes place whether or not anyone waits for it.
    pub(super) fn queue_run(
        self: &Arc<Self>,
        state: &mut State,
        prompt: Vec<Pending>,
    ) -> RunTicket {
        let (outcome, ticket) = oneshot::channel();
        if self.closed.is_cancelled() {
            let _ = outcome.send(Err(SessionError::Closed));
        } else {
            state.queued_runs.push_back(QueuedRun {
                prompt,
                signal: state.signal.child_token(),
                span: Span::current(),
                outcome,
                busy: self.activity.begin(),
            });
            self.start_runner(state);
        }
        RunTicket(ticket)
    }

    /// Starts the task that works through the queued runs, if there are any and it is not running.
    pub(super) fn start_runner(self: &Arc<Self>, state: &mut State) {
        if state.has_started
            && !state.has_runner
            && let Some(first) = state.queued_runs.pop_front()
        {
            state.has_runner = true;
            self.runtime.spawn(Arc::clone(self).run_all(first));
        }
    }

    async fn run_all(self: Arc<Self>, first: QueuedRun) {
        let mut next = Some(first);
        while let Some(QueuedRun {
            prompt,
            signal,
            span,
            outcome,
            busy,
        }) = next
        {
            let ended = self.run(prompt, &signal).instrument(span).await;
            {
                let mut state = self.state.lock();
                next = state.queued_runs.pop_front();
                state.has_runner = next.is_some();
            }
            drop(busy);
            let _ = outcome.send(ended);
        }
    }

    async fn run(
        self: &Arc<Self>,
        prompt: Vec<Pending>,
        signal: &CancellationToken,
    ) -> Result<RunOutcome, SessionError> {
        self.state.lock().active_run = Some(ActiveRun {
            id: new_id(),
            ..ActiveRun::default()
        });
        // A panic can only be the embedder's, in a tool or a provider. The session outlives it.
        let ended = AssertUnwindSafe(self.run_loop(prompt, signal))
            .catch_unwind()
            .await;
        let ended = ended.unwrap_or_else(|_| Ok(RunOutcome::Failed("the run panicked".into())));
        let outcome = match &ended {
            Ok(outcome) => outcome.clone(),
            Err(error) => RunOutcome::Failed(error.to_string()),
        };
        self.finish_run(&outcome);
        signal
            .run_until_cancelled(self.plugins().announce_settled())
            .await;
        self.events.send(SessionEvent::RunEnded(outcome));
        self.state.lock().history.save().and(ended)
    }

    async fn run_loop(
        self: &Arc<Self>,
        prompt: Vec<Pending>,
        signal: &CancellationToken,
    ) -> Result<RunOutcome, SessionError> {
        let model = self.model()?;
        self.api_key(&model)?;
        let last = prompt.last().map(|pending| &pending.message);
        let Some(replaced) = signal
            .run_until_cancelled(self.replace_system_prompt(last))
            .await
        else {
            return Ok(RunOutcome::Cancelled);
        };
        let tools = self.tools();
        let (prompt, messages) = {
            let mut state = self.state.lock();
            if let Some(run) = &mut state.active_run {
                run.system_prompt = replaced;
            }
            let mut all = mem::take(&mut state.with_next_prompt);
            all.extend(prompt);
            (state.hand_to_loop(all), state.history.messages())
        };
        // Each request gets its own system prompt, and only the tools that are active by then.
        let context = AgentContext {
            system_prompt: String::new(),
            messages,
            tools,
        };
        let recorder = Arc::new(Recorder::new(self, signal));
        let ended = run_agent_loop(
            prompt,
            context,
            self.main_config(model, signal),
            recorder,
            self.main_stream_fn(),
        )
        .await;
        Ok(RunOutcome::of(ended, signal.is_cancelled()))
    }

    /// Shows the prompt to the `before_agent_start` hooks, and gives their system prompt, if any.
    async fn replace_system_prompt(
        self: &Arc<Self>,
        prompt: Option<&AgentMessage>,
    ) -> Option<String> {
        self.discover_skills().await;
        let system_prompt = self.system_prompt_for(&self.active_tool_names());
        let prompt = match prompt {
            Some(AgentMessage::User(prompt)) => prompt.clone(),
            Some(AgentMessage::Custom(custom)) => UserMessage::new(
                UserContent::Blocks(custom.content.clone()),
                custom.timestamp,
            ),
            _ => UserMessage::new("", 0),
        };
        self.plugins().before_prompt(&prompt, &system_prompt).await
    }

    /// Ends the active run, and finds a place for the messages that came too late for it.
    fn finish_run(self: &Arc<Self>, outcome: &RunOutcome) {
        let mut state = self.state.lock();
        let was_stopped = state.active_run.take().is_some_and(|run| run.should_stop);
        let mut late = mem::take(&mut state.steering);
        late.append(&mut state.follow_ups);
        if !late.is_empty() && matches!(outcome, RunOutcome::Completed(_)) && !was_stopped {
            self.queue_run(&mut state, late);
        } else {
            // Another run could fail in the same way, and so on for ever.
            state.with_next_prompt.append(&mut late);
        }
        let added = self.add_after_turn(&mut state);
        drop(state);
        self.announce_messages(added);
    }

    /// Moves the messages that waited for the end of a turn into the history, and gives them.
    fn add_after_turn(&self, state: &mut State) -> Vec<AgentMessage> {
        let waiting = mem::take(&mut state.after_turn);
        let add = |pending: Pending| {
            let message = pending.message.clone();
            // The run reports it if these are still unsaved when it ends.
            let _ = state.append_message(pending);
            message
        };
        waiting.into_iter().map(add).collect()
    }

    /// Tells the embedder and the plugins of messages that the agent loop has not reported.
    pub(super) fn announce_messages(&self, messages: Vec<AgentMessage>) {
        for message in messages {
            let start = AgentEvent::MessageStart {
                message: message.clone(),
                message_id: None,
            };
            for event in [
                start,
                AgentEvent::MessageEnd {
                    message,
                    message_id: None,
                },
            ] {
                self.events.send(SessionEvent::Agent(event.clone()));
                if let Some(plugins) = self.loaded_plugins() {
                    plugins.emitter().try_emit(event);
                }
            }
        }
    }
}
