//! [`ExtensionHost`]: the current [`generation`] of plugins, and [`current`] handles that follow it.

mod builder;
mod current;
#[cfg(feature = "sessions")]
mod for_session;
mod generation;
mod lifecycle;
mod load;
mod steps;
mod stream;

use std::fmt;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::RwLock;
use rpi_agent::hooks::{default_convert_to_llm_fn, default_convert_to_llm_incremental_fn};
use rpi_agent::{
    AfterToolCall, AgentEmitter, AgentLoopConfig, AgentTool, BeforeToolCall, StreamFn,
    ToolExecutionMode,
};
use rpi_ai::{Model, Provider, ProviderHooks, ThinkingLevel};
use rpi_ext_actions::ActionBridge;
use rpi_ext_config::{Limits, plugin_name};
use rpi_ext_events::Veto;
use rpi_ext_registry::{CallUnderWay, LoadReport, Plugin, PluginHealth, PluginSet};
use tokio::runtime::Handle;
use tracing::Instrument;

pub use builder::ExtensionHostBuilder;
pub(crate) use stream::Request;
#[cfg(feature = "sessions")]
pub(crate) use stream::failed_stream;

use current::{CurrentPlugins, CurrentProvider, CurrentTool};
use generation::Generation;
use lifecycle::Retired;
use steps::Steps;

/// A set of plugins, ready for an agent. Clones share it.
///
/// What it hands out follows [`reload`](Self::reload): each call goes to the plugin that has the
/// name at that moment. Ask again to see names and schemas that have changed.
///
/// [`start`](Self::start), [`reload`](Self::reload) and [`shutdown`](Self::shutdown) take turns. If
/// one is called from an action that the step under way is waiting for, it returns early and takes its
/// turn afterwards. An early `Ok` from `start` does not rule out a veto, which a later call gives.
#[derive(Clone)]
pub struct ExtensionHost(Arc<Shared>);

/// A host has no plugin with the name that it was given.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("there is no plugin `{name}`; the host has: {}", known.join(", "))]
#[non_exhaustive]
pub struct UnknownPlugin {
    /// The name that was given.
    pub name: String,
    /// The names of the host's plugins.
    pub known: Vec<String>,
}

struct Shared {
    options: ExtensionHostBuilder,
    runtime: Handle,
    current: RwLock<Arc<Generation>>,
    retired: RwLock<Retired>,
    steps: Steps,
    #[cfg(feature = "sessions")]
    sessions: crate::session::SessionList,
}

impl Shared {
    fn current(&self) -> Arc<Generation> {
        Arc::clone(&self.current.read())
    }

    /// The current generation, once its plugins may be called.
    async fn ready(&self) -> Arc<Generation> {
        let current = self.current();
        current.ready.cancelled().await;
        current
    }

    fn handler_limit(&self) -> Duration {
        self.options
            .choices
            .handler_limit
            .unwrap_or(Limits::default().handler)
    }

    fn all_plugins(&self) -> Vec<Arc<Plugin>> {
        let mut plugins: Vec<_> = self
            .retired
            .read()
            .plugins
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        plugins.extend_from_slice(self.current().load.set.plugins());
        plugins
    }
}

impl ExtensionHost {
    /// Says what to load, and how.
    pub fn builder() -> ExtensionHostBuilder {
        ExtensionHostBuilder::default()
    }

    /// Sends `BeforeTuiStart`, then `SessionStart`, unless they have been sent.
    ///
    /// # Errors
    /// Names the plugin that refused, or says that the host has been shut down.
    pub async fn start(&self) -> Result<(), Veto> {
        let is_reentered = self.0.is_reentered();
        tokio::select! {
            outcome = self.detached(Shared::start) => outcome,
            true = is_reentered => Ok(()),
        }
    }

    /// Discovers and loads again, and swaps the whole set at once.
    ///
    /// Calls under way finish on the old plugins. One whose new build fails to load keeps its
    /// working version, and the report says so. After [`start`](Self::start), the replaced plugins
    /// get `SessionShutdown` and the new ones `SessionStart`. After a shutdown it does nothing.
    pub async fn reload(&self) -> LoadReport {
        self.reload_some(None).await
    }

    async fn reload_some(&self, only: Option<PathBuf>) -> LoadReport {
        if self.0.is_reentered().await {
            Arc::clone(&self.0).reload_soon(only);
            return self.report();
        }
        self.detached(|host| host.reload(only)).await
    }

