//! [`AgentSession`]: what an embedder can do with a session.

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, future, stream};
use rpi_agent::{AgentMessage, AgentTool, AgentToolResult};
use rpi_ai::{Model, ThinkingLevel, UserContent, UserMessage};
use rpi_ext_actions::{ExtensionPanel, ExtensionStatusMailbox};
use serde_json::Value;

use super::actions::blocks_of;
use super::history::{is_blank, now_ms};
use super::state::Pending;
use super::{
    CommandReply, Entry, EntryKind, ModelChoice, Session, SessionError, SessionEvent, ToolReply,
};
use crate::ExtensionHost;

/// One conversation with a model, in which plugins can do all that they do under `rpi`.
///
/// Clones share the session. Dropping the last one closes it in the background.
#[derive(Clone)]
pub struct AgentSession(Arc<CloseOnDrop>);

struct CloseOnDrop(Arc<Session>);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        drop(self.0.close());
    }
}

impl AgentSession {
    pub(super) fn new(session: Arc<Session>) -> Self {
        Self(Arc::new(CloseOnDrop(session)))
    }

    fn session(&self) -> &Arc<Session> {
        &self.0.0
    }

    /// Runs the agent on a prompt, after any runs that are queued, and gives its last answer.
    ///
    /// Dropping the future does not stop the run; [`cancel`](Self::cancel) does.
    ///
    /// # Errors
    /// If the run cannot begin, fails, is cancelled, or cannot be saved.
    pub async fn prompt(&self, content: impl Into<UserContent>) -> Result<String, SessionError> {
        let (session, prompt) = (self.session(), user_message(content.into())?);
        session.ensure_started().await?;
        let ticket = session.queue_run(&mut session.state.lock(), vec![prompt]);
        ticket.outcome().await?.into_text()
    }

    /// Adds a message to the run under way, for its next request. With no run, it goes with the next
    /// prompt.
    ///
    /// # Errors
    /// If the message is empty.
    pub fn steer(&self, content: impl Into<UserContent>) -> Result<(), SessionError> {
        let (message, mut state) = (user_message(content.into())?, self.session().state.lock());
        match state.active_run {
            Some(_) => state.steering.push(message),
            None => state.with_next_prompt.push(message),
        }
        Ok(())
    }

    /// Runs a slash command, such as `/plan add a cache`. If it asks questions, they go to
    /// `on_dialog`.
    ///
    /// A run that the command starts may outlast it; [`settled`](Self::settled) waits for that.
    ///
    /// # Errors
    /// If there is no such command, or it fails or is cancelled.
    pub async fn command(&self, line: &str) -> Result<CommandReply, SessionError> {
        let session = self.session();
        session.ensure_started().await?;
        let signal = session.state.lock().signal.clone();
        signal
            .run_until_cancelled(session.run_command(line))
            .await
            .ok_or(SessionError::Cancelled)?
    }

    /// Calls a tool without the model, whether or not it is active, and adds nothing to the history.
    ///
    /// The arguments are validated and coerced, and the plugins approve the call and transform its
    /// result, as in a run. `on_update` gets the partial results. Dropping the future cancels the call.
    ///
    /// # Errors
    /// If there is no such tool, or the session is cancelled. A tool's own error is a reply.
    pub async fn call_tool(
        &self,
        name: &str,
        arguments: Value,
        on_update: impl Fn(AgentToolResult) + Send + Sync + 'static,
    ) -> Result<ToolReply, SessionError> {
        self.session().ensure_started().await?;
        self.session()
            .call_tool(name, arguments, Arc::new(on_update))
            .await
    }

    /// Gives the plugins `SessionStart` now, and not when the session is first used.
    ///
    /// # Errors
    /// If a plugin refuses the start. Every later use of the session then fails in the same way.
    pub async fn start_plugins(&self) -> Result<(), SessionError> {
        self.session().ensure_started().await
    }

    /// Waits until no run or side question is under way or queued.
    pub async fn settled(&self) {
        self.settled_for(Duration::ZERO).await;
    }

    /// Waits until the session has been [settled](Self::settled) for `quiet`.
    ///
    /// A plugin's own thread may begin a run just after its command has returned, and nothing tells
    /// the host that it will. A program that is about to exit gives it time with this.
    pub async fn settled_for(&self, quiet: Duration) {
        // A plugin may have queued a run as it registered, which waits for the start.
        if self.session().state.lock().backlog() > 0 {
            let _ = self.session().ensure_started().await;
        }
        self.session().activity.settled(quiet).await;
    }

    /// Cancels the runs, tool calls, dialogs, child agents and side questions that are under way or
    /// queued. The session can be used again at once.
    pub fn cancel(&self) {
        self.session().cancel();
    }

