//! Turns what a plugin returned into the stream's terminal event.
//!
//! `rpi` retries errors whose text suggests a passing fault ("timeout", "503" and the like), so
//! the texts here avoid those words. They also leave out ids and names that a model chose, which
//! could contain them.

use std::collections::HashMap;

use rpi_ai::{
    Api, AssistantMessage, AssistantMessageEvent, Content, DoneReason, ErrorReason, StopReason,
    ToolCall,
};
use rpi_ext_registry::CallError;
use rpi_ext_registry::normalise::parse_json;
use rpi_ext_registry::seam::Reply;
use tokio::sync::oneshot::{self, error::RecvError};

/// A final message longer than this is refused. No model writes that much, and no model could be
/// sent a history that has it.
const MAX_MESSAGE_BYTES: usize = 16 << 20;

/// Makes the messages of one request, each labelled with the request's API, provider and model.
pub(crate) struct MessageFactory {
    pub(crate) api: Api,
    pub(crate) provider: String,
    pub(crate) model: String,
}

pub(crate) type Running = oneshot::Receiver<Result<Reply, CallError>>;
type Returned = Result<Result<Reply, CallError>, RecvError>;

impl MessageFactory {
    pub(crate) fn empty(&self) -> AssistantMessage {
        AssistantMessage::empty(self.api.clone(), &self.provider, &self.model, 0)
    }

    pub(crate) fn failure(&self, text: impl Into<String>) -> AssistantMessage {
        AssistantMessage {
            stop_reason: StopReason::Error,
            error_message: Some(text.into()),
            ..self.empty()
        }
    }

    /// The message for a cancelled request. The stream adds the content that it has carried so far.
    pub(crate) fn cancelled(&self) -> AssistantMessage {
        AssistantMessage {
            stop_reason: StopReason::Aborted,
            ..self.failure("plugin provider request was cancelled")
        }
    }

    /// The message that the plugin returned, or an error that says why there is none. `verb` is
    /// part of the error for a nonzero status.
    pub(crate) fn message(&self, returned: Returned, verb: &str) -> AssistantMessage {
        let id = &self.provider;
        let parsed = match returned {
            Ok(Ok(Reply { status: 0, output })) if output.len() > MAX_MESSAGE_BYTES => {
                Err(format!(
                    "plugin provider {id} returned a message past the limit of {} MiB",
                    MAX_MESSAGE_BYTES >> 20
                ))
            }
            Ok(Ok(Reply { status: 0, output })) => {
                parse_json::<AssistantMessage>(&output).map_err(|error| {
                    format!("plugin provider {id} returned unparseable response: {error}")
                })
            }
            Ok(Ok(Reply { status, .. })) => {
                Err(format!("plugin provider {id} {verb} error code {status}"))
            }
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err(format!("plugin provider {id} panicked during request")),
        };
        let mut message = parsed.unwrap_or_else(|text| self.failure(text));
        if message.provider.is_empty() {
            message.provider.clone_from(id);
        }
        if message.model.is_empty() {
            message.model.clone_from(&self.model);
        }
        message
    }

    /// Checks that `message` has the calls that were streamed as already run. If one were lost or
    /// changed, the agent would run a tool that the provider has run.
    pub(crate) fn with_recordings(
        &self,
        mut message: AssistantMessage,
        recorded: &[ToolCall],
    ) -> AssistantMessage {
        match restore_recordings(&mut message, recorded) {
            Err(reason)
                if !matches!(message.stop_reason, StopReason::Error | StopReason::Aborted) =>
            {
                let text =
                    format!("plugin provider final message drops a recorded tool call: {reason}");
                AssistantMessage {
                    usage: message.usage,
                    ..self.failure(text)
                }
            }
            _ => message,
        }
    }
}

