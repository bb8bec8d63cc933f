//! A plugin is charged only for time in which it could run, and a stuck one holds up little.

use std::time::Duration;

use rpi_agent::{AgentEmitter, AgentEvent};
use rpi_ai::SimpleStreamOptions;
use rpi_extensions::{ExtensionEmitter, ExtensionHost, dispatch_empty_event};
use rpi_plugin_sdk::EventTag::*;
use serde_json::{Value, json};
use testing::TIMEOUT;
use tokio_util::sync::CancellationToken;

use crate::events::update;
use crate::fixture::{Fixture, assert_says, model, off_thread, on, play, snapshot};

tests!(
    a_deadlocked_plugin_uses_up_one_limit,
    a_cancelled_run_does_not_wait_for_a_stuck_handler,
    a_dropped_emit_does_not_hold_up_later_events,
    shutdown_does_not_wait_for_a_stuck_handler,
    a_cancelled_request_does_not_wait_for_a_stuck_handler,
    a_slow_command_is_shown_while_it_runs,
);
mod queues {
    use super::*;
    tests!(in_process: a_crowded_out_handler_is_not_called_stuck, a_flood_of_partials_is_bounded);
}

fn stuck() -> Value {
    json!([["wait", "gate"]])
}

/// A handler's limit is beyond that of the test, so a test that waits it out fails.
async fn load_patient(fixture: &Fixture, steps: Value) -> ExtensionHost {
    fixture.with(steps).handler_limit(TIMEOUT * 3).load().await
}

async fn a_deadlocked_plugin_uses_up_one_limit(fixture: &Fixture) {
    let steps = [AgentStart, TurnStart, EditorChange].map(|tag| on(tag, stuck()));
    let host = fixture.with(json!(steps));
    let host = host.handler_limit(Duration::from_secs(2)).load().await;
    host.emitter().emit(AgentEvent::AgentStart).await;
    host.emitter().emit(AgentEvent::TurnStart).await;
    dispatch_empty_event(&snapshot(&host), EditorChange);
    let warnings = fixture.warnings.lines();
    assert_says(&warnings[0], &["stuck in its handler `AgentStart`"]);
    assert_says(&warnings[1], &["`TurnStart`", "already stuck"]);
    assert_says(&warnings[2], &["`EditorChange`", "already stuck"]);
}

async fn a_cancelled_run_does_not_wait_for_a_stuck_handler(fixture: &Fixture) {
    let steps = json!([
        on(TurnStart, json!([["wait", "gate"], ["note", "finished"]])),
        on(TurnStart, json!([["note", "second"]])),
    ]);
    let host = load_patient(fixture, steps).await;
    let emitter = ExtensionEmitter::new(snapshot(&host), host.plugin_set().keepalive());
    let cancelled = CancellationToken::new();
    emitter.set_cancellation(cancelled.clone());
    let emitted = emitter.emit(AgentEvent::TurnStart);
    fixture.journal.sees("waiting at gate").await;
    cancelled.cancel();
    emitted.await;
    fixture.journal.sees("second").await;
    fixture.journal.open("gate");
    fixture.journal.sees("finished").await;
    assert_eq!(fixture.warnings.lines(), [""; 0]);
}

async fn a_dropped_emit_does_not_hold_up_later_events(fixture: &Fixture) {
    let steps = json!([
        on(TurnStart, stuck()),
        on(AgentStart, json!([["note", "next"]]))
    ]);
    let emitter = load_patient(fixture, steps).await.emitter();
    drop(emitter.emit(AgentEvent::TurnStart));
    emitter.emit(AgentEvent::AgentStart).await;
    fixture.journal.sees("next").await;
}

async fn shutdown_does_not_wait_for_a_stuck_handler(fixture: &Fixture) {
    let steps = json!([on(TurnStart, stuck()), on(SessionShutdown, stuck())]);
    let host = load_patient(fixture, steps).await;
    host.start().await.unwrap();
    let _still_waiting = host.emitter().emit(AgentEvent::TurnStart);
    host.shutdown().await;
    assert_says(fixture.warnings.lines().concat(), &["left behind"]);
}

