//! Hooks that answer: resource discovery and the system prompt.

use rpi_ext_registry::seam::Fault;
use rpi_ext_registry::{Callback, RegistrySnapshot};
use serde_json::{Map, Value, json};

/// What plugins add to the agent's resources. The paths are as the plugins wrote them.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DiscoveredResources {
    /// Skills.
    pub skill_paths: Vec<String>,
    /// Prompt templates.
    pub prompt_paths: Vec<String>,
    /// Themes.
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
        let answer = ask(snapshot, hook, input.clone());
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

/// Passes the system prompt through every `before_agent_start` hook. `None` if none replaced it.
///
/// `event_json` is an object with the `systemPrompt` so far. A hook that fails is skipped with a
/// warning.
pub fn emit_before_agent_start(event_json: &str, snapshot: &RegistrySnapshot) -> Option<String> {
    const KEY: &str = "systemPrompt";
    let mut event = Value::from(serde_json::from_str::<Map<_, _>>(event_json).unwrap_or_default());
    if !event[KEY].is_string() {
        event[KEY] = "".into();
    }
    let mut replaced = None;
    for hook in snapshot.before_agent_start() {
        if let Some(prompt) = ask(snapshot, hook, event.to_string())[KEY].as_str() {
            event[KEY] = prompt.into();
            replaced = Some(prompt.to_owned());
        }
    }
    replaced
}

/// `null` if there is no good answer.
fn ask(snapshot: &RegistrySnapshot, hook: &Callback, input: String) -> Value {
    let site = hook.site();
    if !snapshot.is_active() || site.is_overdue() {
        return Value::Null;
    }
    let answer = hook.call_json(input, site.plugin().handler_limit());
    answer.unwrap_or_else(|error| {
        // A hook that is stuck has been reported as that.
        if !matches!(error.fault, Fault::Stuck(_)) {
            let what = format!("is skipped in its {}: it {}", error.what, error.fault);
            site.plugin().reporter().warn(&what);
        }
        Value::Null
    })
}
