//! Workers that die, or cannot start.

use std::fs;

use rpi_agent::AgentEvent;
use rpi_extensions::{Isolation, LoadCause};
use rpi_plugin_sdk::EventTag::*;
use serde_json::{Value, json};
use testing::system::{ABORT, KILL, SEGFAULT, kill};

use crate::events::approve;
use crate::fixture::{Fixture, WORKER, ask, assert_says, on, play, request};

tests!(isolated:
    #[cfg(unix)]
    a_fork_of_the_worker_does_not_hide_its_death,
    #[cfg(target_os = "linux")]
    a_worker_that_cannot_be_reaped_is_still_replaced,
    a_restart_may_register_other_texts,
    only_what_crashed_or_was_asked_for_ends_a_row_of_crashes,
    a_crash_takes_its_components_off_the_screen,
    every_death_in_every_call_is_named_and_survived,
    a_death_in_registration_is_a_load_failure,
    all_calls_under_way_fail_and_other_plugins_do_not_notice,
    a_restart_runs_the_same_build_and_repeats_session_start,
    a_crash_loop_stops_until_a_reload,
    a_restart_that_registers_other_things_is_refused,
    what_a_plugin_prints_is_logged_as_text,
    a_wrong_worker_is_a_load_failure,
    only_the_named_plugins_are_isolated,
);

