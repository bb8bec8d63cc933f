//! Normalises a provider's final message, which stays in the history and is sent to later models.

use std::collections::HashSet;

use rpi_ai::{AssistantMessage, Content, Context, Message, StopReason, ToolCall, Usage};
use rpi_ext_registry::normalise::{is_too_deep, parse_json, tool_name};
use serde_json::{Map, Value};

const MAX_ERROR_CHARS: usize = 16_000;
/// A host adds token counts up, and compacts the history when they are high.
const MAX_TOKENS: i64 = i32::MAX as i64;

/// Normalises the answers to one request.
pub(crate) struct Normaliser {
    /// The host's own tools whose names a plugin's tool could not have. Calls keep these names.
    unusual_names: Vec<String>,
    /// The ids of the calls in the request. APIs want each id once in a whole conversation.
    used_ids: HashSet<String>,
}

impl Normaliser {
    pub(crate) fn new(request: &Context) -> Self {
        let names = request.tools.iter().map(|tool| &tool.name);
        let unusual = names.filter(|name| tool_name(name) != **name);
        let unusual_names = unusual.cloned().collect();
        let blocks = request.messages.iter().flat_map(|message| match message {
            Message::Assistant(answer) => &answer.content[..],
            _ => &[],
        });
        let ids = blocks.filter_map(|block| match block {
            Content::ToolCall(call) => Some(call.id.clone()),
            _ => None,
        });
        Self {
            unusual_names,
            used_ids: ids.collect(),
        }
    }

    pub(crate) fn normalise(&self, message: &mut AssistantMessage) {
        message.content.retain(|block| !is_blank(block));
        let (mut ids, mut has_lost_a_call) = (HashSet::new(), false);
        for block in &mut message.content {
            if let Content::ToolCall(call) = block
                && let Err(note) = self.normalise_call(call, &mut ids)
            {
                (*block, has_lost_a_call) = (Content::text(note), true);
            }
        }
        if has_lost_a_call && ids.is_empty() && message.stop_reason == StopReason::ToolUse {
            message.stop_reason = StopReason::Stop;
        }
        normalise_usage(&mut message.usage);
        normalise_error(message);
    }

    /// `ids` has those of the earlier calls. The error is the text that replaces the call.
    fn normalise_call(&self, call: &mut ToolCall, ids: &mut HashSet<String>) -> Result<(), String> {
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
        if call.id.trim().is_empty() || ids.contains(&call.id) || self.used_ids.contains(&call.id) {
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

fn normalise_usage(usage: &mut Usage) {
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

fn normalise_error(message: &mut AssistantMessage) {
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

#[cfg(test)]
mod tests {
    use rpi_ai::Api;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_call_does_not_keep_the_id_of_one_in_the_request() {
        let call = |id| Content::tool_call(id, "t", json!({}));
        let mut answer = AssistantMessage::empty(Api::Faux, "p", "m", 0);
        answer.content = vec![call("call_0")];
        let normaliser = Normaliser::new(&Context::new(vec![answer.clone().into()]));
        answer.content.push(call("call_1"));
        normaliser.normalise(&mut answer);
        assert_ne!(answer.content[0], call("call_0"));
        assert_eq!(answer.content[1], call("call_1"));
    }

    fn call(id: &str, arguments: Value) -> Value {
        json!({"type": "toolCall", "id": id, "name": "t", "arguments": arguments})
    }

    /// What the history gets of a message with `content` that asks for tools.
    fn kept(content: Value, change: impl FnOnce(&mut AssistantMessage)) -> Value {
        let mut message = AssistantMessage::empty(Api::Other("a".into()), "p", "m", 0);
        message.content = serde_json::from_value(content).unwrap();
        message.stop_reason = StopReason::ToolUse;
        change(&mut message);
        Normaliser::new(&Context::default()).normalise(&mut message);
        json!(message)
    }

    #[test]
    fn arguments_become_an_object_or_the_call_becomes_a_note() {
        for (arguments, expected) in [
            (json!({"a": 1}), Some(json!({"a": 1}))),
            (json!(r#"{"a":1}"#), Some(json!({"a": 1}))),
            (Value::Null, Some(json!({}))),
            (json!(" "), Some(json!({}))),
            (json!(r#"{"a":"#), None),
            (json!([1]), None),
        ] {
            let message = kept(json!([call("1", arguments)]), |_| {});
            assert_eq!(message["content"][0].get("arguments"), expected.as_ref());
            assert_eq!(message["content"][0]["type"] == "text", expected.is_none());
            let waits_for_tools = message["stopReason"] == json!(StopReason::ToolUse);
            assert_eq!(waits_for_tools, expected.is_some());
        }
    }

    #[test]
    fn each_call_gets_an_id_of_its_own() {
        let message = kept(json!(["a", "a", " "].map(|id| call(id, json!({})))), |_| {});
        let ids = [0, 1, 2].map(|index| message["content"][index]["id"].as_str().unwrap());
        assert!(ids[0] == "a" && ids[1] != ids[2], "{ids:?}");
        assert!(ids[1..].iter().all(|id| id.starts_with("call_")), "{ids:?}");
    }

    #[test]
    fn a_blank_block_stays_only_for_its_signature() {
        for (block, stays) in [
            (json!({"type": "text", "text": "a"}), true),
            (json!({"type": "text", "text": " \n"}), false),
            (
                json!({"type": "text", "text": "", "textSignature": "s"}),
                true,
            ),
            (json!({"type": "thinking", "thinking": ""}), false),
            (
                json!({"type": "thinking", "thinking": "a", "redacted": true}),
                false,
            ),
            (
                json!({"type": "thinking", "thinking": "", "thinkingSignature": "s"}),
                true,
            ),
        ] {
            let message = kept(json!([block]), |_| {});
            assert_eq!(message["content"] != json!([]), stays, "{block}");
        }
    }

    #[test]
    fn counts_and_errors_are_kept_within_bounds() {
        let message = kept(json!([]), |it| {
            it.usage.input = -1;
            it.usage.output = i64::MAX;
            it.stop_reason = StopReason::Error;
            it.error_message = Some(" ".into());
        });
        assert_eq!(message["usage"]["input"], 0);
        assert_eq!(message["usage"]["output"], MAX_TOKENS);
        assert_eq!(
            message["errorMessage"],
            "plugin provider p failed without saying why"
        );

        let long = "é".repeat(MAX_ERROR_CHARS);
        let message = kept(json!([]), |it| it.error_message = Some(format!("{long}é")));
        assert_eq!(
            message["errorMessage"],
            long + " [the rest of this error is left out]"
        );
    }
}
