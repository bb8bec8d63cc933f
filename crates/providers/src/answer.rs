//! Mends a provider's final message, which stays in the history and is sent to later models.

use std::collections::HashSet;

use rpi_ai::{AssistantMessage, Content, Context, StopReason, ToolCall, Usage};
use rpi_ext_registry::mend::{is_too_deep, parse_json, tool_name};
use serde_json::{Map, Value};

const MAX_ERROR_CHARS: usize = 16_000;
/// A host adds token counts up, and compacts the history when they are high.
const MAX_TOKENS: i64 = i32::MAX as i64;

/// Mends the answers to one request.
pub(crate) struct Mender {
    /// The host's own tools whose names a plugin's tool could not have. Calls keep these names.
    unusual_names: Vec<String>,
}

impl Mender {
    pub(crate) fn new(request: &Context) -> Self {
        let names = request.tools.iter().map(|tool| &tool.name);
        let unusual = names.filter(|name| tool_name(name) != **name);
        let unusual_names = unusual.cloned().collect();
        Self { unusual_names }
    }

    pub(crate) fn mend(&self, message: &mut AssistantMessage) {
        message.content.retain(|block| !is_blank(block));
        let (mut ids, mut has_lost_a_call) = (HashSet::new(), false);
        for block in &mut message.content {
            if let Content::ToolCall(call) = block
                && let Err(note) = self.mend_call(call, &mut ids)
            {
                (*block, has_lost_a_call) = (Content::text(note), true);
            }
        }
        if has_lost_a_call && ids.is_empty() && message.stop_reason == StopReason::ToolUse {
            message.stop_reason = StopReason::Stop;
        }
        mend_usage(&mut message.usage);
        mend_error(message);
    }

    /// `ids` has those of the earlier calls. The error is the text that replaces the call.
    fn mend_call(&self, call: &mut ToolCall, ids: &mut HashSet<String>) -> Result<(), String> {
        if !self.unusual_names.contains(&call.name) {
            call.name = tool_name(&call.name).into_owned();
        }
        // APIs send arguments as JSON text, which is empty for a tool that takes none.
        call.arguments = match call.arguments.take() {
            Value::Null => Map::new().into(),
            Value::String(text) if text.trim().is_empty() => Map::new().into(),
            Value::String(text) => parse_json(&text).unwrap_or_default(),
            arguments => arguments,
        };
        if !call.arguments.is_object() || is_too_deep(&call.arguments) {
            return Err(format!(
                "[call of `{}` left out: its arguments are not a JSON object of ordinary depth]",
                call.name
            ));
        }
        if call.id.trim().is_empty() || ids.contains(&call.id) {
            call.id = format!("call_{}", uuid::Uuid::new_v4().simple());
        }
        ids.insert(call.id.clone());
        Ok(())
    }
}

/// Whether `block` has neither text nor a signature. APIs refuse such a block.
fn is_blank(block: &Content) -> bool {
    let is_blank = |text: &str| text.trim_start().is_empty();
    let is_unsigned = |signature: &Option<String>| signature.as_deref().is_none_or(is_blank);
    match block {
        Content::Text(text) => is_blank(&text.text) && is_unsigned(&text.text_signature),
        Content::Thinking(thinking) => {
            (thinking.redacted || is_blank(&thinking.thinking))
                && is_unsigned(&thinking.thinking_signature)
        }
        Content::Image(_) | Content::ToolCall(_) => false,
    }
}

fn mend_usage(usage: &mut Usage) {
    let counts = [
        &mut usage.input,
        &mut usage.output,
        &mut usage.cache_read,
        &mut usage.cache_write,
        &mut usage.total_tokens,
    ];
    let optional = usage.cache_write_1h.iter_mut().chain(&mut usage.reasoning);
    for count in counts.into_iter().chain(optional) {
        *count = (*count).clamp(0, MAX_TOKENS);
    }
}

fn mend_error(message: &mut AssistantMessage) {
    message.error_message.take_if(|text| text.trim().is_empty());
    match &mut message.error_message {
        Some(text) => {
            if let Some((end, _)) = text.char_indices().nth(MAX_ERROR_CHARS) {
                text.replace_range(end.., " [the rest of this error is left out]");
            }
        }
        None if message.stop_reason == StopReason::Error => {
            let provider = &message.provider;
            let text = format!("plugin provider {provider} failed without saying why");
            message.error_message = Some(text);
        }
        None => {}
    }
}