fn restore_recordings(
    message: &mut AssistantMessage,
    recorded: &[ToolCall],
) -> Result<(), &'static str> {
    let mut finals: HashMap<String, Vec<&mut ToolCall>> = HashMap::new();
    for block in &mut message.content {
        if let Content::ToolCall(call) = block {
            finals.entry(call.id.clone()).or_default().push(call);
        }
    }
    let last_with_id: HashMap<_, _> = recorded.iter().map(|call| (&call.id, call)).collect();
    for streamed in recorded {
        if streamed.id.is_empty() {
            return Err("a recorded call has no id");
        }
        if last_with_id[&streamed.id] != streamed {
            return Err("two recorded calls share an id");
        }
        let call = match finals.get_mut(&streamed.id).map(Vec::as_mut_slice) {
            Some([call]) => call,
            Some(_) => return Err("the call is repeated"),
            None => return Err("the call is missing"),
        };
        if call.name != streamed.name || call.arguments != streamed.arguments {
            return Err("its name or arguments changed");
        }
        if call.recorded.is_some() && call.recorded != streamed.recorded {
            return Err("its recording differs");
        }
        call.recorded.clone_from(&streamed.recorded);
    }
    Ok(())
}

pub(crate) fn terminal(message: AssistantMessage) -> AssistantMessageEvent {
    let failed = |reason, error| AssistantMessageEvent::Error { reason, error };
    let reason = match message.stop_reason {
        StopReason::Error => return failed(ErrorReason::Error, message),
        StopReason::Aborted => return failed(ErrorReason::Aborted, message),
        StopReason::Stop | StopReason::Pending => DoneReason::Stop,
        StopReason::Length => DoneReason::Length,
        StopReason::ToolUse => DoneReason::ToolUse,
        StopReason::Deferred => DoneReason::Deferred,
    };
    AssistantMessageEvent::Done { reason, message }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn factory() -> MessageFactory {
        MessageFactory {
            api: Api::Other("a".into()),
            provider: "p".into(),
            model: "m".into(),
        }
    }

    fn call(id: &str, count: u8) -> ToolCall {
        let call = json!({"type": "toolCall", "id": id, "name": "t", "arguments": {"n": count}});
        serde_json::from_value(call).unwrap()
    }

    #[test]
    fn a_reply_that_is_no_message_becomes_an_error_of_the_same_model() {
        let unlabelled = json!(AssistantMessage::empty(Api::Other("a".into()), "", "", 0));
        for (status, output, error) in [
            (0, unlabelled.to_string(), None),
            (7, unlabelled.to_string(), Some("p returned error code 7")),
            (0, "{}".into(), Some("unparseable")),
            (
                0,
                " ".repeat(MAX_MESSAGE_BYTES + 1),
                Some("limit of 16 MiB"),
            ),
        ] {
            let message = factory().message(Ok(Ok(Reply { status, output })), "returned");
            assert_eq!((&*message.provider, &*message.model), ("p", "m"));
            assert_eq!(message.stop_reason == StopReason::Error, error.is_some());
            let text = message.error_message.unwrap_or_default();
            assert!(error.is_none_or(|error| text.contains(error)), "{text}");
        }
    }

    #[test]
    fn the_final_message_must_hold_each_call_that_has_run() {
        let a = || call("a", 1);
        for (streamed, last, expected) in [
            (vec![a()], vec![call("b", 1), a()], Ok(())),
            (vec![a(), a()], vec![a()], Ok(())),
            (vec![a()], vec![], Err("the call is missing")),
            (vec![a()], vec![a(), a()], Err("the call is repeated")),
            (
                vec![a()],
                vec![call("a", 2)],
                Err("its name or arguments changed"),
            ),
            (
                vec![a(), call("a", 2)],
                vec![a()],
                Err("two recorded calls share an id"),
            ),
            (
                vec![call("", 1)],
                vec![call("", 1)],
                Err("a recorded call has no id"),
            ),
        ] {
            let mut message = factory().empty();
            message.content = last.into_iter().map(Content::ToolCall).collect();
            assert_eq!(restore_recordings(&mut message, &streamed), expected);
        }
    }
}
