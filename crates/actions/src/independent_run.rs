//! Serves the `IndependentRun` action of later SDKs through a host that has only `ChildAgent`.
//!
//! Such a host, as `rpi` 0.16 is, puts a few words of its own before the plugin's prompt, and keeps
//! its own limits.

use serde_json::Value;

/// A child agent has no unlimited form, so it gets the most turns that it may have.
const MAX_CHILD_TURNS: u64 = 32;

/// The arguments of an `IndependentRun` action as those of a `ChildAgent` action.
pub(crate) fn as_child_request(mut args: Value) -> Value {
    rename(&mut args, "runId", "childId");
    rename(&mut args, "input", "task");
    if let Some(turns) = args.get_mut("maxTurns").filter(|turns| **turns == 0) {
        *turns = MAX_CHILD_TURNS.into();
    }
    args
}

/// The reply to a `ChildAgent` action as the reply to an `IndependentRun` action.
pub(crate) fn from_child_reply(mut reply: Value) -> Value {
    rename(&mut reply, "childId", "runId");
    reply
}

fn rename(object: &mut Value, old: &str, new: &str) {
    if let Some(value) = object
        .as_object_mut()
        .and_then(|object| object.shift_remove(old))
    {
        object[new] = value;
    }
}
