//! The entry point of every runtime action: it finds the caller and parses the arguments.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rpi_ext_base::HandleTable;
use serde_json::{Value, json};

use crate::owner::Owner;
use crate::scope::{self, ToolCall};
use crate::{Action, ActionResult, STALE, route};

pub(crate) static CALLERS: HandleTable<Caller> = HandleTable::new();

/// The plugin that a handle belongs to, and the tool call if it is the handle of one.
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

/// One action that a bridge has served.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct ServedAction<'a> {
    /// The name of the plugin that called it.
    pub plugin: &'a str,
    /// Which action it was.
    pub action: Action,
    /// The arguments that the plugin passed.
    pub args: &'a Value,
    /// What the plugin got back.
    pub reply: &'a ActionReply,
    /// How long the plugin waited.
    pub time: Duration,
}

/// Is told of each action, on the calling plugin's thread. It must not block.
pub type ActionObserver = Arc<dyn Fn(ServedAction<'_>) + Send + Sync>;

/// Runs the action `id` for the plugin or tool call behind `handle`, and blocks until it is done.
///
/// Any handle is safe to pass, from any thread. Empty or invalid JSON counts as `{}`.
pub fn invoke(handle: usize, id: u32, args: &[u8]) -> ActionReply {
    invoke_checked(None, handle, id, args, &|_, _| Ok(()))
}

/// Like [`invoke`], for a plugin that is not trusted to name its own handle.
///
/// `plugin` is its true [`handle`](crate::PluginActions::handle), and the handles of other plugins
/// count as expired. An error from `permit` refuses the action with that text.
pub fn invoke_as(
    plugin: usize,
    handle: usize,
    id: u32,
    args: &[u8],
    permit: &dyn Fn(Action, &Value) -> Result<(), String>,
) -> ActionReply {
    invoke_checked(Some(plugin), handle, id, args, permit)
}

fn invoke_checked(
    plugin: Option<usize>,
    handle: usize,
    id: u32,
    args: &[u8],
    permit: &dyn Fn(Action, &Value) -> Result<(), String>,
) -> ActionReply {
    let Some(action) = Action::from_id(id) else {
        // Plugins match this text to learn what a host lacks.
        return ActionReply::error(2, &format!("unknown runtime action id {id}"));
    };
    if handle == 0 {
        return ActionReply::NO_HANDLE;
    }
    let entered = scope::entered();
    let is_own = |caller: &Caller| {
        let is_same = |own: Caller| Arc::ptr_eq(&own.owner, &caller.owner);
        plugin.is_none_or(|plugin| CALLERS.get(plugin).is_some_and(is_same))
    };
    let Some(caller) = CALLERS.get(entered.unwrap_or(handle)).filter(is_own) else {
        return ActionReply::failure("expired runtime handle");
    };
    if !caller.owner.bridge.is_active() {
        return ActionReply::failure(STALE);
    }
    let mut args = match parse(args) {
        Ok(args) => args,
        Err(why) => return ActionReply::failure(why),
    };
    let key = args
        .as_object_mut()
        .and_then(|args| args.shift_remove("__rpiRuntimeKey"));
    let key = key.as_ref().and_then(Value::as_str);
    let speaks_for_call = entered.is_some()
        || caller
            .call
            .as_ref()
            .is_some_and(|call| key == Some(&call.key));

    let serve = |args| match permit(action, &args) {
        Ok(()) => {
            caller.owner.note_names(action, &args);
            route::serve(&caller, speaks_for_call, action, args)
        }
        Err(refusal) => ActionReply::failure(&refusal),
    };
    let Some(observer) = caller.owner.bridge.session.observer.get() else {
        return serve(args);
    };
    let started = Instant::now();
    let reply = serve(args.clone());
    observer(ServedAction {
        plugin: &caller.owner.name,
        action,
        args: &args,
        reply: &reply,
        time: started.elapsed(),
    });
    reply
}

fn parse(args: &[u8]) -> Result<Value, &'static str> {
    let args = str::from_utf8(args).map_err(|_| "runtime action arguments are not valid UTF-8")?;
    match serde_json::from_str(args) {
        Ok(args) => Ok(args),
        // This is valid JSON, so reading it as `{}` would lose it in silence.
        Err(error) if error.to_string().starts_with("recursion limit") => {
            Err("runtime action arguments are nested more than 127 deep")
        }
        Err(_) => Ok(json!({})),
    }
}
