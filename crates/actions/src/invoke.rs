use std::sync::Arc;

use rpi_plugin_sdk::RuntimeActionId;
use serde_json::{Value, json};

use crate::owner::Owner;
use crate::scope::{self, ToolCall};
use crate::{ActionResult, HandleTable, forward};

pub(crate) static CALLERS: HandleTable<Caller> = HandleTable::new();

pub(crate) const STALE: &str = "runtime_action on a stale ActionBridge (session reloaded/swapped)";

/// Who stands behind a handle.
#[derive(Debug, Clone)]
pub(crate) struct Caller {
    pub(crate) owner: Arc<Owner>,
    pub(crate) call: Option<Arc<ToolCall>>,
}

/// What `runtime_action` gives back to the plugin.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ActionReply {
    /// 0 success, 1 failure, 2 unknown action, -1 no handle, -2 the host never answered.
    pub status: i32,
    /// The result, or `{"error": text}`. `None` leaves the plugin's `out` alone.
    pub output: Option<String>,
}

impl ActionReply {
    /// The caller has no handle.
    pub const NO_HANDLE: Self = Self::silent(-1);
    /// The host panicked or went away before it answered.
    pub const UNANSWERED: Self = Self::silent(-2);

    /// The action failed for the reason `text`.
    pub fn failure(text: &str) -> Self {
        Self::error(1, text)
    }

    const fn silent(status: i32) -> Self {
        Self {
            status,
            output: None,
        }
    }

    fn error(status: i32, text: &str) -> Self {
        Self {
            status,
            output: Some(json!({"error": text}).to_string()),
        }
    }
}

impl From<ActionResult> for ActionReply {
    fn from(result: ActionResult) -> Self {
        match result {
            Ok(value) => Self {
                status: 0,
                output: Some(value.to_string()),
            },
            Err(text) => Self::failure(&text),
        }
    }
}

/// Runs the action `id` for the plugin or tool call behind `handle`, and blocks until it is done.
///
/// Any handle is safe to pass, from any thread. Empty or invalid JSON counts as `{}`.
pub fn invoke(handle: usize, id: u32, args: &[u8]) -> ActionReply {
    let action = match RuntimeActionId::try_from(id) {
        Ok(action) => action,
        Err(unknown) => return ActionReply::error(2, &unknown.to_string()),
    };
    if handle == 0 {
        return ActionReply::NO_HANDLE;
    }
    let entered = scope::entered();
    let Some(caller) = CALLERS.get(entered.unwrap_or(handle)) else {
        return ActionReply::failure("expired runtime handle");
    };
    let (owner, bridge) = (&caller.owner, &caller.owner.bridge);
    if !bridge.is_active() {
        return ActionReply::failure(STALE);
    }
    let Ok(args) = str::from_utf8(args) else {
        return ActionReply::failure("runtime action arguments are not valid UTF-8");
    };
    let mut args = match serde_json::from_str(args) {
        Ok(args) => args,
        // It is good JSON, so reading it as `{}` would lose it in silence.
        Err(error) if error.to_string().starts_with("recursion limit") => {
            return ActionReply::failure("runtime action arguments are nested more than 127 deep");
        }
        Err(_) => json!({}),
    };
    let key = args
        .as_object_mut()
        .and_then(|args| args.shift_remove("__rpiRuntimeKey"));

    match action {
        RuntimeActionId::UiDialog => bridge.dialogs.handle_as(Some(owner.id), args).into(),
        RuntimeActionId::SetStatus => bridge.statuses.handle(&args).into(),
        RuntimeActionId::SetEditorText => bridge.editor.handle(&args).into(),
        RuntimeActionId::StdioLifecycle => bridge.stdio.handle(owner.id, &args).into(),
        RuntimeActionId::UiComponent => owner.component(args).into(),
        _ => {
            let key = key.as_ref().and_then(Value::as_str);
            let has_key = caller.call.as_ref().is_some_and(|c| key == Some(&c.key));
            forward::run(caller, entered.is_some() || has_key, action, args)
        }
    }
}
