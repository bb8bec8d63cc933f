//! What the embedder has given a session. None of it changes after the start.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use rpi_agent::AgentTool;
use rpi_ai::{Model, Provider, SimpleStreamOptions, ThinkingLevel};
use rpi_ext_actions::{Action, ActionHandler, ActionObserver};
use serde_json::Value;

use super::dialog::{Answer, Dialog};
use super::events::EventHandler;
use super::history::Entry;
use crate::ExtensionHost;

pub(super) type DialogHandler = Arc<dyn Fn(Dialog) -> BoxFuture<'static, Answer> + Send + Sync>;
type AdjustRequest = Arc<dyn Fn(&Model, &mut SimpleStreamOptions) + Send + Sync>;
pub(super) type Providers = Vec<Arc<dyn Provider>>;
type FindProviders = Arc<dyn Fn(&ExtensionHost) -> Result<Providers, String> + Send + Sync>;

#[derive(Default)]
pub(super) struct SessionOptions {
    pub(super) model: ModelChoice,
    pub(super) cwd: Option<PathBuf>,
    pub(super) id: Option<String>,
    pub(super) system_prompt: String,
    pub(super) thinking_level: Option<ThinkingLevel>,
    pub(super) tools: Vec<Arc<dyn AgentTool>>,
    pub(super) providers: Providers,
    pub(super) find_providers: Option<FindProviders>,
    pub(super) api_keys: HashMap<String, String>,
    pub(super) flags: HashMap<String, Value>,
    pub(super) on_dialog: Option<DialogHandler>,
    pub(super) on_event: Option<EventHandler>,
    pub(super) on_request: Option<AdjustRequest>,
    pub(super) observer: Option<ActionObserver>,
    pub(super) overrides: HashMap<Action, ActionHandler>,
    pub(super) policy: Policy,
}

/// Where a session's history comes from.
pub(super) enum Source {
    File(PathBuf),
    Entries(Vec<Entry>),
}

/// When a session retries, compacts and gives up.
pub(super) struct Policy {
    pub(super) retries: u32,
    pub(super) first_retry_delay: Duration,
    pub(super) max_retry_delay: Duration,
    pub(super) compacts: bool,
    pub(super) reserve_tokens: u64,
    pub(super) keep_tokens: u64,
    pub(super) max_turns: Option<u32>,
    pub(super) max_run_time: Option<Duration>,
    pub(super) max_run_cost: Option<f64>,
    pub(super) max_session_cost: Option<f64>,
}

/// These are the figures of `rpi`, which only suggests its limit of turns.
impl Default for Policy {
    fn default() -> Self {
        Self {
            retries: 10,
            first_retry_delay: Duration::from_secs(2),
            max_retry_delay: Duration::from_secs(60),
            compacts: true,
            reserve_tokens: 16_384,
            keep_tokens: 20_000,
            max_turns: Some(120),
            max_run_time: None,
            max_run_cost: None,
            max_session_cost: None,
        }
    }
}

impl Policy {
    /// The wait before the retry with this number, from 1.
    pub(super) fn retry_delay(&self, attempt: u32) -> Duration {
        let factor = 2u32.saturating_pow(attempt - 1);
        (self.first_retry_delay.saturating_mul(factor)).min(self.max_retry_delay)
    }
}

/// The model that a session starts with.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum ModelChoice {
    /// The first model whose provider has the key that it needs, if there is any model.
    #[default]
    FirstAvailable,
    /// The model with this name: `provider/model`, or the model's id alone.
    Named(String),
    /// This model, which no provider has to list.
    Model(Box<Model>),
}

impl From<Model> for ModelChoice {
    fn from(model: Model) -> Self {
        Self::Model(model.into())
    }
}

impl From<&str> for ModelChoice {
    fn from(name: &str) -> Self {
        Self::Named(name.to_owned())
    }
}

impl From<String> for ModelChoice {
    fn from(name: String) -> Self {
        Self::Named(name)
    }
}
