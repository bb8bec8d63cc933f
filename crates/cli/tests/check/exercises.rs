//! The checks of tools, commands, handlers and providers.

use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};
use testing::{ProbeDir, final_message};

use crate::{Report, check, probe};

fn done() -> Value {
    json!(["done", {"content": [{"type": "text", "text": "fine"}]}])
}

/// Calls a tool of the `kind` once with each of `calls`, which script it.
fn call(kind: &str, calls: &[Value], only: &str, flags: &[&str]) -> Report {
    let calls: Vec<_> = calls.iter().map(Value::to_string).collect();
    let calls: Vec<_> = calls
        .iter()
        .flat_map(|call| ["--call", "t", call])
        .collect();
    probe(json!([[kind, "t"]]), only, &[&calls, flags].concat())
}

fn prompt(script: Value, only: &str) -> Report {
    probe(
        json!([["stream", "p", script]]),
        only,
        &["--prompt", "p", "Hello"],
    )
}

#[test]
fn a_result_must_have_the_shape() {
    let faults = [
        (json!([["done", "plain"]]), "failed", "is no JSON object"),
        (
            json!([["done", {"text": "x"}]]),
            "failed",
            "has no `content`",
        ),
        (json!([["done", {"content": "x"}]]), "failed", "is no array"),
        (
            json!([["done", {"content": ["x"]}]]),
            "failed",
            "without `text`",
        ),
        (
            json!([["done", {"content": [{"type": "image"}]}]]),
            "failed",
            "without `data`",
        ),
        (
            json!([["done", {"details": 1}]]),
            "warning",
            "learns nothing",
        ),
        (
            json!([["done", {"content": [{"text": "x"}], "isError": true}]]),
            "warning",
            "isError",
        ),
        (json!([["fail", ""]]), "failed", "empty message"),
        (json!([["fail", "no luck"]]), "warning", "no luck"),
        (
            json!([["partial", "half"], done()]),
            "warning",
            "a partial result is no JSON",
        ),
        (json!([["return", 9]]), "failed", "unknown tag 9"),
    ];
    let mut calls: Vec<_> = faults
        .iter()
        .map(|fault| json!({"polls": [fault.0]}))
        .collect();
    calls.push(json!({"execute": [["return", 1]]}));
    calls.push(json!({"polls": [[done()]], "destroy": [["partial", "{}"]]}));
    let report = call("tool", &calls, "result", &[]);
    for (_, status, text) in faults {
        report.finds("result", status, text);
    }
    report.finds("result", "failed", "null handle").finds(
        "result",
        "failed",
        "no `poll` was running",
    );
}

#[test]
fn what_is_asked_for_must_exist() {
    let flags = [
        "--call", "u", "{}", "--call", "/c", "", "--event", "TurnEnd", "--prompt", "p/m", "",
    ];
    probe(json!([["tool", "t"]]), "result", &flags)
        .finds("result", "failed", "no tool `u`")
        .finds("result", "failed", "no command `c`")
        .finds("result", "failed", "no handler for TurnEnd")
        .finds("result", "failed", "no provider `p`");
}

#[test]
fn a_crash_is_reported_once() {
    call(
        "tool",
        &[json!({"polls": [[["panic", "oh no"]]]})],
        "result,blocking,shutdown",
        &[],
    )
    .finds("result", "crashed", "in `poll` of the tool `t`")
    .is("blocking", "skipped")
    .is("shutdown", "passed");
}

#[test]
fn execute_and_poll_must_not_block() {
    let slow = json!({"execute": [["block_ms", 150]], "polls": [[["block_ms", 1100], done()]]});
    call("tool", &[slow], "blocking", &[])
        .finds("blocking", "warning", "`execute` blocked")
        .finds("blocking", "failed", "a `poll` blocked");
}

#[test]
fn a_lost_wake_fails() {
    let woken = json!({"polls": [["wake"], [done()]]});
    call("wake_tool", &[woken], "wakes", &[]).is("wakes", "passed");
    let forgotten = json!({"polls": [["wake"], [], [done()]]});
    call(
        "wake_tool",
        &[forgotten],
        "result,wakes",
        &["--timeout", "3"],
    )
    .is("result", "passed")
    .finds("wakes", "failed", "ready, but never woke");
}

#[test]
fn a_call_must_end() {
    call(
        "tool",
        &[json!({})],
        "result,cancellation",
        &["--timeout", "3"],
    )
    .finds("result", "failed", "still pending")
    .is("cancellation", "passed");
}

#[test]
fn a_cancelled_tool_must_stop() {
    for (script, status, text) in [
        (
            json!({"destroy": [["block_ms", 1100]]}),
            "failed",
            "`destroy` blocked",
        ),
        (
            json!({"cancel": ["abort"], "polls": [[done()]]}),
            "crashed",
            "in `cancel`",
        ),
        (
            json!({"polls": [[["block_ms", 150], done()]]}),
            "warning",
            "never pending",
        ),
        (
            json!({"execute": [["thread", [["wait", "never"]]]]}),
            "warning",
            "ran on",
        ),
    ] {
        call("tool", &[script], "cancellation", &[]).finds("cancellation", status, text);
    }
}

