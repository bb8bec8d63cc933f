//! A streaming provider, `sample/parrot`, with a script where a model would be.
//!
//! Each line `call TOOL JSON` of the prompt is a tool call, one to a turn. Then it says what the
//! tools answered, or repeats the prompt if there were none.

use std::ffi::c_void;

use rpi_plugin_sdk::callbacks::{Output, free_string};
use rpi_plugin_sdk::{
    ProviderStreamCompletionFn, ProviderStreamControl, ProviderStreamEmitFn, StbString,
    StbStringRef, export_plugin, guard_or,
};
use serde_json::{Value, json};

const WORD_MS: u32 = 10;

export_plugin!(|api| {
    let (Some(declare), Some(register)) = (api.declare, api.register_streaming_provider) else {
        return 1;
    };
    let model = json!({
        "id": "parrot", "name": "Parrot", "api": "sample", "provider": "sample",
        "baseUrl": "", "reasoning": false, "input": ["text"],
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
        "contextWindow": 1_000_000, "maxTokens": 4096,
    });
    let manifest =
        json!({"providers": [{"id": "sample", "models": [model], "requiresAuth": false}]});
    let [id, base_url, style] = ["sample", "", "sample"].map(StbStringRef::from_str);
    match declare(StbStringRef::from_str(&manifest.to_string())) {
        0 => register(
            id,
            base_url,
            style,
            stream,
            free_string,
            std::ptr::null_mut(),
        ),
        refused => refused,
    }
});

extern "C" fn stream(
    request: StbStringRef,
    emit: Option<ProviderStreamEmitFn>,
    emit_data: *mut c_void,
    control: *const ProviderStreamControl,
    _: Option<ProviderStreamCompletionFn>,
    _: *mut c_void,
    out: *mut StbString,
    _: *mut c_void,
) -> i32 {
    guard_or(1, || {
        // SAFETY: the host lends all three for this call.
        let (request, control, mut out) =
            unsafe { (request.as_str(), control.as_ref(), Output::from_raw(out)) };
        // Tells whether the host still wants more.
        let send = |chunk: Value| {
            emit.is_none_or(|emit| emit(StbString::from_string(chunk.to_string()), emit_data) == 0)
                && control.is_none_or(|c| (c.wait_cancelled_ms)(c.user_data, WORD_MS) == 0)
        };
        out.write(answer(&serde_json::from_str(request).unwrap_or_default(), send).to_string());
        0
    })
}

/// Streams the reply, and gives the whole message.
fn answer(request: &Value, send: impl Fn(Value) -> bool) -> Value {
    let messages = request["context"]["messages"]
        .as_array()
        .map_or(&[][..], Vec::as_slice);
    let start = messages
        .iter()
        .rposition(|message| message["role"] == "user")
        .unwrap_or(0);
    let prompt = messages.get(start).map(text_of).unwrap_or_default();
    let results = messages[start..]
        .iter()
        .filter(|message| message["role"] == "toolResult");
    let results: Vec<_> = results.map(text_of).collect();

    let mut calls = prompt
        .lines()
        .filter_map(|line| line.trim().strip_prefix("call "));
    if let Some(call) = calls.nth(results.len()) {
        let (name, arguments) = call.split_once(' ').unwrap_or((call, "{}"));
        let arguments: Value = serde_json::from_str(arguments).unwrap_or(json!({}));
        let id = format!("call-{}", messages.len());
        for stage in ["toolcall_start", "toolcall_end"] {
            send(
                json!({"type": stage, "contentIndex": 0, "id": id, "name": name, "arguments": arguments}),
            );
        }
        return message(
            json!({"type": "toolCall", "id": id, "name": name, "arguments": arguments}),
            "tooluse",
        );
    }

    let mut text = match results.is_empty() {
        true => format!("You said: {prompt}"),
        false => format!("The tools said: {}", results.join("; ")),
    };
    if let Some(temperature) = request["options"]["temperature"].as_f64() {
        text += &format!(" (at temperature {temperature})");
    }
    let delta = |word| send(json!({"type": "text_delta", "contentIndex": 0, "delta": word}));
    let is_whole = send(json!({"type": "text_start", "contentIndex": 0}))
        && text.split_inclusive(' ').all(delta)
        && send(json!({"type": "text_end", "contentIndex": 0}));
    message(
        json!({"type": "text", "text": text}),
        if is_whole { "stop" } else { "aborted" },
    )
}

fn text_of(message: &Value) -> String {
    let blocks = message["content"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|block| &block["text"]);
    blocks
        .chain([&message["content"]])
        .filter_map(Value::as_str)
        .collect()
}

fn message(block: Value, stop_reason: &str) -> Value {
    let cost = json!({"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0});
    json!({
        "role": "assistant", "content": [block], "stopReason": stop_reason,
        "api": "sample", "provider": "sample", "model": "parrot", "timestamp": 0,
        "usage": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 0, "cost": cost},
    })
}
