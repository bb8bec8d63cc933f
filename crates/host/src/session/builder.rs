//! The builder of an [`AgentSession`].

use std::collections::HashMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use rpi_agent::AgentTool;
use rpi_ai::{Model, Provider, SimpleStreamOptions, ThinkingLevel};
use rpi_ext_actions::{Action, ActionHandler, ActionObserver, ActionResult, ServedAction};
use rpi_ext_config::Sandbox;
use serde_json::Value;

use super::ask::DialogHandler;
use super::events::EventHandler;
use super::{AgentSession, Answer, Dialog, ModelChoice, Session, SessionError, SessionEvent};
use crate::{ExtensionHost, ExtensionHostBuilder};

/// Says how an [`AgentSession`] is set up. [`ExtensionHost::agent`] and
/// [`ExtensionHostBuilder::agent`] make one.
#[must_use]
pub struct AgentSessionBuilder {
    plugins: ExtensionHostBuilder,
    options: SessionOptions,
}

type AdjustRequest = Arc<dyn Fn(&Model, &mut SimpleStreamOptions) + Send + Sync>;

/// What the embedder has given a session. None of it changes after the start.
#[derive(Default)]
pub(super) struct SessionOptions {
    pub(super) model: ModelChoice,
    pub(super) cwd: Option<PathBuf>,
    pub(super) id: Option<String>,
    pub(super) file: Option<PathBuf>,
    pub(super) system_prompt: String,
    pub(super) thinking_level: Option<ThinkingLevel>,
    pub(super) tools: Vec<Arc<dyn AgentTool>>,
    pub(super) providers: Vec<Arc<dyn Provider>>,
    pub(super) api_keys: HashMap<String, String>,
    pub(super) flags: HashMap<String, Value>,
    pub(super) on_dialog: Option<DialogHandler>,
    pub(super) on_event: Option<EventHandler>,
    pub(super) on_request: Option<AdjustRequest>,
    pub(super) observer: Option<ActionObserver>,
    pub(super) overrides: HashMap<Action, ActionHandler>,
}

impl ExtensionHost {
    /// Sets up one of many sessions, with its own instance of each of this host's plugins.
    ///
    /// An isolated plugin is not loaded again: the session's worker starts when it is first needed.
    /// A plugin in this process is loaded once more, and shares the process's working directory and
    /// environment with every other session.
    pub fn agent(&self, model: impl Into<ModelChoice>) -> AgentSessionBuilder {
        self.builder_of_instances().agent(model)
    }
}

impl ExtensionHostBuilder {
    /// Sets up a single session, which loads the plugins for itself.
    ///
    /// The session takes the place of [`actions`](Self::actions) and
    /// [`tool_context`](Self::tool_context).
    pub fn agent(self, model: impl Into<ModelChoice>) -> AgentSessionBuilder {
        let options = SessionOptions {
            model: model.into(),
            ..SessionOptions::default()
        };
        AgentSessionBuilder {
            plugins: self,
            options,
        }
    }
}

impl AgentSessionBuilder {
    /// Sets the project folder. By default it is the working directory.
    pub fn cwd(mut self, folder: impl Into<PathBuf>) -> Self {
        self.options.cwd = Some(folder.into());
        self
    }

    /// Sets the id that plugins are told. By default it is random. A restored session keeps its own.
    pub fn id(mut self, id: impl Into<String>) -> Self {
        self.options.id = Some(id.into());
        self
    }

    /// Restores the session from this file if it exists, and saves each entry to it.
    ///
    /// The model that the file names comes before the one that this builder was given.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.options.file = Some(path.into());
        self
    }

    /// Sets the start of the system prompt. The tools' guidelines and the skills follow it.
    pub fn system_prompt(mut self, text: impl Into<String>) -> Self {
        self.options.system_prompt = text.into();
        self
    }

    /// Sets how much the model thinks, until a plugin changes that. By default it is off.
    pub fn thinking_level(mut self, level: ThinkingLevel) -> Self {
        self.options.thinking_level = Some(level);
        self
    }

    /// Adds tools of your own. Each hides a plugin's tool of the same name.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Arc<dyn AgentTool>>) -> Self {
        self.options.tools.extend(tools);
        self
    }

    /// Adds providers of your own. Each hides a plugin's provider with the same id.
    pub fn providers(mut self, providers: impl IntoIterator<Item = Arc<dyn Provider>>) -> Self {
        self.options.providers.extend(providers);
        self
    }

    /// Sets the key of a provider, in place of the variable that its plugin names.
    pub fn api_key(mut self, provider: impl Into<String>, key: impl Into<String>) -> Self {
        self.options.api_keys.insert(provider.into(), key.into());
        self
    }

    /// Sets a flag for plugins to read. `name` has no dashes, and `value` is a text or `true`.
    pub fn flag(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.flags.insert(name.into(), value.into());
        self
    }

    /// Confines every plugin of this session, with the session's folder as the project.
    ///
    /// A plugin that has a sandbox already gets only what both allow.
    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.plugins.choices.confine(&sandbox);
        self
    }

    /// Answers the plugins' dialogs, one at a time. Without this, opening a dialog fails.
    ///
    /// The future is dropped if the dialog is cancelled before it has been answered.
    pub fn on_dialog<F>(mut self, ask: impl Fn(Dialog) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Answer> + Send + 'static,
    {
        self.options.on_dialog = Some(Arc::new(move |dialog| Box::pin(ask(dialog))));
        self
    }

    /// Receives every event as it happens. The run waits for it, so unlike a reader of
    /// [`AgentSession::events`] it misses none.
    pub fn on_event(mut self, receive: impl Fn(&SessionEvent) + Send + Sync + 'static) -> Self {
        self.options.on_event = Some(Arc::new(receive));
        self
    }

    /// Adjusts the options of each request, such as its time-outs, before plugins see them.
    pub fn on_request(
        mut self,
        adjust: impl Fn(&Model, &mut SimpleStreamOptions) + Send + Sync + 'static,
    ) -> Self {
        self.options.on_request = Some(Arc::new(adjust));
        self
    }

    /// Serves `action` in place of the session, which does not support compaction, forks or
    /// navigation itself. `serve` gets the action's arguments.
    pub fn on_action<F>(
        mut self,
        action: Action,
        serve: impl Fn(Value) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = ActionResult> + Send + 'static,
    {
        self.options
            .overrides
            .insert(action, Arc::new(move |args| Box::pin(serve(args))));
        self
    }

    /// Is told of each action once it has been served, on the plugin's thread.
    pub fn observe_actions(
        mut self,
        observe: impl Fn(ServedAction<'_>) + Send + Sync + 'static,
    ) -> Self {
        self.options.observer = Some(Arc::new(observe));
        self
    }

    /// Opens the session. Plugins that fail to load are in the [report](ExtensionHost::report) of
    /// its [`plugins`](AgentSession::plugins).
    ///
    /// The plugins get `SessionStart` when the session is first used.
    ///
    /// # Errors
    /// If its folder or file cannot be used, no provider has the model, or it cannot have an
    /// instance of one of its host's plugins.
    pub async fn start(self) -> Result<AgentSession, SessionError> {
        Session::open(self.plugins, self.options).await
    }
}

/// This leaves out the API keys.
impl fmt::Debug for AgentSessionBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AgentSessionBuilder")
            .field("model", &self.options.model)
            .field("cwd", &self.options.cwd)
            .field("file", &self.options.file)
            .finish_non_exhaustive()
    }
}
