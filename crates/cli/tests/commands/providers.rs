//! `run` on the models and credentials of `rpi`, and on providers that fail.

use std::fs;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{Value, json};
use testing::{HttpReply, ProbeDir, final_message, serve_model};

use crate::user::{Ran, User};

const AUTH: &str = ".rpi/agent/auth.json";

/// A user whose `models.json` has the models `mine/m` and `mine/n` at `url`.
fn user_of(url: &str, window: u64) -> User {
    let models = ["m", "n"].map(|id| json!({"id": id, "contextWindow": window}));
    let mine =
        json!({"baseUrl": url, "api": "openai-completions", "apiKey": "$MY_KEY", "models": models});
    let user = User::new();
    let text = format!(
        "\u{feff}// Mine\r\n{}",
        json!({"providers": {"mine": mine}})
    );
    user.write(".rpi/agent/models.json", &text);
    user
}

/// The command has no key but the one for `mine`, and no proxy.
fn command(user: &User, arguments: &[&str]) -> Command {
    let mut command = user.command(&[&["run"], arguments].concat());
    for name in [
        "ANTHROPIC_API_KEY",
        "ANTHROPIC_AUTH_TOKEN",
        "OPENAI_API_KEY",
    ] {
        command.env_remove(name);
    }
    command.env("MY_KEY", "sesame").env("no_proxy", "*");
    command
}

fn run(user: &User, arguments: &[&str]) -> Ran {
    Ran::from(&mut command(user, arguments))
}