async fn a_cancelled_request_does_not_wait_for_a_stuck_handler(fixture: &Fixture) {
    let host = load_patient(fixture, json!([on(BeforeProviderRequest, stuck())])).await;
    let (hooks, options) = (host.hooks(), SimpleStreamOptions::default());
    options.signal.cancel();
    let patch =
        off_thread(move || hooks.before_request(&model("m"), &Default::default(), &options));
    assert!(patch.await.is_none());
}

async fn until(is_so: impl Fn() -> bool) {
    while !is_so() {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

async fn a_slow_command_is_shown_while_it_runs(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let statuses = host.bridge().extension_status_mailbox();
    let status = || statuses.get("extensions:libp");
    let watch = async {
        until(|| status().is_some()).await;
        assert_eq!(status().unwrap(), "libp is running its command `do`");
        fixture.journal.open("gate");
    };
    tokio::join!(play(&host, stuck()), watch).0.unwrap();
    assert_eq!((status(), fixture.warnings.lines().len()), (None, 0));
}

async fn a_crowded_out_handler_is_not_called_stuck(fixture: &Fixture) {
    struct NeverAnswers;
    #[async_trait::async_trait]
    impl rpi_extensions::RuntimeActionHost for NeverAnswers {
        async fn new_session(&self, _: Value) -> rpi_extensions::ActionResult {
            std::future::pending().await
        }
    }
    let steps = json!([on(
        ToolExecutionUpdate,
        json!([["action", "NewSession", {}]])
    )]);
    let host = fixture
        .with(steps)
        .actions(std::sync::Arc::new(NeverAnswers));
    let emitter = host.load().await.emitter();
    (0..70).for_each(|id| emitter.try_emit(update(id)));
    let _awaited = emitter.emit(AgentEvent::TurnStart);
    fixture.warnings.sees("wait in runtime actions").await;
    assert!(!fixture.warnings.lines().concat().contains("stuck"));
}

async fn a_flood_of_partials_is_bounded(fixture: &Fixture) {
    let tool = fixture.load_tools().await.tools().remove(0);
    let flood = json!([["repeat", 80, [["partial", {"$fill": 1 << 20}]]], ["note", "sent"], ["done", "end"]]);
    let journal = fixture.journal.clone();
    let on_update = std::sync::Arc::new(move |_| _ = journal.wait_for(1, "sent"));
    let call = tool.execute(
        "1",
        json!({"polls": [flood]}),
        Default::default(),
        on_update,
    );
    call.await.unwrap();
    assert_says(fixture.warnings.lines().concat(), &["some were dropped"]);
}

/// These tests disturb a whole process, so each has one of its own: a worker, or the test run again.
#[cfg(target_os = "linux")]
mod alone {
    use std::path::{Path, PathBuf};
    use std::process::Command;
    use std::{env, fs};

    use super::*;

    const FOLDER_VARIABLE: &str = "TEST_FOLDER";
    const LIMIT: Duration = Duration::from_secs(4);
    /// It refuses threads while the file `short` exists.
    const SHIM: &str = r#"
        #define _GNU_SOURCE
        #include <dlfcn.h>
        #include <errno.h>
        #include <unistd.h>
        int pthread_create(void *a, void *b, void *c, void *d) {
            int (*real)(void *, void *, void *, void *) = dlsym(RTLD_NEXT, "pthread_create");
            return access(SHORT, F_OK) == 0 ? EAGAIN : real(a, b, c, d);
        }"#;

    fn build_shim(folder: &Path) -> PathBuf {
        let [source, shim, short] = ["shim.c", "shim.so", "short"].map(|name| folder.join(name));
        fs::write(&source, format!("#define SHORT {short:?}\n{SHIM}")).unwrap();
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-w"]).arg(source);
        cc.args(["-ldl", "-o"]).arg(&shim);
        assert!(cc.status().unwrap().success());
        shim
    }

    fn in_own_process(name: &str, test: impl AsyncFnOnce(&Fixture, &Path)) {
        if let Some(folder) = env::var_os(FOLDER_VARIABLE) {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            let runtime = runtime.thread_keep_alive(Duration::ZERO).enable_all();
            let (runtime, fixture) = (runtime.build().unwrap(), Fixture::new(false));
            let test =
                async { tokio::time::timeout(TIMEOUT, test(&fixture, folder.as_ref())).await };
            return runtime.block_on(test).expect("the test hangs");
        }
        let folder = testing::ProbeDir::new();
        let shim = build_shim(folder.path());
        let output = Command::new(env::current_exe().unwrap())
            .args(["--exact", &format!("pressure::alone::{name}")])
            .env(FOLDER_VARIABLE, folder.path())
            .env("LD_PRELOAD", shim)
            .output();
        assert_says(
            String::from_utf8_lossy(&output.unwrap().stdout),
            &["1 passed"],
        );
    }

    fn has_spare_threads() -> bool {
        let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
        let mut names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
        names.any(|name| name.starts_with("rpi-ext-pool"))
    }

    #[test]
    fn a_shortage_of_threads_is_named_and_outlasted() {
        let name = "a_shortage_of_threads_is_named_and_outlasted";
        in_own_process(name, async |fixture, folder| {
            let steps = json!([
                ["tool", "t"],
                on(TurnStart, json!([])),
                on(SessionStart, json!([]))
            ]);
            let host = fixture.with(steps).handler_limit(LIMIT).load().await;
            fs::write(folder.join("short"), "").unwrap();
            until(|| !has_spare_threads()).await;
            let shortage = async {
                until(|| !fixture.warnings.lines().is_empty()).await;
                // The shortage has to last longer than the limit.
                tokio::time::sleep(LIMIT + LIMIT / 4).await;
                fs::remove_file(folder.join("short")).unwrap();
            };
            let call = fixture.poll(&host, "t", json!([["done", "fine"]]));
            let emitted = host.emitter().emit(AgentEvent::TurnStart);
            let (result, started, (), ()) = tokio::join!(call, host.start(), emitted, shortage);
            assert_eq!((result.unwrap(), started), ("fine".into(), Ok(())));
            let warnings = fixture.warnings.lines();
            assert_eq!(warnings.len(), 1, "{warnings:?}");
            assert_says(&warnings[0], &["cannot start a thread", "ulimit -u"]);
            let statuses = host.bridge().extension_status_mailbox();
            until(|| statuses.get("extensions:libp").is_none()).await;
        });
    }

    tests!(isolated: a_worker_with_no_thread_to_spare_still_polls);

    async fn a_worker_with_no_thread_to_spare_still_polls(fixture: &Fixture) {
        let folder = testing::ProbeDir::new();
        let isolation = fixture.isolation();
        let isolation = isolation.variable("LD_PRELOAD", build_shim(folder.path()));
        let builder = fixture.with(json!([["tool", "t"]]));
        let host = builder.isolate(isolation).load().await;
        fs::write(folder.path().join("short"), "").unwrap();
        let mut polls = vec![json!([["block_ms", 20]]); 5];
        polls.push(json!([["done", "fine"]]));
        let result = fixture.call(&host, "t", json!({"polls": polls})).await;
        assert_eq!(result.unwrap(), "fine");
    }

    #[test]
    fn suspended_time_is_not_counted() {
        in_own_process("suspended_time_is_not_counted", async |fixture, _| {
            let slow = json!([["wait", "gate"], ["block_ms", 300]]);
            let steps = json!([on(TurnStart, slow.clone()), on(SessionStart, slow)]);
            let host = fixture.with(steps).handler_limit(LIMIT).load().await;
            let suspend = async {
                fixture.journal.sees_times(2, "waiting at gate").await;
                let script = "sleep 0.1; kill -STOP $PPID; sleep 5; kill -CONT $PPID";
                let status = off_thread(move || Command::new("sh").args(["-c", script]).status());
                assert!(status.await.unwrap().success());
                fixture.journal.open("gate");
            };
            let emitted = host.emitter().emit(AgentEvent::TurnStart);
            tokio::join!(host.start(), emitted, suspend).0.unwrap();
            assert_eq!(fixture.warnings.lines(), [""; 0]);
        });
    }
}
