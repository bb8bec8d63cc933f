//! Guards, which approve or block tool calls. They run on the host's threads.

use std::collections::HashMap;
use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use rpi_plugin_sdk::{EVENT_HANDLER_ABORT, EVENT_HANDLER_CONTINUE, StablePluginEvent, StbString};
use serde_json::{Value, json};

use super::context::Caller;
use super::{Context, Event, Plugin, Result, ToolResult, lock};

/// A call that the model wants to make, of any plugin's tool or a built-in one.
#[derive(Debug, Clone)]
pub struct ToolCall {
    /// The tool's name.
    pub name: String,
    /// The arguments that the model gave the tool.
    pub arguments: Value,
}

/// What a guard decides. `true` and `false` convert to it, so a guard may return `Result<bool>`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    /// The call may run.
    Allow,
    /// The call does not run. The model is told this reason, except by the host that `rpi` 0.16 was
    /// published with, which cannot carry one.
    Block(String),
}

impl From<bool> for Verdict {
    fn from(is_allowed: bool) -> Self {
        match is_allowed {
            true => Self::Allow,
            false => Self::Block(String::new()),
        }
    }
}

/// Takes the id of a blocked call, and the reason.
type Explain = Box<dyn Fn(String, String) + Send + Sync>;

impl Plugin {
    /// Asks `judge` before each tool call. An error or a panic blocks the call too.
    pub fn guard<V: Into<Verdict>>(
        &mut self,
        judge: impl Fn(&ToolCall, &Context) -> Result<V> + Send + Sync + 'static,
    ) {
        let explain = self.way_to_explain();
        let handler = move |data: &Value, mut cx: Context| {
            let field = |key: &str| data[key].as_str().unwrap_or_default().to_owned();
            let tool_call_id = field("toolCallId");
            cx.caller = Caller::Guard { tool_call_id };
            let call = ToolCall {
                name: field("toolName"),
                arguments: data["params"].clone(),
            };
            let Verdict::Block(reason) = judge(&call, &cx)?.into() else {
                return Ok(EVENT_HANDLER_CONTINUE);
            };
            if !reason.is_empty() {
                explain(field("toolCallId"), reason);
            }
            Ok(EVENT_HANDLER_ABORT)
        };
        self.subscribe(Event::ToolCall, Box::new(handler));
    }

    /// A handler returns only a code. Some hosts take its reason as an event, and some pass the text
    /// of a blocked call through the transforms.
    fn way_to_explain(&mut self) -> Explain {
        let (dispatch, handle) = (self.api.dispatch_event, self.load.host.handle);
        let send = move |reason: String| {
            // The host only borrows the text.
            let json = json!({ "reason": reason }).to_string();
            let (ptr, len) = (json.as_ptr().cast_mut().cast(), json.len());
            let event = StablePluginEvent::data(Event::ToolCall, StbString { ptr, len });
            dispatch.map_or(0, |dispatch| dispatch(event, handle as *mut c_void))
        };
        // A host that takes reasons refuses one outside a handler. The others ignore it.
        if send(String::new()) != 0 {
            return Box::new(move |_, reason| _ = send(reason));
        } else if !self.can_transform_results() {
            return Box::new(|_, _| {});
        }
        let reasons = Arc::new(Mutex::new(HashMap::<String, String>::new()));
        let waiting = Arc::clone(&reasons);
        self.transform_result(move |result, _| {
            if let Some(reason) = lock(&waiting).remove(&result.tool_call_id) {
                let text = format!("{}: {reason}", result.text());
                result.content = ToolResult::from_text(&text).content;
            }
            Ok(())
        });
        Box::new(move |id, reason| _ = lock(&reasons).insert(id, reason))
    }
}