#[test]
fn a_call_is_not_blamed_for_older_threads() {
    let steps = json!([["thread", [["wait", "never"]]], ["tool", "t"]]);
    probe(steps, "cancellation", &["--call", "t", "{}"]).is_clean_but_for(&[]);
}

#[test]
fn commands_and_handlers_must_answer_by_the_rules() {
    let steps = json!([
        ["command", "c"],
        ["handler", EventTag::TurnEnd as u32, [["return", 9]]],
        [
            "handler",
            EventTag::ToolCall as u32,
            [["if_input", "bash {\"a\":1}", [["return", 1]]]]
        ],
    ]);
    let scripts = [
        json!([["out", "text"]]),
        json!([["return", 3]]),
        json!([["out", {"kind": "note"}]]),
    ];
    let scripts = scripts.map(|script| script.to_string());
    let mut flags = vec![
        "--event",
        "turnend",
        "--event",
        r#"ToolCall={"toolName":"bash","params":{"a":1}}"#,
    ];
    flags.extend(scripts.iter().flat_map(|script| ["--call", "/c", script]));
    probe(steps, "result", &flags)
        .finds("result", "failed", "bad JSON")
        .finds("result", "failed", "status 3")
        .finds("result", "failed", "`note`")
        .finds("result", "failed", "unknown code 9")
        .finds("result", "warning", "EVENT_HANDLER_ERROR");
}

#[test]
fn a_session_starts_before_a_call_and_ends_after_it() {
    let dir = ProbeDir::new();
    let notes = |tag: EventTag| json!(["handler", tag as u32, [["note", format!("{tag:?}")]]]);
    let steps = json!([
        notes(EventTag::SessionStart),
        notes(EventTag::SessionShutdown),
        ["command", "c"]
    ]);
    let (library, call) = (
        dir.probe("probe", steps),
        json!([["note", "call"]]).to_string(),
    );
    let flags = [
        "--event",
        "SessionShutdown",
        "--call",
        "/c",
        &call,
        "--event",
        "SessionStart",
    ];
    check(
        &dir,
        &library,
        &[&flags[..], &["--only", "shutdown"]].concat(),
    )
    .is_clean_but_for(&[]);
    check(
        &dir,
        &library,
        &[&flags[2..], &["--only", "result"]].concat(),
    )
    .is_clean_but_for(&[]);
    let [start, end] = ["SessionStart", "SessionShutdown"];
    assert_eq!(
        dir.journal.lines(),
        [start, "call", end, start, start, "call"]
    );
}

#[test]
fn a_provider_must_give_a_whole_message() {
    prompt(json!([["out", {"role": "assistant"}]]), "result").finds(
        "result",
        "failed",
        "missing field",
    );
    prompt(json!([["return", 2]]), "result").finds("result", "failed", "status 2");
    let one_shot = json!([[
        "provider",
        "p",
        [["out", final_message(json!([]), "error")]]
    ]]);
    probe(one_shot, "result,chunks", &["--prompt", "p", "Hello"])
        .finds("result", "warning", "with an error")
        .is("chunks", "skipped");
}

#[test]
fn chunks_must_keep_the_protocol() {
    let chunk = |kind, index| json!({"type": kind, "contentIndex": index, "delta": "x"});
    let faults = [
        (json!("words"), "failed", "no JSON object"),
        (
            chunk("text_delta", 0),
            "warning",
            "before the start of block 0",
        ),
        (
            chunk("thinking_delta", 0),
            "failed",
            "which is a text block",
        ),
        (
            json!({"type": "text_delta", "contentIndex": 0}),
            "failed",
            "no text as its `delta`",
        ),
        (chunk("text_start", 1), "warning", "block 1 never ends"),
        (chunk("text_start", 1), "warning", "block 1 starts twice"),
        (chunk("text_start", 4096), "failed", "past the limit"),
        (chunk("text", 0), "warning", "of the type `text`"),
        (
            json!({"type": "usage", "usage": {"input": 1}}),
            "warning",
            "incomplete",
        ),
        (chunk("toolcall_start", 2), "failed", "block 2 has no `id`"),
        (
            json!({"type": "toolcall_end", "contentIndex": 3, "id": "c"}),
            "failed",
            "lacks the tool call",
        ),
        (chunk("text_end", 0), "warning", "lacks the text of block 0"),
        (
            chunk("text_delta", 0),
            "warning",
            "follows the end of block 0",
        ),
    ];
    let emits = faults.iter().map(|fault| json!(["emit", fault.0]));
    let script = emits.chain([json!(["out", final_message(json!([]), "stop")])]);
    let report = prompt(script.collect(), "chunks");
    for (_, status, text) in faults {
        report.finds("chunks", status, text);
    }
}

#[test]
fn a_cancelled_provider_must_stop() {
    let delta = json!(["emit", {"type": "text_delta", "contentIndex": 0, "delta": "x"}]);
    prompt(
        json!([["repeat", 20, [delta]], ["block_ms", 1100]]),
        "cancellation",
    )
    .finds("cancellation", "failed", "streamed on")
    .finds("cancellation", "failed", "ran on for");
    prompt(json!(["await_cancel"]), "cancellation").is("cancellation", "passed");
}
