//! `list`, `call` and `run`.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};
use testing::{ProbeDir, declare_model, final_message, plugin};
use xtask::SAMPLES;

use crate::user::{Ran, User};

fn with_samples() -> User {
    let user = User::new();
    let installed = user.path(".rpi/agent/extensions");
    fs::create_dir_all(&installed).unwrap();
    for library in SAMPLES.map(plugin) {
        fs::copy(&library, installed.join(library.file_name().unwrap())).unwrap();
    }
    user
}

fn with_probe(dir: &ProbeDir, steps: Value) -> User {
    let user = User::new();
    dir.probe_at(&user.path(".rpi/agent/extensions/libp.so"), steps);
    user
}

#[test]
fn the_event_log_has_the_hooks_too() {
    let (user, probes) = (with_samples(), ProbeDir::new());
    let hook = probes.probe("hook", json!([["before_agent_start", []]]));
    let mut run = user.command(&["run", "-e", hook.to_str().unwrap(), "Hello"]);
    Ran::from(run.env("RPI_EVENT_LOG", "1")).ok();
    let log = fs::read_to_string(user.path(".rpi/logs/events.jsonl")).unwrap();
    let is_it = |line: &str| line.contains("libhook") && line.contains("BeforeAgentStart");
    assert!(log.lines().any(is_it), "{log}");
}

#[test]
fn list_shows_plugins_failures_and_clashes() {
    let user = with_samples();
    let listed = user.ok(&["list"]);
    assert!(
        listed.contains("sample_count (global, ") && listed.contains("  tools:\n    count  Count"),
        "{listed}"
    );

    user.write("extra/libbroken.so", "not a library");
    let probes = ProbeDir::new();
    let rival = probes.probe("rival", json!([["tool", "count"]]));
    let ran = user.run(&[
        "list",
        "--json",
        "--extensions-dir",
        "extra",
        "-e",
        rival.to_str().unwrap(),
    ]);
    ran.assert(1, "libbroken.so: it is not a library for this system");
    ran.assert(1, "lost tool `count`");
    let report: Value = ran.stdout.parse().unwrap();
    assert_eq!(report["plugins"][5]["origin"], "explicit");
    let (winner, loser) = (&report["plugins"][0], &report["plugins"][5]);
    let tool = &winner["registrations"][0];
    assert!(tool["description"].as_str().unwrap().starts_with("Count"));
    assert_eq!(tool["parameters"]["properties"]["to"]["type"], "integer");
    assert_eq!(loser["registrations"], report["clashes"][0]["lost"]);
    assert_eq!(
        report["failed"][0]["path"],
        json!(Path::new("extra").join("libbroken.so"))
    );
    assert_eq!(
        report["clashes"][0]["lost"],
        json!([{"kind": "tool", "name": "count"}])
    );
    assert_eq!(user.ok(&["list", "--local-only"]), "");
}

#[test]
fn a_projects_plugin_needs_approval() {
    let (dir, user) = (ProbeDir::new(), User::new());
    dir.probe_at(
        &user.path(".rpi/extensions/libp.so"),
        json!([["note", "ran"]]),
    );
    user.run(&["list"]).assert(0, "the project is not trusted");
    assert_eq!(dir.journal.lines(), [""; 0]);
    assert!(
        user.ok(&["list", "--approve"])
            .starts_with("libp (project, ")
    );
}

