//! Faults that leave the plugin's answer well formed: caught panics, deep stacks and leaked threads.

use rpi_plugin_sdk::EventTag;
use serde_json::json;
use testing::ProbeDir;

use crate::{check, probe};

#[test]
fn a_panic_that_the_plugin_catches_fails_whatever_ran_it() {
    let panics = |line: u32| {
        let report = format!("thread '<unnamed>' (7) panicked at src/lib.rs:{line}:5:");
        // More output follows than a verdict keeps.
        json!(["repeat", 1, [["eprint", report], ["repeat", 99, [["print", {"$fill": 99}]]]]])
    };
    let steps = json!([
        panics(1),
        ["tool", "t"],
        ["command", "c"],
        ["handler", EventTag::TurnEnd as u32, [panics(2)]],
        ["markdown", "m", [panics(3), ["return", 1]]],
        ["lifecycle", [], [panics(4)]],
    ]);
    let silent = json!({"polls": [[["fail", "the tool panicked"]]]}).to_string();
    let command = json!([panics(5)]).to_string();
    let flags = [
        "--call", "t", &silent, "--call", "/c", &command, "--event", "TurnEnd",
    ];
    let (first, rest) = steps.as_array().unwrap().split_first().unwrap();
    probe(json!([first]), "imports", &[]).finds("registration", "failed", "src/lib.rs:1:5");
    probe(json!(rest), "renderers,result,shutdown,threads", &flags)
        .finds("result", "failed", "the tool panicked")
        .finds("result", "failed", "src/lib.rs:2:5")
        .finds("renderers", "failed", "src/lib.rs:3:5")
        .finds("shutdown", "failed", "src/lib.rs:4:5")
        .finds("result", "failed", "src/lib.rs:5:5")
        .is("threads", "passed");
}

#[test]
fn a_thread_is_found_whichever_callback_leaks_it() {
    let leak = json!([["thread", [["wait", "never"]]]]);
    let script = leak.to_string();
    let leakers: [(_, &[&str]); 4] = [
        (json!(["command", "c"]), &["--call", "/c", &script]),
        (json!(["markdown", "m", leak]), &[]),
        (json!(["discover", leak]), &[]),
        (json!(["lifecycle", [], leak]), &[]),
    ];
    for (step, flags) in leakers {
        probe(json!([step]), "renderers,resources,threads", flags).finds(
            "threads",
            "failed",
            "outlived its shutdown",
        );
    }
}

#[cfg(unix)] // It needs a C compiler.
#[test]
fn a_call_has_only_the_stack_that_rpi_gives_it() {
    let source = |kilobytes: u32| {
        format!(
            "int rpi_plugin_register(void) {{ volatile char room[{kilobytes} << 10]; \
             for (int at = sizeof room - 1; at > 0; at -= 1024) room[at] = 1; return 0; }}"
        )
    };
    crate::loading::in_c(&source(1024), "imports").is("registration", "passed");
    crate::loading::in_c(&source(4096), "imports").finds("registration", "crashed", "2 MiB");
}

#[test]
fn arguments_are_checked_and_coerced_as_the_agent_does_it() {
    let dir = ProbeDir::new();
    let schema = json!({"type": "object", "properties": {"to": {"type": "integer"}}});
    let library = dir.probe("typed", json!([["tool", "t", schema]]));
    let script = json!([[
        ["if_input", "\"to\":3", [["note", "coerced"]]],
        ["fail", "no"]
    ]]);
    let call = |to: &str| {
        let arguments = json!({"to": to, "polls": script}).to_string();
        check(
            &dir,
            &library,
            &["--only", "result", "--call", "t", &arguments],
        )
    };
    call("many").finds("result", "failed", "the agent would refuse");
    assert!(dir.journal.lines().is_empty());
    call("3");
    assert_eq!(dir.journal.lines(), ["coerced"]);
}
