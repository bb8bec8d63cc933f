//! Calls the hooks that give an answer: resource discovery and `before_agent_start`.

use rpi_ext_actions::ActionClock;
use rpi_ext_registry::seam::{Fault, Reply};
use rpi_ext_registry::watch::Answer;
use rpi_ext_registry::{Callback, RegistrySnapshot};
use serde_json::{Map, Value, json};

use crate::log::Entry;
use crate::outcome::HandlerOutcome;

/// What the event log calls the hook on the system prompt.
const PROMPT_HOOK: &str = "BeforeAgentStart";

/// What plugins add to the agent's resources. The paths are as the plugins wrote them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DiscoveredResources {
    /// The files and folders of skills.
    pub skill_paths: Vec<String>,
    /// The files and folders of prompt templates.
    pub prompt_paths: Vec<String>,
    /// The files and folders of themes.
    pub theme_paths: Vec<String>,
}

/// Asks every plugin for its resources. `reason` is `startup` or `reload`.
///
/// A hook that fails is skipped with a warning.
pub fn emit_resources_discover(
    cwd: &str,
    reason: &str,
    snapshot: &RegistrySnapshot,
) -> DiscoveredResources {
    let mut found = DiscoveredResources::default();
    let input = json!({"cwd": cwd, "reason": reason}).to_string();
    for hook in snapshot.resources_discover() {
        let answer = ask(snapshot, hook, "ResourcesDiscover", input.clone());
        let paths = |key| {
            let listed = answer[key].as_array().into_iter().flatten();
            listed.filter_map(Value::as_str).map(str::to_owned)
        };
        found.skill_paths.extend(paths("skillPaths"));
        found.prompt_paths.extend(paths("promptPaths"));
        found.theme_paths.extend(paths("themePaths"));
    }
    found
}

/// Passes the system prompt through every `before_agent_start` hook. It returns `None` if no hook
/// replaced the prompt.
///
/// `event_json` is an object with the `systemPrompt` so far. A hook that fails is skipped with a
/// warning.
pub fn emit_before_agent_start(event_json: &str, snapshot: &RegistrySnapshot) -> Option<String> {
    let mut chain = PromptChain::new(event_json);
    for hook in snapshot.before_agent_start() {
        chain.apply(&ask(snapshot, hook, PROMPT_HOOK, chain.event.to_string()));
    }
    chain.replacement
}

/// Like [`emit_before_agent_start`], without blocking a thread. Dropping the future abandons the
/// hook that is running.
pub async fn run_before_agent_start(
    event_json: &str,
    snapshot: &RegistrySnapshot,
) -> Option<String> {
    let mut chain = PromptChain::new(event_json);
    for hook in snapshot.before_agent_start() {
        if can_call(snapshot, hook) {
            let entry = Entry::at(hook.site(), PROMPT_HOOK);
            let call = hook.start(chain.event.to_string(), ActionClock::default());
            let limit = hook.site().plugin().handler_limit();
            chain.apply(&output_of(
                hook,
                entry,
                call.optional(None).wait(limit).await,
            ));
        }
    }
    chain.replacement
}

/// The input for the next `before_agent_start` hook, and the prompt that the last one gave.
struct PromptChain {
    event: Value,
    replacement: Option<String>,
}

impl PromptChain {
    const KEY: &str = "systemPrompt";

    fn new(event_json: &str) -> Self {
        let fields = serde_json::from_str::<Map<_, _>>(event_json);
        let mut event = Value::from(fields.unwrap_or_default());
        if !event[Self::KEY].is_string() {
            event[Self::KEY] = "".into();
        }
        let replacement = None;
        Self { event, replacement }
    }

    fn apply(&mut self, output: &Value) {
        if let Some(prompt) = output[Self::KEY].as_str() {
            self.event[Self::KEY] = prompt.into();
            self.replacement = Some(prompt.to_owned());
        }
    }
}

fn can_call(snapshot: &RegistrySnapshot, hook: &Callback) -> bool {
    snapshot.is_active() && !hook.site().is_overdue()
}

/// Calls `hook` and blocks for its output, which is `null` if the hook fails or is skipped.
fn ask(snapshot: &RegistrySnapshot, hook: &Callback, name: &str, input: String) -> Value {
    if !can_call(snapshot, hook) {
        return Value::Null;
    }
    let entry = Entry::at(hook.site(), name);
    let call = hook.start(input, ActionClock::for_blocked_caller());
    let limit = hook.site().plugin().handler_limit();
    output_of(hook, entry, call.optional(None).block(limit))
}

fn output_of(hook: &Callback, entry: Entry<'_, &str>, answer: Answer<Reply>) -> Value {
    let limit = hook.site().plugin().handler_limit();
    let output = hook.json_of(answer, limit);
    entry.end(&match &output {
        Ok(_) => HandlerOutcome::Continued,
        Err(error) if matches!(error.fault, Fault::Stuck(_)) => HandlerOutcome::TimedOut(limit),
        Err(error) => HandlerOutcome::Failed(error.clone()),
    });
    output.unwrap_or_else(|error| {
        // A hook that is stuck has already been reported.
        if !matches!(error.fault, Fault::Stuck(_)) {
            hook.site().warn_skipped(&error.fault);
        }
        Value::Null
    })
}