/// Each with what the error must say.
fn deaths() -> [(Value, &'static str); 5] {
    let after_words = |step| json!([["eprint", "last words"], step]);
    [
        (after_words(json!("segfault")), SEGFAULT),
        (after_words(json!("abort")), ABORT),
        (after_words(json!(["exit", 3])), "exited with code 3"),
        (json!([["panic", "last words"]]), ABORT),
        (
            json!([["eprint", "last words"], "garbage", "spin"]),
            "sent garbage",
        ),
    ]
}

async fn every_death_in_every_call_is_named_and_survived(fixture: &Fixture) {
    for (death, cause) in deaths() {
        let steps = json!([
            ["tool", "t"],
            ["command", "do"],
            ["stream", "s"],
            on(ToolCall, death.clone()),
            on(TurnStart, death.clone())
        ]);
        let host = fixture.load(steps).await;
        let mut pids = vec![ask(&host, "$pid").await];
        let mut survived = async |error: String| {
            assert_says(error, &["`libp`", cause, "last words"]);
            pids.push(ask(&host, "$pid").await);
            // The plugin is a guard, so its death blocks tools until the next run.
            assert_says(
                host.plugin_set().tool_block_reason().unwrap(),
                &["guard `libp`", "next prompt"],
            );
            host.emitter().emit(AgentEvent::AgentStart).await;
        };
        survived(fixture.poll(&host, "t", death.clone()).await.unwrap_err()).await;
        survived(play(&host, death.clone()).await.unwrap_err().to_string()).await;
        let reply = request(&host, death.clone(), &Default::default())
            .await
            .result()
            .await;
        survived(reply.unwrap().error_message.unwrap()).await;
        survived(approve(&host, "t", &Default::default()).await.unwrap()).await;
        host.emitter().emit(AgentEvent::TurnStart).await;
        survived(fixture.warnings.lines().pop().unwrap()).await;
        pids.dedup();
        assert_eq!(pids.len(), 6);
    }
    assert_eq!(
        fixture.warnings.lines().len(),
        25,
        "one warning for each death"
    );
}

async fn a_death_in_registration_is_a_load_failure(fixture: &Fixture) {
    // The SDK catches a panic in registration.
    for (death, cause) in deaths()
        .into_iter()
        .filter(|(death, _)| death[0][0] != "panic")
    {
        let host = fixture
            .with(death)
            .file(fixture.probe("sound", json!([])))
            .load()
            .await;
        assert_says(
            &host.report().failed[0],
            &["libp.so", "during registration", cause, "last words"],
        );
        assert_eq!(host.report().loaded.len(), 1);
    }
}

async fn all_calls_under_way_fail_and_other_plugins_do_not_notice(fixture: &Fixture) {
    let bystander = fixture.probe("bystander", json!([["tool", "other"]]));
    let host = fixture
        .with(json!([
            ["tool", "polled"],
            ["wake_tool", "woken"],
            ["command", "do"]
        ]))
        .file(bystander)
        .load()
        .await;
    let dialogs = host.bridge().ui_dialog_mailbox();
    dialogs.attach();
    let blocked = json!({"polls": [[["wait", "gate"], ["done", "fine"]]]});
    let idle = json!({"execute": [["note", "execute"], ["action", "UiDialog", {"requestId": "q"}]], "polls": [[["pending", "idle"]], []]});
    let [other, doomed @ ..] = [
        ("other", &blocked),
        ("polled", &blocked),
        ("polled", &idle),
        ("woken", &idle),
    ]
    .map(|(tool, arguments)| fixture.start(&host, tool, arguments.clone()).task);
    fixture.journal.sees_times(2, "waiting at gate").await;
    fixture.journal.sees_times(2, "update idle").await;

    kill(ask(&host, "$pid").await);
    for call in doomed {
        assert_says(call.await.unwrap().unwrap_err(), &["`libp`", KILL]);
    }
    assert!(!dialogs.is_pending("q"));
    let status = || {
        host.bridge()
            .extension_status_mailbox()
            .get("extensions:libp")
    };
    let ended = if cfg!(unix) {
        "libp crashed"
    } else {
        "libp exited"
    };
    assert_says(status().unwrap(), &[ended]);
    fixture.journal.open("gate");
    assert_eq!(other.await.unwrap().unwrap(), "fine");
    assert_eq!(ask(&host, "$open").await, 0);
    assert_eq!(
        (fixture.journal.starting_with("execute").len(), status()),
        (2, None),
        "nothing is replayed"
    );
}

async fn a_restart_runs_the_same_build_and_repeats_session_start(fixture: &Fixture) {
    let host = fixture
        .load(json!([
            ["command", "do"],
            on(SessionStart, json!(["count"])),
            on(SessionShutdown, json!([["note", "bye"]]))
        ]))
        .await;
    fs::write(fixture.probes.path().join("libp.so"), "another build").unwrap();
    let crash = async || play(&host, json!(["abort"])).await.unwrap_err();
    crash().await;
    assert_eq!(ask(&host, "$count").await, 0);
    crash().await;
    host.start().await.unwrap();
    assert_eq!(ask(&host, "$count").await, 1);
    crash().await;
    assert_eq!(ask(&host, "$count").await, 1);
    crash().await;
    host.shutdown().await;
    assert_eq!(
        fixture.journal.lines(),
        [""; 0],
        "no worker is started only to be shut down"
    );
}

async fn a_crash_loop_stops_until_a_reload(fixture: &Fixture) {
    let host = fixture
        .load(json!([["note", "started"], ["command", "do"]]))
        .await;
    for attempt in 1..=8 {
        let error = play(&host, json!(["abort"])).await.unwrap_err();
        assert_says(
            error,
            &[if attempt <= 5 {
                ABORT
            } else {
                "reload to try it again"
            }],
        );
    }
    assert_eq!(fixture.journal.lines().len(), 5);
    assert_eq!(
        fixture
            .warnings
            .starting_with("plugin `libp` is stopped after 5 crashes")
            .len(),
        1
    );
    host.reload().await;
    assert_eq!(ask(&host, "$count").await, 0);
}

async fn a_restart_that_registers_other_things_is_refused(fixture: &Fixture) {
    let switch = fixture.probes.path().join("switch");
    let host = fixture
        .load(json!([
            ["if_file", switch, [["flag", "new"]]],
            ["command", "do"]
        ]))
        .await;
    fs::write(&switch, "").unwrap();
    play(&host, json!(["abort"])).await.unwrap_err();
    assert_says(
        play(&host, json!([])).await.unwrap_err(),
        &["could not be restarted", "reload it"],
    );
    fs::remove_file(switch).unwrap();
    assert_eq!(ask(&host, "$count").await, 0);
}

async fn what_a_plugin_prints_is_logged_as_text(fixture: &Fixture) {
    let journal = fixture.journal.clone();
    let isolation = fixture
        .isolation()
        .on_output(move |plugin, line| journal.note(format!("{plugin}: {line}")));
    let host = fixture
        .with(json!([["command", "do"]]))
        .isolate(isolation)
        .load()
        .await;
    let steps = json!([
        ["print", "\u{1b}[2Jout"],
        ["repeat", 20_000, [["print", "more than a pipe holds"]]],
        ["eprint", "err"],
        ["out", 1]
    ]);
    assert_eq!(play(&host, steps).await.unwrap(), 1);
    fixture.journal.sees("libp: err").await;
    assert_eq!(fixture.journal.lines()[0], r"libp: \u{1b}[2Jout");
}

async fn a_wrong_worker_is_a_load_failure(fixture: &Fixture) {
    let other_program = match cfg!(windows) {
        true => std::path::Path::new(&std::env::var_os("SystemRoot").unwrap())
            .join("system32/hostname.exe"),
        false => std::path::PathBuf::from("/bin/false"),
    };
    for (worker, why) in [
        (fixture.probes.path().join("missing"), "cannot be started"),
        (other_program, "is no worker for this version"),
    ] {
        let report = fixture
            .with(json!([["note", "ran"]]))
            .isolate(fixture.isolation().worker(worker))
            .load()
            .await
            .report();
        assert!(matches!(report.failed[0].cause, LoadCause::NoWorker(_)));
        assert_says(&report.failed[0], &[why, "RPI_EXT_WORKER"]);
    }
    assert_eq!(
        fixture.journal.lines(),
        [""; 0],
        "it never falls back to this process"
    );
}

async fn only_the_named_plugins_are_isolated(fixture: &Fixture) {
    for name in ["a", "b"] {
        fixture.probe(name, json!([["note", "$pid"]]));
    }
    let isolation = Isolation::only(["b", "typo"])
        .worker(WORKER)
        .registration_limit(testing::TIMEOUT);
    let host = fixture
        .builder()
        .dir(fixture.probes.path())
        .isolate(isolation)
        .load()
        .await;
    let is_ours: Vec<_> = fixture
        .journal
        .lines()
        .iter()
        .map(|pid| *pid == std::process::id().to_string())
        .collect();
    assert_eq!(is_ours, [true, false]);
    assert_says(
        host.report().problems().concat(),
        &["`typo` is to be isolated, but no plugin has that name"],
    );
}

async fn only_what_crashed_or_was_asked_for_ends_a_row_of_crashes(fixture: &Fixture) {
    let host = fixture
        .load(json!([
            ["markdown", "m"],
            on(Input, json!([["if_input", "bad", ["abort"]]]))
        ]))
        .await;
    let snapshot = crate::fixture::snapshot(&host);
    let press = |key| rpi_extensions::dispatch_data_event(&snapshot, Input, key);
    for _ in 0..6 {
        assert!(press("bad") && press("good"));
    }
    let renders = || snapshot.renderers()[0].render(&json!({})).is_ok();
    assert_eq!((0..6).filter(|_| press("bad") && renders()).count(), 4);
}

async fn a_crash_takes_its_components_off_the_screen(fixture: &Fixture) {
    let host = fixture
        .load(json!([["command", "do"], ["action", "UiComponent", {"op": "register", "id": "c"}]]))
        .await;
    let shown = || host.bridge().extension_status_mailbox().panels().len();
    play(&host, json!(["abort"])).await.unwrap_err();
    assert_eq!(shown(), 0);
    play(&host, json!([])).await.unwrap();
    assert_eq!(shown(), 1);
}

#[cfg(unix)] // Windows has no fork.
async fn a_fork_of_the_worker_does_not_hide_its_death(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let died = play(&host, json!(["fork", "abort"])).await;
    assert_says(died.unwrap_err(), &[ABORT]);
    let asleep = fixture.poll(
        &host,
        "woken",
        json!([
            "fork",
            ["thread", [["wait", "gate"], "abort"]],
            ["pending", "idle"]
        ]),
    );
    let kill_when_idle = async {
        fixture.journal.sees("update idle").await;
        fixture.journal.open("gate");
    };
    assert_says(
        tokio::join!(asleep, kill_when_idle).0.unwrap_err(),
        &[ABORT],
    );
}

async fn a_restart_may_register_other_texts(fixture: &Fixture) {
    let host = fixture
        .load(json!([["oauth", {"id": "login", "port": "$pid"}], ["command", "do"]]))
        .await;
    play(&host, json!(["abort"])).await.unwrap_err();
    assert_eq!(ask(&host, "$count").await, 0);
}

/// Libraries that resist debuggers ask their parent to trace them.
#[cfg(target_os = "linux")]
async fn a_worker_that_cannot_be_reaped_is_still_replaced(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let trace_me = json!(["try", {"traced": ["syscall", libc::SYS_ptrace, libc::PTRACE_TRACEME]}]);
    let died = play(&host, json!([trace_me, ["note", "$last"], ["exit", 3]])).await;
    assert_says(died.unwrap_err(), &["`libp`"]);
    assert_eq!(fixture.journal.lines(), ["traced=ok"]);
    assert_eq!(play(&host, json!([["out", "7"]])).await.unwrap(), 7);
}