    /// Cancels all work, shuts the session's plugins down, and releases its file.
    pub async fn close(&self) {
        self.session().close().await;
    }

    /// The events from now until the session is closed.
    pub fn events(&self) -> impl Stream<Item = SessionEvent> + Send + Unpin + use<> {
        self.session().events.subscribe().boxed()
    }

    /// The plugins' statuses by key: first as they are now, then whenever they have changed.
    pub fn statuses(&self) -> impl Stream<Item = BTreeMap<String, String>> + Send + Unpin + use<> {
        self.watch(ExtensionStatusMailbox::statuses)
    }

    /// The plugins' visible panels in display order: first as they are now, then whenever they have
    /// changed.
    pub fn panels(&self) -> impl Stream<Item = Vec<ExtensionPanel>> + Send + Unpin + use<> {
        self.watch(|mailbox| mailbox.panels().into_values().collect())
    }

    /// Each distinct value that `read` finds in the mailbox, until the session closes.
    fn watch<T>(&self, read: fn(&ExtensionStatusMailbox) -> T) -> stream::BoxStream<'static, T>
    where
        T: Clone + PartialEq + Send + 'static,
    {
        let mailbox = self.plugins().bridge().extension_status_mailbox();
        let values = stream::unfold((mailbox, None), move |(mailbox, seen)| async move {
            let revision = match seen {
                Some(seen) => mailbox.changed_since(seen).await,
                None => mailbox.revision(),
            };
            Some((read(&mailbox), (mailbox, Some(revision))))
        });
        let mut last = None;
        let distinct = values.filter(move |value| {
            future::ready(last.replace(value.clone()).as_ref() != Some(value))
        });
        distinct
            .take_until(self.session().closed.clone().cancelled_owned())
            .boxed()
    }

    /// The session's own plugins: their report and health, their renderers, and reloading.
    pub fn plugins(&self) -> &ExtensionHost {
        self.session().plugins()
    }

    /// The id that plugins are told.
    pub fn id(&self) -> &str {
        &self.session().id
    }

    /// The project folder.
    pub fn cwd(&self) -> &Path {
        &self.session().cwd
    }

    /// The name that a plugin has given the session.
    pub fn name(&self) -> Option<String> {
        self.session().state.lock().history.settings().name.clone()
    }

    /// The whole history, oldest first.
    pub fn entries(&self) -> Vec<Entry> {
        self.session().state.lock().history.entries().to_vec()
    }

    /// The messages in the history, oldest first.
    pub fn messages(&self) -> Vec<AgentMessage> {
        self.session().state.lock().history.messages()
    }

    /// All the tools, active or not.
    pub fn tools(&self) -> Vec<Arc<dyn AgentTool>> {
        self.session().tools()
    }

    /// The names of the tools that the model may call.
    pub fn active_tools(&self) -> Vec<String> {
        self.session().active_tool_names()
    }

    /// Limits the model to these tools, from the next request on. An empty list lifts the limit, as
    /// it does in `rpi`.
    ///
    /// # Errors
    /// If the change cannot be saved.
    pub fn set_active_tools(
        &self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<(), SessionError> {
        let tools = names.into_iter().map(Into::into).collect();
        self.session()
            .state
            .lock()
            .append(EntryKind::ActiveTools { tools })
            .map(drop)
    }

    /// The model of the next request, if there is any model.
    pub fn model(&self) -> Option<Model> {
        self.session().model().ok()
    }

    /// Switches to another model, from the next request on.
    ///
    /// # Errors
    /// If no provider has it, or the change cannot be saved.
    pub async fn set_model(&self, model: impl Into<ModelChoice>) -> Result<(), SessionError> {
        self.session().switch_model(model.into()).await.map(drop)
    }

    /// How much the model thinks.
    pub fn thinking_level(&self) -> ThinkingLevel {
        self.session().thinking_level()
    }

    /// Sets how much the model thinks, from the next request on.
    ///
    /// # Errors
    /// If the change cannot be saved.
    pub fn set_thinking_level(&self, level: ThinkingLevel) -> Result<(), SessionError> {
        self.session()
            .state
            .lock()
            .append(EntryKind::ThinkingLevel { level })
            .map(drop)
    }
}

fn user_message(content: UserContent) -> Result<Pending, SessionError> {
    match is_blank(&blocks_of(content.clone())) {
        true => Err(SessionError::EmptyPrompt),
        false => Ok(Pending::new(UserMessage::new(content, now_ms()).into())),
    }
}

impl fmt::Debug for AgentSession {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentSession")
            .field("id", &self.id())
            .field("cwd", &self.cwd())
            .finish_non_exhaustive()
    }
}
