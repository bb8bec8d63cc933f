//! All that changes in a session, as plain data under one lock.

use std::collections::VecDeque;

use rpi_agent::AgentMessage;
use rpi_ai::{Model, ThinkingLevel};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use tracing::Span;

use super::activity::Busy;
use super::history::{EntryKind, History, new_id};
use super::{RunOutcome, SessionError};

#[derive(Default)]
pub(super) struct State {
    pub(super) history: History,
    /// This is `None` until there is a model to choose.
    pub(super) model: Option<Model>,
    /// The level to use until an entry sets another.
    pub(super) default_thinking_level: Option<ThinkingLevel>,
    /// Fires when the work that is under way is cancelled, and is then replaced.
    pub(super) signal: CancellationToken,
    /// The plugins have had `SessionStart`, so runs may begin.
    pub(super) has_started: bool,
    /// A task is working through `queued_runs`.
    pub(super) has_runner: bool,
    pub(super) active_run: Option<ActiveRun>,
    pub(super) queued_runs: VecDeque<QueuedRun>,
    /// Messages for the active run's next request.
    pub(super) steering: Vec<Pending>,
    /// Messages for when the active run would otherwise end.
    pub(super) follow_ups: Vec<Pending>,
    /// Messages to add once the active run's turn has ended. They cause no request of their own.
    pub(super) after_turn: Vec<Pending>,
    /// Messages to send with the next prompt.
    pub(super) with_next_prompt: Vec<Pending>,
}

/// A message that is not in the history yet, with the id that its entry will have.
pub(super) struct Pending {
    pub(super) id: String,
    pub(super) message: AgentMessage,
    pub(super) outbox_key: Option<String>,
}

pub(super) struct QueuedRun {
    pub(super) prompt: Vec<Pending>,
    pub(super) signal: CancellationToken,
    /// The span of whoever asked for the run.
    pub(super) span: Span,
    pub(super) outcome: oneshot::Sender<Result<RunOutcome, SessionError>>,
    pub(super) busy: Busy,
}

#[derive(Default)]
pub(super) struct ActiveRun {
    pub(super) id: String,
    /// The ids of the messages that the agent loop has been given and has not reported yet.
    pub(super) reserved_ids: VecDeque<String>,
    /// What a `before_agent_start` hook has put in the place of the system prompt.
    pub(super) system_prompt: Option<String>,
    /// The tools that the last request offered to the model.
    pub(super) offered_tools: Vec<String>,
    /// A plugin has asked for the run to end after this turn.
    pub(super) should_stop: bool,
}

impl Pending {
    pub(super) fn new(message: AgentMessage) -> Self {
        Self {
            id: new_id(),
            message,
            outbox_key: None,
        }
    }
}

impl State {
    /// Adds an entry to the history, and gives its id.
    pub(super) fn append(&mut self, kind: EntryKind) -> Result<String, SessionError> {
        let id = new_id();
        self.history.append(id.clone(), kind).map(|()| id)
    }

    pub(super) fn append_message(
        &mut self,
        Pending {
            id,
            mut message,
            outbox_key,
        }: Pending,
    ) -> Result<(), SessionError> {
        // JSON has one spelling for null details and for none, and a restored session must be equal.
        if let AgentMessage::ToolResult(result) = &mut message {
            result.details.take_if(|details| details.is_null());
        }
        self.history.append(
            id,
            EntryKind::Message {
                message,
                outbox_key,
            },
        )
    }

    pub(super) fn thinking_level(&self) -> ThinkingLevel {
        let level = self
            .history
            .settings()
            .thinking_level
            .or(self.default_thinking_level);
        level.unwrap_or(ThinkingLevel::Off)
    }

    /// Hands messages to the agent loop. They enter the history when it reports them.
    pub(super) fn hand_to_loop(&mut self, messages: Vec<Pending>) -> Vec<AgentMessage> {
        let (ids, messages): (Vec<_>, _) = messages
            .into_iter()
            .map(|pending| (pending.id, pending.message))
            .unzip();
        if let Some(run) = &mut self.active_run {
            run.reserved_ids.extend(ids);
        }
        messages
    }

    /// How many steering and follow-up messages wait for the active run.
    pub(super) fn queued_messages(&self) -> usize {
        self.steering.len() + self.follow_ups.len()
    }

    /// How many messages and runs wait in all.
    pub(super) fn backlog(&self) -> usize {
        let queues = [
            &self.steering,
            &self.follow_ups,
            &self.after_turn,
            &self.with_next_prompt,
        ];
        self.queued_runs.len() + queues.map(Vec::len).iter().sum::<usize>()
    }

    /// Cancels all work under way or queued. Gives the steering and follow-up messages that this
    /// drops.
    pub(super) fn cancel(&mut self) -> [Vec<Pending>; 2] {
        std::mem::take(&mut self.signal).cancel();
        self.queued_runs.clear();
        [
            std::mem::take(&mut self.steering),
            std::mem::take(&mut self.follow_ups),
        ]
    }
}