#[test]
fn run_uses_the_models_keys_and_default_of_rpi() {
    let url = serve_model(|key, body| HttpReply::Text(format!("{} with {key}", body["model"])));
    let user = user_of(&url, 100_000);
    assert_eq!(run(&user, &["hi"]).ok(), "\"m\" with Bearer sesame\n");
    user.write(
        AUTH,
        r#"{"mine": {"type": "api_key", "key": "!echo stored"}}"#,
    );
    user.write(
        ".rpi/agent/settings.json",
        r#"{"defaultProvider": "mine", "defaultModel": "n"}"#,
    );
    assert_eq!(run(&user, &["hi"]).ok(), "\"n\" with Bearer stored\n");

    user.write(AUTH, r#"{"mine": "secret"}"#);
    let refused = run(&user, &["hi"]);
    refused.assert(1, "auth.json: line 1");
    assert!(!refused.stderr.contains("secret"));
}

#[test]
fn run_renews_an_expired_login_through_its_plugin() {
    let (dir, user) = (ProbeDir::new(), User::new());
    let mut declared = testing::declare_model("paid");
    declared[1]["providers"][0]["requiresAuth"] = true.into();
    let renewed =
        json!({"kind": "credential", "payload": {"access": "fresh", "expires_at": 1u64 << 40}});
    let answer = final_message(json!([{"type": "text", "text": "hello"}]), "stop");
    let registration = json!([
        declared,
        [
            "provider",
            "paid",
            [["note", "asked $input"], ["out", answer]]
        ],
        [
            "oauth",
            r#"{"id":"paid"}"#,
            [["note", "renewing $input"], ["out", renewed]]
        ],
    ]);
    let probe = format!(
        ".rpi/agent/extensions/p.{}",
        std::env::consts::DLL_EXTENSION
    );
    dir.probe_at(&user.path(&probe), registration);
    let login =
        json!({"type": "oauth", "access": "stale", "refresh": "again", "expires": 1, "own": 1});
    let mut auth = json!({"paid": login, "other": {"type": "api_key", "key": "kept"}});
    user.write(AUTH, &auth.to_string());

    assert_eq!(run(&user, &["one", "two"]).ok(), "hello\nhello\n");
    let renewals = dir.journal.starting_with("renewing");
    assert!(
        renewals.len() == 1 && renewals[0].contains("again"),
        "{renewals:?}"
    );
    let requests = dir.journal.starting_with("asked");
    assert!(requests[1].contains(r#""apiKey":"fresh""#), "{requests:?}");
    auth["paid"]["access"] = "fresh".into();
    auth["paid"]["expires"] = (1u64 << 40).into();
    let saved: Value = fs::read_to_string(user.path(AUTH))
        .unwrap()
        .parse()
        .unwrap();
    assert_eq!(saved, auth);
}

#[test]
fn run_retries_a_dropped_stream_and_tells_of_an_incomplete_answer() {
    let count = AtomicUsize::new(0);
    let url = serve_model(move |_, _| match count.fetch_add(1, Ordering::SeqCst) {
        0 => HttpReply::Dropped("The whole"),
        1 => HttpReply::Text("The whole answer".into()),
        2 | 3 => HttpReply::Truncated("The first half"),
        4 => HttpReply::Status(429, "slow down"),
        _ => HttpReply::Call("nothing", json!({})),
    });
    let user = user_of(&url, 100_000);
    let retried = run(&user, &["hi"]);
    retried.assert(0, "retry 1 of 10");
    assert_eq!(retried.stdout, "The whole answer\n");
    let truncated = run(&user, &["hi"]);
    truncated.assert(1, "output limit");
    assert_eq!(truncated.stdout, "The first half\n");
    let events = run(&user, &["--json", "hi"]).stdout;
    let end: Value = events.lines().last().unwrap().parse().unwrap();
    assert_eq!(
        (&end["status"], &end["usage"]["output"]),
        (&json!("truncated"), &json!(1000))
    );
    assert!(
        events
            .lines()
            .all(|line| line.contains(end["runId"].as_str().unwrap()))
    );
    run(&user, &["--retries", "0", "hi"]).assert(1, "slow down");
    run(&user, &["--max-turns", "2", "hi"]).assert(1, "limit of 2 turns");
}

/// Each step of the goal adds a tenth of the window, and every fifth request fails.
#[test]
#[ignore = "builds third-party crates"]
#[cfg(not(wine))] // It needs Cargo.
fn corpus_goal_of_five_windows_outlasts_failures_and_a_kill() {
    const WINDOW: usize = 16_000;
    const STEPS: usize = 50;
    let (count, (halfway, at_halfway)) = (AtomicUsize::new(1), std::sync::mpsc::channel());
    let url = serve_model(move |_, body| {
        let request = body["messages"].to_string();
        // The model knows only what the request tells it.
        let done = (1..=STEPS).rfind(|step| request.contains(&format!("step {step} done")));
        let done = done.unwrap_or(0);
        if count.fetch_add(1, Ordering::SeqCst) % 5 == 0 {
            HttpReply::Status(529, "overloaded")
        } else if body.to_string().len() > WINDOW * 4 {
            HttpReply::Status(400, "prompt is too long")
        } else if !request.contains("tidy the shed") {
            HttpReply::Status(400, "the goal is lost")
        } else if request.contains("<transcript>") {
            HttpReply::Text(format!(
                "The goal is to tidy the shed, with step {done} done"
            ))
        } else if request.contains(r#"\"action\":\"complete\""#) {
            HttpReply::Text("The shed is tidy".into())
        } else if done == STEPS {
            HttpReply::Call("goal", json!({"action": "complete"}))
        } else {
            let _ = (done == STEPS / 2).then(|| halfway.send(()));
            let notes = format!("step {} done {}", done + 1, "sweep ".repeat(WINDOW / 15));
            HttpReply::Call("goal", json!({"action": "update", "notes": notes}))
        }
    });
    let (user, goal) = (
        user_of(&url, WINDOW as u64),
        xtask::corpus::GOAL.library().unwrap(),
    );
    let flags = ["--session", "s.jsonl", "-e", goal.to_str().unwrap()];
    let mut first = command(
        &user,
        &[&flags[..], &["/goal start tidy the shed"]].concat(),
    );
    let mut first = first
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let reached = at_halfway.recv_timeout(testing::TIMEOUT * 10);
    first.kill().unwrap();
    first.wait().unwrap();
    reached.unwrap();

    let resumed = run(&user, &[&flags[..], &["Go on", "/goal list"]].concat());
    resumed.assert(0, "retry 1 of 10");
    assert!(
        resumed.stdout.starts_with("The shed is tidy\n"),
        "{}",
        resumed.stdout
    );
    assert!(resumed.stdout.contains("archived: 1"), "{}", resumed.stdout);
    let saved = fs::read_to_string(user.path("s.jsonl")).unwrap();
    assert!((1..=STEPS).all(|step| saved.contains(&format!("step {step} done sweep"))));
    assert!(saved.matches(r#""type":"compaction""#).count() >= 5);
}