    /// Like [`reload`](Self::reload), but every other running plugin stays as it is, with its state.
    ///
    /// `name` is spelled with or without `lib`, and with `-` or `_`.
    ///
    /// # Errors
    /// If no plugin of the last load has that name, be it running or failed.
    pub async fn reload_plugin(&self, name: &str) -> Result<LoadReport, UnknownPlugin> {
        let report = self.report();
        let loaded = report.loaded.iter().map(|plugin| &plugin.path);
        let paths = loaded
            .chain(report.failed.iter().map(|failure| &failure.path))
            .chain(&report.disabled);
        let Some(path) = paths
            .clone()
            .find(|path| plugin_name::matches(name, path))
            .cloned()
        else {
            let known = paths.map(|path| plugin_name::of(path)).collect();
            return Err(UnknownPlugin {
                name: name.to_owned(),
                known,
            });
        };
        Ok(self.reload_some(Some(path)).await)
    }

    /// Delivers the waiting events and `SessionShutdown`, refuses further calls, and runs the
    /// shutdown hooks. A plugin that has not finished after 3 s is reported and left behind.
    ///
    /// The host's sessions are closed first, and it opens no more.
    pub async fn shutdown(&self) {
        // The caller's action may be what the step under way waits for, and that step ends as soon as
        // the shutdown begins. So this is asked first.
        let is_reentered = self.0.is_reentered();
        // The caller may exit once this returns, so it waits for `SessionShutdown` if it can.
        let is_first = !self.0.steps.closing.is_cancelled();
        let must_return = async {
            let is_reentered = is_reentered.await;
            if is_reentered && is_first {
                self.0.steps.announced.cancelled().await;
            }
            is_reentered
        };
        #[cfg(feature = "sessions")]
        let sessions_closed = self.0.sessions.close_all();
        let shutdown = self.detached(async |host| {
            #[cfg(feature = "sessions")]
            sessions_closed.await;
            host.shutdown().await;
        });
        tokio::select! {
            () = shutdown => {}
            true = must_return => {}
        }
    }

    /// Runs `step` as a task, so that a caller who stops waiting does not leave it half done.
    fn detached<S, F>(&self, step: S) -> impl Future<Output = F::Output> + use<S, F>
    where
        S: FnOnce(Arc<Shared>) -> F,
        F: Future<Output: Send> + Send + 'static,
    {
        finished(
            self.0
                .runtime
                .spawn(step(Arc::clone(&self.0)).in_current_span()),
        )
    }

    /// What loaded, failed and clashed in the last load.
    pub fn report(&self) -> LoadReport {
        self.0.current().load.set.report().clone()
    }

    /// The present plugins, for their commands, renderers and the like. It does not follow a
    /// reload, and keeps its plugins running for as long as it is held.
    pub fn plugin_set(&self) -> PluginSet {
        self.0.current().load.set.clone()
    }

    /// The bridge that serves runtime actions. Its mailboxes stay the same across reloads.
    pub fn bridge(&self) -> Arc<ActionBridge> {
        Arc::clone(&self.0.current().load.bridge)
    }

    /// The state of each plugin, and its totals since it was loaded. The instances of its open
    /// sessions are included.
    pub fn health(&self) -> Vec<PluginHealth> {
        let current = self.0.current();
        let plugins = current.load.set.plugins().iter();
        let health: Vec<_> = plugins.map(|plugin| plugin.health()).collect();
        #[cfg(feature = "sessions")]
        let health = self.0.sessions.add_health(health);
        health
    }

    /// The calls into plugins that have not returned, replaced plugins included.
    pub fn calls_under_way(&self) -> Vec<CallUnderWay> {
        let plugins = self.0.all_plugins();
        plugins
            .iter()
            .flat_map(|plugin| plugin.calls_under_way())
            .collect()
    }

    /// The plugins' tools.
    pub fn tools(&self) -> Vec<Arc<dyn AgentTool>> {
        let follow = |tool: &Arc<dyn AgentTool>| CurrentTool {
            host: self.current_plugins(),
            schema: tool.schema().clone(),
            mode: tool.execution_mode(),
        };
        self.0
            .current()
            .adapters
            .tools
            .iter()
            .map(|tool| Arc::new(follow(tool)) as _)
            .collect()
    }

