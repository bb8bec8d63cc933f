//! Turns agent events into the JSON that plugins see.

use std::borrow::Cow;

use rpi_agent::{AgentEvent, AgentMessage, AgentToolResult, TextContentOrImage};
use rpi_ai::{AssistantMessageEvent, Model, StopReason, ToolCall};
use rpi_ext_base::credentials::{mask_urls, mask_values};
use rpi_ext_base::json;
use rpi_ext_registry::EventKind;
use rpi_ext_registry::seam::Payload;
use rpi_plugin_sdk::{EventTag, HOST_CONTEXT_KEY};
use serde::Serialize;
use serde_json::{Value, json};

pub(crate) fn kind(event: &AgentEvent) -> Option<EventKind> {
    let tag = match event {
        AgentEvent::AgentStart => EventTag::AgentStart,
        AgentEvent::AgentEnd { .. } => EventTag::AgentEnd,
        AgentEvent::TurnStart => EventTag::TurnStart,
        AgentEvent::TurnEnd { .. } => EventTag::TurnEnd,
        AgentEvent::MessageStart { .. } => EventTag::MessageStart,
        AgentEvent::MessageUpdate { .. } => EventTag::MessageUpdate,
        AgentEvent::MessageEnd { .. } => EventTag::MessageEnd,
        AgentEvent::ToolExecutionStart { .. } => EventTag::ToolExecutionStart,
        AgentEvent::ToolExecutionUpdate { .. } => EventTag::ToolExecutionUpdate,
        AgentEvent::ToolExecutionEnd { .. } => EventTag::ToolExecutionEnd,
        AgentEvent::RetryScheduled { .. } => return None,
    };
    Some(tag.into())
}

pub(crate) fn payload(event: &AgentEvent) -> Payload {
    match event {
        AgentEvent::MessageStart { message, .. } | AgentEvent::MessageEnd { message, .. } => {
            Payload::Json(long_json(&without_credentials(message)))
        }
        AgentEvent::MessageUpdate {
            assistant_message_event,
            ..
        } => Payload::Json(to_json(&Update {
            assistant_message_event: Change::of(assistant_message_event),
        })),
        AgentEvent::ToolExecutionStart {
            tool_call_id,
            tool_name,
            args,
        }
        | AgentEvent::ToolExecutionUpdate {
            tool_call_id,
            tool_name,
            args,
            ..
        } => tool_call(tool_call_id, tool_name, args),
        AgentEvent::ToolExecutionEnd {
            tool_call_id,
            tool_name,
            result,
            is_error,
        } => Payload::ToolResult {
            id: tool_call_id.clone(),
            name: tool_name.clone(),
            result: long_json(&ToolResult::of(result)),
            is_error: *is_error,
        },
        _ => Payload::Empty,
    }
}

pub(crate) fn tool_call(id: &str, name: &str, arguments: &Value) -> Payload {
    Payload::ToolCall {
        id: id.to_owned(),
        name: name.to_owned(),
        params: json::to_text(&without_host_keys(arguments)),
    }
}

/// The content of the `TurnEndPayload` for a turn that ended in `message`.
pub(crate) fn turn_summary(message: &AgentMessage, tool_results: usize, pending: usize) -> Payload {
    let stop_reason = match message {
        AgentMessage::Assistant(answer) => Some(answer.stop_reason),
        _ => None,
    };
    // These are the names that later SDKs use. `rpi-ai` 0.16 writes `tooluse`.
    let (outcome, stop_reason) = match stop_reason {
        Some(StopReason::ToolUse) => ("stop", json!("toolUse")),
        Some(StopReason::Stop | StopReason::Length) => ("stop", json!(stop_reason)),
        Some(StopReason::Aborted) => ("aborted", json!(stop_reason)),
        _ => ("error", json!(stop_reason)),
    };
    Payload::Json(to_json(&json!({
        "outcome": outcome,
        "stopReason": stop_reason,
        "toolResultCount": tool_results,
        "pendingMessages": pending,
    })))
}

pub(crate) fn model_select(model: &Model) -> Payload {
    let mut model = model.clone();
    model.base_url = mask_urls(&model.base_url).into_owned();
    model.headers = model.headers.as_ref().map(mask_values);
    Payload::Json(to_json(&json!({"model": model})))
}

/// The error of a provider that is not ours may quote the URL of its request.
fn without_credentials(message: &AgentMessage) -> Cow<'_, AgentMessage> {
    match message {
        AgentMessage::Assistant(answer) if answer.error_message.is_some() => {
            let mut answer = answer.clone();
            answer.error_message = answer
                .error_message
                .map(|text| mask_urls(&text).into_owned());
            Cow::Owned(AgentMessage::Assistant(answer))
        }
        _ => Cow::Borrowed(message),
    }
}

fn to_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("these types have only string keys")
}

/// Like [`to_json`], and faster if `value` holds long texts, although it copies them first.
fn long_json(value: &impl Serialize) -> String {
    json::to_text(&json!(value))
}

/// Arguments without the `__rpi` keys that a model may have written. The tool does not get those
/// keys, so handlers must not see them either.
fn without_host_keys(arguments: &Value) -> Value {
    let mut arguments = arguments.clone();
    if let Value::Object(fields) = &mut arguments {
        fields.retain(|key, _| !key.starts_with(HOST_CONTEXT_KEY));
    }
    arguments
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Update<'a> {
    assistant_message_event: Change<'a>,
}

/// An [`AssistantMessageEvent`] without the message so far.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Change<'a> {
    r#type: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    content_index: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    delta: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call: Option<&'a ToolCall>,
}

impl<'a> Change<'a> {
    fn of(event: &'a AssistantMessageEvent) -> Self {
        use AssistantMessageEvent::*;
        let mut change = Self {
            r#type: event.type_tag(),
            ..Self::default()
        };
        change.content_index = match event {
            Start { .. } | Done { .. } | Error { .. } => None,
            TextStart { content_index, .. }
            | ThinkingStart { content_index, .. }
            | ToolCallStart { content_index, .. } => Some(*content_index),
            TextDelta {
                content_index,
                delta,
                ..
            }
            | ThinkingDelta {
                content_index,
                delta,
                ..
            }
            | ToolCallDelta {
                content_index,
                delta,
                ..
            } => {
                change.delta = Some(delta);
                Some(*content_index)
            }
            TextEnd {
                content_index,
                content,
                ..
            }
            | ThinkingEnd {
                content_index,
                content,
                ..
            } => {
                change.content = Some(content);
                Some(*content_index)
            }
            ToolCallEnd {
                content_index,
                tool_call,
                ..
            } => {
                change.tool_call = Some(tool_call);
                Some(*content_index)
            }
        };
        change
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    content: Vec<Block<'a>>,
    details: &'a Value,
    terminate: bool,
    added_tool_names: &'a [String],
}

#[derive(Serialize)]
#[serde(
    tag = "type",
    rename_all = "camelCase",
    rename_all_fields = "camelCase"
)]
enum Block<'a> {
    Text { text: &'a str },
    Image { data: &'a str, mime_type: &'a str },
}

impl<'a> ToolResult<'a> {
    fn of(result: &'a AgentToolResult) -> Self {
        let block = |block: &'a TextContentOrImage| match block {
            TextContentOrImage::Text(text) => Block::Text { text: &text.text },
            TextContentOrImage::Image(image) => Block::Image {
                data: &image.data,
                mime_type: &image.mime_type,
            },
        };
        Self {
            content: result.content.iter().map(block).collect(),
            details: &result.details,
            terminate: result.terminate,
            added_tool_names: &result.added_tool_names,
        }
    }
}
