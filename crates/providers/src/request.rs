//! The JSON that a provider plugin is called with.

use std::time::Duration;

use rpi_ai::{Context, Model, SimpleStreamOptions};
use serde::Serialize;
use serde_json::{Value, json};

#[derive(Serialize)]
struct Request<'a> {
    model: &'a Model,
    context: &'a Context,
    options: Value,
    capabilities: Value,
}

/// The text of a request.
pub fn request(model: &Model, context: &Context, options: &SimpleStreamOptions) -> String {
    crate::to_json(&Request {
        model,
        context,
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

pub(crate) fn millis(time: Option<Duration>) -> Option<u64> {
    time.map(|time| time.as_millis().try_into().unwrap_or(u64::MAX))
}
