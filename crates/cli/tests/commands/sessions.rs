//! The session of `run` and `call`: its file, flags, dialogs and JSON.

use std::fs::{self, File};

use serde_json::{Value, json};
use testing::{ProbeDir, plugin};

use crate::user::{Ran, User};

/// A user with the parrot, and a probe that has the tool `t`, the command `do` and the flag `colour`.
fn user(dir: &ProbeDir) -> User {
    let (user, parrot) = (User::new(), plugin("sample-provider"));
    let installed = user.path(".rpi/agent/extensions");
    let registration = json!([["tool", "t"], ["command", "do"], ["flag", "colour"]]);
    let probe = format!("p.{}", std::env::consts::DLL_EXTENSION);
    dir.probe_at(&installed.join(probe), registration);
    fs::copy(&parrot, installed.join(parrot.file_name().unwrap())).unwrap();
    user
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| line.parse().unwrap()).collect()
}

#[test]
fn a_session_file_carries_messages_and_entries_to_the_next_program() {
    let dir = ProbeDir::new();
    let user = user(&dir);
    let append = json!([["action", "AppendEntry", {"customType": "mine", "data": "kept"}]]);
    user.ok(&[
        "run",
        "--session",
        "s.jsonl",
        "one",
        &format!("/do {append}"),
    ]);
    let read =
        json!([["action", "GetSessionBranch", {"customTypes": ["mine"]}], ["note", "$last"]]);
    user.ok(&["call", "--session", "s.jsonl", "/do", &read.to_string()]);
    assert!(dir.journal.lines()[0].contains(r#""data":"kept""#));

    user.ok(&["run", "--session", "s.jsonl", "two"]);
    let saved = json_lines(&fs::read_to_string(user.path("s.jsonl")).unwrap());
    let kinds = saved.iter().map(|line| line["type"].as_str().unwrap());
    assert_eq!(
        Vec::from_iter(kinds).join(" "),
        "rpi-ext-session model message message custom message message"
    );
    user.write("other.txt", "mine\n");
    user.run(&["run", "--session", "other.txt", "hi"])
        .assert(1, "is not a session");
    assert_eq!(fs::read(user.path("other.txt")).unwrap(), b"mine\n");
}

#[test]
fn run_reads_one_prompt_a_line_and_prints_only_answers() {
    let dir = ProbeDir::new();
    let user = user(&dir);
    user.write("prompts", "\u{feff}one\r\n\r\n/etc/two");
    let prompts = File::open(user.path("prompts")).unwrap();
    let piped = Ran::from(user.command(&["run"]).stdin(prompts)).ok();
    assert_eq!(piped, user.ok(&["run", "one", "/etc/two"]));
    assert_eq!(piped.lines().count(), 2, "{piped}");
}

#[test]
fn run_waits_for_a_run_that_a_command_starts() {
    let dir = ProbeDir::new();
    let steps = json!([["thread", [["action", "SendUserMessage", {"text": "late"}]]]]);
    let printed = user(&dir).ok(&["run", &format!("/do {steps}")]);
    assert!(printed.contains("late"), "{printed}");
}

#[test]
fn flags_and_answers_reach_the_plugin() {
    let dir = ProbeDir::new();
    let user = user(&dir);
    let flag = json!([["action", "GetCliFlag", {"name": "colour"}], ["note", "$last"]]);
    let ran = user.run(&[
        "run",
        "--flag=colour=red",
        "--flag=typo",
        &format!("/do {flag}"),
    ]);
    ran.assert(0, "no plugin has registered the flag `typo`");
    assert_eq!(dir.journal.lines(), [r#"0 {"value":"red"}"#]);

    let selector = json!({"kind": "selector", "title": "Which?", "items": ["red", "blue"]});
    let ask = format!("/do {}", json!([["out", selector]]));
    user.run(&["run", "--answer", "blue", &ask])
        .assert(0, "? Which?\n  1. red\n  2. blue\n< blue");
    user.run(&["run", &ask]).assert(0, "pass --answer");
}

#[test]
fn json_has_each_event_of_a_run_and_the_whole_result_of_a_call() {
    let dir = ProbeDir::new();
    let user = user(&dir);
    let result = json!({"content": [{"type": "text", "text": "fine"}], "details": {"n": 1}});
    let arguments = json!({"polls": [[["done", result]]]}).to_string();
    let called: Value = user
        .ok(&["call", "--json", "t", &arguments])
        .parse()
        .unwrap();
    assert_eq!(
        [&called["content"], &called["details"], &called["isError"]],
        [&result["content"], &result["details"], &json!(false)]
    );

    let events = json_lines(&user.ok(&["run", "--json", &format!("call t {arguments}")]));
    let of_type = |kind| events.iter().find(|event| event["type"] == kind).unwrap();
    assert_eq!(of_type("tool_execution_end")["result"], called);
    assert_eq!(of_type("run_end")["status"], "completed");
    assert_eq!(events[0]["type"], "agent_start");
}

#[cfg(target_os = "linux")]
#[test]
fn a_long_line_is_typed_and_corrected_at_the_prompt() {
    let dir = ProbeDir::new();
    let user = user(&dir);
    let program = [env!("CARGO_BIN_EXE_rpi-ext"), "run", "--session", "s.jsonl"];
    let terminal = crate::terminal::Terminal::open(&user, "", &program);
    terminal.sees(">");
    let long = "word ".repeat(1200);
    terminal.type_in(&format!("{long}wrong"));
    terminal.press("C-w");
    terminal.type_in("LASé");
    terminal.press("BSpace");
    let ahead = r#"/do [["out",{"text":"ahe\u0061d"}]]"#;
    terminal.type_in(&format!("T\n{ahead}\n"));
    terminal.sees("ahead");
    terminal.press("C-d");
    terminal.sees("ended with status 0");
    let saved = fs::read_to_string(user.path("s.jsonl")).unwrap();
    assert!(saved.contains(&format!(r#""content":"{long}LAST""#)));
}
