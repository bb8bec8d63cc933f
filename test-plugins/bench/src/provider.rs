//! The provider. Its model's id is `order:` and an order.

use std::ffi::c_void;

use rpi_plugin_sdk::callbacks::Output;
use rpi_plugin_sdk::{
    ProviderStreamCompletionFn, ProviderStreamControl, ProviderStreamEmitFn, StbString,
    StbStringRef,
};

use crate::order;

const DELTA: &str = "0123456789abcde ";
/// A delta of a tool call's arguments is a line of a file.
const LINE: &str = "0123456789abcde 0123456789abcde 0123456789abcde 0123456789abcde ";

pub(crate) extern "C" fn stream(
    request: StbStringRef,
    emit: Option<ProviderStreamEmitFn>,
    emit_data: *mut c_void,
    _: *const ProviderStreamControl,
    _: Option<ProviderStreamCompletionFn>,
    _: *mut c_void,
    out: *mut StbString,
    _: *mut c_void,
) -> i32 {
    // SAFETY: the host lends both for this call.
    let (request, mut out) = unsafe { (request.as_str(), Output::from_raw(out)) };
    let (Some(emit), Some((_, rest))) = (emit, request.split_once("order:")) else {
        return 1;
    };
    let send = |chunk: &str| _ = emit(StbString::from_string(chunk.into()), emit_data);
    let content = match order(rest.split('"').next().unwrap_or_default()) {
        ("text", deltas) => text(deltas, 1, send),
        // Deltas that take turns between two blocks cannot be merged.
        ("alternating", deltas) => text(deltas, 2, send),
        ("arguments", deltas) => tool_call(deltas, send),
        _ => text_block(&request.len().to_string()),
    };
    out.write(format!(
        r#"{{"role":"assistant","content":[{content}],"stopReason":"stop","api":"bench",
        "provider":"","model":"","timestamp":0,"usage":{{"input":0,"output":0,"cacheRead":0,
        "cacheWrite":0,"totalTokens":0,"cost":{{"input":0,"output":0,"cacheRead":0,
        "cacheWrite":0,"total":0}}}}}}"#
    ));
    0
}

fn text(deltas: usize, blocks: usize, send: impl Fn(&str)) -> String {
    let chunks = |stage: &str, rest: &str| -> Vec<_> {
        let chunk = |index| format!(r#"{{"type":"text_{stage}","contentIndex":{index}{rest}}}"#);
        (0..blocks).map(chunk).collect()
    };
    let delta = chunks("delta", &format!(r#","delta":"{DELTA}""#));
    chunks("start", "").iter().for_each(|chunk| send(chunk));
    delta
        .iter()
        .cycle()
        .take(deltas)
        .for_each(|chunk| send(chunk));
    chunks("end", "").iter().for_each(|chunk| send(chunk));
    vec![text_block(&DELTA.repeat(deltas / blocks)); blocks].join(",")
}

fn text_block(text: &str) -> String {
    format!(r#"{{"type":"text","text":"{text}"}}"#)
}

fn tool_call(deltas: usize, send: impl Fn(&str)) -> String {
    let chunk = |text| format!(r#"{{"type":"toolcall_delta","contentIndex":0,"delta":"{text}"}}"#);
    send(r#"{"type":"toolcall_start","contentIndex":0,"id":"1","name":"write"}"#);
    send(&chunk(r#"{\"text\":\""#));
    let line = chunk(LINE);
    (0..deltas).for_each(|_| send(&line));
    send(&chunk(r#"\"}"#));
    send(r#"{"type":"toolcall_end","contentIndex":0}"#);
    let text = LINE.repeat(deltas);
    format!(r#"{{"type":"toolCall","id":"1","name":"write","arguments":{{"text":"{text}"}}}}"#)
}