#[test]
fn call_prints_progress_to_stderr_and_the_result_to_stdout() {
    let user = with_samples();
    for flags in [&[][..], &["--in-process"]] {
        let ran = user.run(&[&["call", "count", r#"{"to":2}"#], flags].concat());
        assert_eq!(
            (&*ran.stdout, &*ran.stderr, ran.code),
            ("counted to 2\n", "1 of 2\n2 of 2\n", Some(0))
        );
    }
    assert_eq!(user.ok(&["call", "/tally"]), "tool calls so far: 0\n");
    user.run(&["call", "cuont"])
        .assert(1, "there is no tool `cuont`; choose from count, timer");
    user.run(&["call", "count", "{to:2}"])
        .assert(2, "must be a JSON object");
    user.run(&["call"]).assert(2, "Usage");
}

#[test]
fn call_survives_a_crash_and_shows_what_the_plugin_printed() {
    let dir = ProbeDir::new();
    let arguments = json!({"polls": [[["print", "\u{1b}[31mdebugging"], "segfault"]]}).to_string();
    let ran = with_probe(&dir, json!([["tool", "t"]])).run(&["call", "t", &arguments]);
    ran.assert(1, "error: tool `t` failed: plugin `libp` crashed (");
    ran.assert(1, testing::system::SEGFAULT);
    ran.assert(1, r"[libp] \u{1b}[31mdebugging");
    assert_eq!(ran.stdout, "");
}

#[test]
fn call_keeps_entries_in_memory() {
    let dir = ProbeDir::new();
    let append = |kind, data| json!(["action", "AppendEntry", {"customType": kind, "data": data}]);
    let newest = json!(["action", "GetSessionBranch", {"customTypes": ["mine"], "order": "newestFirst", "limit": 1}]);
    let steps = json!([
        append("mine", 1),
        append("mine", 2),
        append("other", 3),
        newest,
        ["note", "$last"],
        ["action", "GetActiveTools"],
        ["done", "=$last"]
    ]);
    let printed = with_probe(&dir, json!([["tool", "t"]])).ok(&[
        "call",
        "t",
        &json!({"polls": [steps]}).to_string(),
    ]);
    assert_eq!(printed, "=0 {\"tools\":[\"t\"]}\n");
    let branch: Value = dir.journal.starting_with("0 ")[0].parse().unwrap();
    assert_eq!(
        (&branch["count"], &branch["entries"][0]["data"]),
        (&json!(1), &json!(2))
    );
}

#[test]
fn run_streams_a_turn_of_the_samples() {
    let user = with_samples();
    let ran = user.run(&["run", "--model", "sample/parrot", "call count {\"to\":1}"]);
    ran.assert(
        0,
        "  1 of 1\n  done: counted to 1\nstatus: observed `count`",
    );
    assert_eq!(
        ran.stdout,
        "The tools said: counted to 1 (at temperature 0.2)\n"
    );
    user.run(&["run", "--model", "raven", "hi"])
        .assert(1, "choose from sample/parrot");
    user.run(&["run", "--local-only", "hi"])
        .assert(1, "no loaded plugin has a model");
}

#[test]
fn run_reports_a_veto_a_missing_key_and_a_failed_request() {
    let dir = ProbeDir::new();
    let run = |steps| with_probe(&dir, steps).run(&["run", "hi"]);
    let reply = json!([[
        "out",
        final_message(json!([{"type": "text", "text": "whole"}]), "stop")
    ]]);
    assert_eq!(
        run(json!([["provider", "p", reply], declare_model("p")])).ok(),
        "whole\n"
    );
    run(json!([
        ["provider", "p", [["return", 7]]],
        declare_model("p")
    ]))
    .assert(1, "error code 7");
    run(json!([[
        "handler",
        EventTag::BeforeTuiStart as u32,
        [["return", 2]]
    ]]))
    .assert(1, "`libp` vetoed");

    let mut keyed = declare_model("p");
    keyed[1]["providers"][0]["requiresAuth"] = true.into();
    keyed[1]["providers"][0]["apiKeyEnv"] = "PROBE_KEY".into();
    let user = with_probe(
        &dir,
        json!([["provider", "p", [["note", "$input"], reply[0]]], keyed]),
    );
    user.run(&["run", "hi"]).assert(1, "set PROBE_KEY");
    Ran::from(user.command(&["run", "hi"]).env("PROBE_KEY", "k-1")).ok();
    assert!(dir.journal.lines()[0].contains(r#""apiKey":"k-1""#));
}

#[cfg(unix)] // Windows sends Ctrl-C only to a whole console, and so to the tests too.
#[test]
fn ctrl_c_cancels_a_call_and_a_run() {
    let arguments =
        json!({"execute": [["note", "started"]], "cancel": [["note", "stopped"]]}).to_string();
    for command in [["call", "t", &arguments], ["run", "--", "hi"]] {
        let dir = ProbeDir::new();
        let stream = json!([
            "stream",
            "p",
            [["note", "started"], "await_cancel", ["note", "stopped"]]
        ]);
        let user = with_probe(
            &dir,
            json!([["wake_tool", "t"], stream, declare_model("p")]),
        );
        let child = user
            .command(&command)
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        dir.journal.wait_for(1, "started");
        let interrupt = format!("kill -s INT {}", child.id());
        assert!(
            Command::new("sh")
                .args(["-c", &interrupt])
                .status()
                .unwrap()
                .success()
        );
        let output = child.wait_with_output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(String::from_utf8_lossy(&output.stderr).contains("cancelled"));
        assert_eq!(dir.journal.lines(), ["started", "stopped"]);
    }
}