    /// The plugins' model providers.
    pub fn providers(&self) -> Vec<Arc<dyn Provider>> {
        let follow = |provider: &Arc<dyn Provider>| CurrentProvider {
            host: self.current_plugins(),
            id: provider.id().to_owned(),
            models: provider.models().to_vec(),
        };
        self.0
            .current()
            .adapters
            .providers
            .iter()
            .map(|provider| Arc::new(follow(provider)) as _)
            .collect()
    }

    /// The models of those providers.
    pub fn models(&self) -> Vec<Model> {
        let current = self.0.current();
        current
            .adapters
            .providers
            .iter()
            .flat_map(|provider| provider.models().to_vec())
            .collect()
    }

    /// Gives an agent's events to the plugins. [`TeeEmitter`](rpi_ext_events::TeeEmitter) joins it to yours.
    pub fn emitter(&self) -> Arc<dyn AgentEmitter> {
        Arc::new(self.current_plugins())
    }

    /// Lets the plugins see and change provider requests. [`stream_fn`](Self::stream_fn) runs them.
    pub fn hooks(&self) -> Arc<dyn ProviderHooks> {
        Arc::new(self.current_plugins())
    }

    /// Asks the plugins whether each tool call may run. It fails closed.
    pub fn approval(&self) -> BeforeToolCall {
        let host = self.current_plugins();
        Arc::new(move |call, signal| Box::pin(host.approve(&call, signal)))
    }

    /// Lets the plugins rewrite the result of each tool call. A host that leaves this hook out
    /// shows the model results that a plugin meant to redact.
    pub fn result_transforms(&self) -> AfterToolCall {
        let host = self.current_plugins();
        Arc::new(move |call, signal| Box::pin(host.transform(&call, signal)))
    }

    /// Runs the [`hooks`](Self::hooks), then sends each request to its model's provider: a
    /// plugin's, or else one of `others`.
    pub fn stream_fn(&self, others: Vec<Arc<dyn Provider>>) -> StreamFn {
        let host = Arc::clone(&self.0);
        Arc::new(move |model, context, options| {
            let other = || {
                others
                    .iter()
                    .find(|other| other.id() == model.provider)
                    .cloned()
            };
            let provider = host
                .current()
                .adapters
                .provider(&model.provider)
                .or_else(other);
            let request = Request {
                model: model.clone(),
                context: context.clone(),
                options: options.clone(),
            };
            stream::send(&host, provider, request)
        })
    }

    /// Plain settings for [`rpi_agent::run_agent_loop`], with the [`approval`](Self::approval)
    /// and [`result_transforms`](Self::result_transforms) hooks.
    pub fn loop_config(&self, model: Model) -> AgentLoopConfig {
        AgentLoopConfig {
            model,
            before_tool_call: Some(self.approval()),
            after_tool_call: Some(self.result_transforms()),
            session_id: self.0.options.context.session_id(),
            convert_to_llm: default_convert_to_llm_fn(),
            convert_to_llm_incremental: Some(default_convert_to_llm_incremental_fn()),
            tool_execution: ToolExecutionMode::Parallel,
            thinking_level: ThinkingLevel::Off,
            cache_retention: Default::default(),
            signal: Default::default(),
            transform_context: None,
            get_api_key: None,
            should_stop_after_turn: None,
            prepare_next_turn: None,
            after_tool_results: None,
            get_steering_messages: None,
            get_follow_up_messages: None,
            api_key: None,
            timeout: None,
            stream_idle_timeout: None,
            max_retries: None,
            max_retry_delay: None,
        }
    }

    fn current_plugins(&self) -> CurrentPlugins {
        CurrentPlugins(Arc::clone(&self.0))
    }
}

impl fmt::Debug for ExtensionHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let current = self.0.current();
        f.debug_tuple("ExtensionHost")
            .field(&current.load.set.loaded_paths())
            .finish()
    }
}

/// The output of `task`. Its panic is passed on, since it can only be the embedder's own.
pub(crate) async fn finished<T>(task: tokio::task::JoinHandle<T>) -> T {
    match task.await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(output) => output,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_)) => {
            // A caller on that same runtime is dropped here, and has done nothing wrong.
            tokio::task::yield_now().await;
            panic!("the runtime that loaded this `ExtensionHost` has shut down")
        }
    }
}
