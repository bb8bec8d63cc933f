//! The published `rpi` on this host, without its TUI.

use std::fs;

use rpi_plugin_sdk::{EVENT_HANDLER_ABORT, EventTag};
use serde_json::{Value, json};
use testing::{declare_model, final_message};
use xtask::corpus::{OUTDATED_TODO, TODO};

use crate::home::{Case, Home, PARROT, assert_holds};

const PROBE_MODEL: [&str; 4] = ["--provider", "probe", "--model", "model"];

on_both_backends!(
    a_one_shot_provider_answers,
    a_streaming_provider_sends_deltas,
    todo_is_read_back_by_the_next_run,
    an_approval_handler_blocks_a_tool,
    the_provider_gets_patched_options,
    a_veto_stops_rpc_mode,
    broken_libraries_do_not_stop_the_others,
    shutdown_hooks_finish_before_the_exit,
);

/// A provider that notes each request and answers at once.
fn add_one_shot_provider(home: &Home) {
    let reply = final_message(json!([{"type": "text", "text": "All at once"}]), "stop");
    let provider = json!([
        "provider",
        "probe",
        [["note", "request $input"], ["out", reply]]
    ]);
    home.add_probe("model", json!([declare_model("probe"), provider]));
}

/// Runs a turn on that provider, and gives its request.
fn one_shot_request(home: &Home) -> Value {
    let exit = home.rpi(&[&PROBE_MODEL[..], &["-p", "Hello"]].concat());
    assert_eq!(exit.answer(), "All at once");
    let requests = home.probes.journal.starting_with("request ");
    assert_eq!(requests.len(), 1);
    serde_json::from_str(&requests[0]).unwrap()
}

fn a_one_shot_provider_answers(case: Case) {
    let home = Home::new(case.is_isolated);
    add_one_shot_provider(&home);
    let request = one_shot_request(&home);
    assert_holds(&request["context"]["messages"].to_string(), &["Hello"]);
}

fn a_streaming_provider_sends_deltas(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    assert_eq!(home.ask("one two"), "You said: one two");
    let events = home.rpi(&[&PARROT[..], &["--mode", "json", "-p", "one two"]].concat());
    let deltas: String = events
        .answer()
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .filter_map(|event| Some(event["assistantMessageEvent"]["delta"].as_str()?.to_owned()))
        .collect();
    assert_eq!(deltas, "You said: one two");
}

fn todo_is_read_back_by_the_next_run(case: Case) {
    const ANSWER: &str = "The tools said: 0/1 completed\n[ ] #0: write tests";
    const LIST: &str = r#"call todo {"action":"list"}"#;
    let home = Home::with_parrot(case.is_isolated);
    home.add_published(TODO);
    assert_eq!(
        home.ask(r#"call todo {"action":"add","text":"write tests"}"#),
        ANSWER
    );
    let continued = home.rpi(&[&PARROT[..], &["-c", "-p", LIST]].concat());
    assert_eq!(continued.answer(), ANSWER);
    assert_eq!(home.ask(LIST), "The tools said: No todos");
}

fn an_approval_handler_blocks_a_tool(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    let guard = json!([["if_input", "forbidden", [["return", EVENT_HANDLER_ABORT]]]]);
    home.add_probe(
        "guard",
        json!([["handler", EventTag::ToolCall as u32, guard]]),
    );
    let write = |path| format!("call write {}\n", json!({"path": path, "content": "text"}));
    let answer = home.ask(&(write("forbidden") + &write("allowed")));
    assert_holds(&answer, &["extension `libguard` blocked tool `write`"]);
    assert!(!home.project().join("forbidden").exists());
    assert_eq!(
        fs::read_to_string(home.project().join("allowed")).unwrap(),
        "text"
    );
}

fn the_provider_gets_patched_options(case: Case) {
    let home = Home::new(case.is_isolated);
    add_one_shot_provider(&home);
    home.add_sample("sample-patcher");
    let options = &one_shot_request(&home)["options"];
    assert_eq!(options["temperature"], 0.2);
    assert_eq!(options["headers"]["x-patched-by"], "sample-patcher");
}

fn a_veto_stops_rpc_mode(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    let rpc = [&PARROT[..], &["--mode", "rpc"]].concat();
    assert_eq!(home.rpi(&rpc).code, Some(0));
    let veto = json!([
        "handler",
        EventTag::BeforeTuiStart as u32,
        [["return", EVENT_HANDLER_ABORT]]
    ]);
    home.add_probe("bouncer", json!([veto]));
    let exit = home.rpi(&rpc);
    assert_eq!(exit.code, Some(3), "{exit:?}");
    assert_holds(
        &exit.stderr,
        &["extension `libbouncer` vetoed BeforeTuiStart"],
    );
}

fn broken_libraries_do_not_stop_the_others(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_sample("sample-count");
    home.add_truncated("cut");
    home.add_published(OUTDATED_TODO);
    home.add_probe("refuser", json!([["tool", "count"], ["return", 7]]));
    fs::write(home.extensions().join("libnotes.so"), "not a library").unwrap();
    assert_eq!(
        home.ask(r#"call count {"to":2}"#),
        "The tools said: counted to 2"
    );
}

fn shutdown_hooks_finish_before_the_exit(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_probe(
        "tidy",
        json!([["lifecycle", [["note", "begin"]], [["note", "finish"]]]]),
    );
    home.ask("Hello");
    assert_eq!(home.probes.journal.lines(), ["begin", "finish"]);
}

fn home_with_stdio_owner(is_isolated: bool) -> Home {
    let home = Home::with_parrot(is_isolated);
    let finish = json!({"op": "finish", "exitCode": 42});
    let serve = json!([["print", "served"], ["action", "StdioLifecycle", finish]]);
    let start = json!([
        "handler",
        EventTag::SessionStart as u32,
        [["thread", serve]]
    ]);
    home.add_probe("server", json!([["declare", {"ownsStdio": true}], start]));
    home
}

#[test]
#[ignore = "builds crates from the registry"]
fn a_plugin_owns_stdio_and_the_exit_code() {
    // Isolation by default leaves such a plugin in process.
    for is_isolated in [false, true] {
        let exit = home_with_stdio_owner(is_isolated).rpi(&PARROT);
        let ending = (exit.code, &*exit.stdout);
        assert_eq!(ending, (Some(42), "served\n"), "{exit:?}");
    }
}

#[test]
#[ignore = "builds crates from the registry"]
fn an_isolated_plugin_does_not_get_stdio() {
    let home = home_with_stdio_owner(false);
    let settings = "version = 1\n[plugin.server]\nisolate = true\n";
    std::fs::write(home.settings(), settings).unwrap();
    assert_eq!(home.ask("Hello"), "You said: Hello");
}

#[test]
#[ignore = "builds crates from the registry"]
fn an_isolated_tool_segfaults_and_its_next_call_succeeds() {
    let home = Home::with_parrot(true);
    home.add_probe("fragile", json!([["tool", "risky"]]));
    let call = |steps| format!("call risky {}\n", json!({"polls": [steps]}));
    let crash = call(json!([["eprint", "last words"], "segfault"]));
    let answer = home.ask(&(crash + &call(json!([["done", "recovered"]]))));
    assert_holds(&answer, &["libfragile", "SIGSEGV", "last words"]);
    assert!(answer.ends_with("; recovered"), "{answer}");
}
