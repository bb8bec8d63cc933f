//! Turns a session's messages into those that a model is sent.

use rpi_agent::AgentMessage;
use rpi_ai::{Content, Message, StopReason, ToolCall, ToolResultMessage, UserContent, UserMessage};

/// The conversation in a form that model APIs accept.
///
/// They refuse a tool call without a result, which a kill or a cancellation can leave behind, and a
/// result without a call. Answers that failed are left out, and a plugin's message becomes the user's.
pub(in crate::session) fn for_model(messages: Vec<AgentMessage>) -> Vec<Message> {
    let mut converted = Vec::with_capacity(messages.len());
    let mut unanswered: Vec<ToolCall> = Vec::new();
    for message in messages {
        let message = match message {
            AgentMessage::ToolResult(result) => {
                if let Some(place) = unanswered
                    .iter()
                    .position(|call| call.id == result.tool_call_id)
                {
                    unanswered.remove(place);
                    converted.push(Message::ToolResult(result));
                }
                continue;
            }
            AgentMessage::Assistant(answer) => {
                let has_failed =
                    matches!(answer.stop_reason, StopReason::Error | StopReason::Aborted);
                if has_failed || answer.content.is_empty() {
                    continue;
                }
                Message::Assistant(answer)
            }
            AgentMessage::User(prompt) => Message::User(prompt),
            AgentMessage::Custom(custom)
                if custom.role == "custom" && !is_blank(&custom.content) =>
            {
                Message::User(UserMessage::new(
                    UserContent::Blocks(custom.content),
                    custom.timestamp,
                ))
            }
            AgentMessage::Custom(_) => continue,
        };
        converted.extend(unanswered.drain(..).map(interrupted));
        if let Message::Assistant(answer) = &message {
            unanswered.extend(answer.content.iter().filter_map(|block| match block {
                Content::ToolCall(call) => Some(call.clone()),
                _ => None,
            }));
        }
        converted.push(message);
    }
    converted.extend(unanswered.into_iter().map(interrupted));
    converted
}

/// Whether there is nothing in `blocks` but white space.
pub(in crate::session) fn is_blank(blocks: &[Content]) -> bool {
    blocks
        .iter()
        .all(|block| matches!(block, Content::Text(text) if text.text.trim().is_empty()))
}

fn interrupted(call: ToolCall) -> Message {
    Message::ToolResult(Box::new(ToolResultMessage {
        role: Default::default(),
        tool_call_id: call.id,
        tool_name: call.name,
        content: vec![Content::text(
            "This call was interrupted, and its result is unknown.",
        )],
        details: None,
        usage: None,
        added_tool_names: Vec::new(),
        is_error: true,
        timestamp: 0,
    }))
}
