//! Writes the JSON that a provider plugin is called with.

use std::time::Duration;

use rpi_ai::{Context, Message, Model, SimpleStreamOptions, Tool};
use rpi_ext_base::credentials::Credentials;
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

#[derive(Serialize)]
struct Request<'a> {
    model: &'a Model,
    context: Conversation<'a>,
    options: Value,
    capabilities: Value,
}

/// This is written like a [`Context`], except that it uses [`Messages`].
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Conversation<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    system_prompt: Option<&'a str>,
    messages: Messages<'a>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tools: &'a [Tool],
}

/// Writes messages with one `role` each. A [`Message`] writes that key twice, which a plugin's
/// derived `Deserialize` would refuse.
pub(crate) struct Messages<'a>(pub(crate) &'a [Message]);

impl Serialize for Messages<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(Serialize)]
        #[serde(untagged)]
        enum Untagged<U, A, T> {
            User(U),
            Assistant(A),
            ToolResult(T),
        }
        serializer.collect_seq(self.0.iter().map(|message| match message {
            Message::User(message) => Untagged::User(message),
            Message::Assistant(message) => Untagged::Assistant(message),
            Message::ToolResult(message) => Untagged::ToolResult(message),
        }))
    }
}

/// The JSON text of a request.
pub fn request(model: &Model, context: &Context, options: &SimpleStreamOptions) -> String {
    let Context {
        system_prompt,
        messages,
        tools,
    } = context;
    crate::to_json(&Request {
        model,
        context: Conversation {
            system_prompt: system_prompt.as_deref(),
            messages: Messages(messages),
            tools,
        },
        // The SDK matches the two enums by the names of their variants.
        options: json!({
            "apiKey": options.api_key,
            "timeoutMs": millis(options.timeout),
            "streamIdleTimeoutMs": millis(options.stream_idle_timeout),
            "maxRetries": options.max_retries,
            "maxRetryDelayMs": millis(options.max_retry_delay),
            "headers": options.headers,
            "metadata": options.metadata,
            "cacheRetention": format!("{:?}", options.cache_retention),
            "sessionId": options.session_id,
            "reasoning": options.reasoning.map(|level| format!("{level:?}")),
            "maxTokens": options.max_tokens,
            "temperature": options.temperature,
            "thinkingBudgets": options.thinking_budgets,
        }),
        capabilities: json!({"recordedToolCalls": 1}),
    })
}

/// What a request carries that no error of it may quote.
pub fn credentials_of(model: &Model, options: &SimpleStreamOptions) -> Credentials {
    Credentials::of(
        options.api_key.as_deref(),
        model.headers.iter().chain(&options.headers),
    )
}

pub(crate) fn millis(time: Option<Duration>) -> Option<u64> {
    time.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX))
}
