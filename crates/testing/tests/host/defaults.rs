//! Isolation with no settings and no other program, and what plugins must not notice of it.

use std::time::Duration;

use rpi_agent::AgentEvent;
use rpi_extensions::{ExtensionHost, Isolation, LogKind, PluginLog};
use rpi_plugin_sdk::EventTag::TurnStart;
use serde_json::json;

use crate::fixture::{Fixture, ask, assert_says, on, play};

tests!(isolated:
    this_test_program_is_its_own_worker,
    a_slow_handler_is_logged_and_skipped_but_not_killed,
    a_cancelled_call_spares_a_healthy_one,
    #[cfg(unix)] // It needs a Unix shell.
    subagent_variables_reach_the_plugins_of_that_session_alone,
    #[cfg(unix)]
    a_saved_variable_reaches_only_its_plugin,
    #[cfg(target_os = "linux")]
    a_worker_has_what_rust_sets_up_in_main,
    #[cfg(target_os = "linux")]
    a_child_gets_to_finish_at_exit,
);

async fn this_test_program_is_its_own_worker(fixture: &Fixture) {
    let builder = ExtensionHost::builder().ignore_user_settings().log(None);
    let isolation = Isolation::from_env().registration_limit(testing::TIMEOUT);
    let host = builder
        .isolate(isolation)
        .file(fixture.probe("p", json!([["command", "do"]])))
        .load()
        .await;
    assert_says(
        play(&host, json!(["segfault"])).await.unwrap_err(),
        &[testing::system::SEGFAULT],
    );
    assert_ne!(ask(&host, "$pid").await, u64::from(std::process::id()));
}

async fn a_slow_handler_is_logged_and_skipped_but_not_killed(fixture: &Fixture) {
    let log = PluginLog::at(fixture.probes.path().join("plugins.log"));
    let settings = fixture.probes.path().join("no user/plugins.toml");
    std::fs::create_dir(settings.parent().unwrap()).unwrap();
    std::fs::write(
        settings,
        "default.limits = { cancel_grace = '1ms', hang_grace = '1h' }",
    )
    .unwrap();
    let steps = json!([
        ["command", "do"],
        on(TurnStart, json!([["wait", "service"], "count"]))
    ]);
    let builder = fixture
        .with(steps)
        .isolate(Isolation::all().registration_limit(testing::TIMEOUT));
    let host = builder
        .handler_limit(Duration::from_secs(2))
        .log(Some(log.clone()))
        .load()
        .await;
    for _ in 0..2 {
        host.emitter().emit(AgentEvent::TurnStart).await;
    }
    fixture.journal.open("service");
    while ask(&host, "$count").await < 2 {
        host.emitter().emit(AgentEvent::TurnStart).await;
    }
    assert_eq!(host.health()[0].restarts, 0);
    let kinds = Vec::from_iter(log.entries().unwrap().into_iter().map(|entry| entry.kind));
    assert!(kinds.contains(&LogKind::Alert), "{kinds:?}");
}

async fn a_cancelled_call_spares_a_healthy_one(fixture: &Fixture) {
    let builder = fixture.with(json!([["tool", "t"], ["command", "do"]]));
    let host = builder
        .isolate(fixture.isolation().cancel_grace(Duration::ZERO))
        .load()
        .await;
    let [stalled, healthy] = ["never", "page"].map(|gate| {
        fixture.start(
            &host,
            "t",
            json!({"polls": [[["wait", gate], ["done", gate]]]}),
        )
    });
    fixture.journal.sees_times(2, "waiting at").await;
    stalled.signal.cancel();
    stalled.task.await.unwrap().unwrap_err();
    // This outlasts several of the host's looks at the cancelled call.
    play(&host, json!([["block_ms", 200]])).await.unwrap();
    fixture.journal.open("page");
    assert_eq!(healthy.task.await.unwrap().unwrap(), "page");
    fixture.warnings.sees("did not end a cancelled call").await;
}

/// What the shell `line` comes to, when the `tool` of a plugin starts it.
#[cfg(unix)]
async fn shell(fixture: &Fixture, host: &ExtensionHost, tool: &str, line: &str) -> String {
    let steps = json!([["try", {"it": line}], ["done", "$last"]]);
    fixture.poll(host, tool, steps).await.unwrap()
}

#[cfg(unix)]
async fn subagent_variables_reach_the_plugins_of_that_session_alone(fixture: &Fixture) {
    let name = rpi_plugin_sdk::SUBAGENT_PARENT_TRACE_ID_ENV;
    let starter = fixture.probe("starter", json!([["tool", "start"]]));
    let host = fixture
        .with(json!([["command", "do"]]))
        .file(&starter)
        .load()
        .await;
    let other = fixture.with(json!([])).file(&starter).load().await;
    let has_it = format!("test \"${name}\" = trace");
    play(
        &host,
        json!([
            ["set_variable", name, "trace"],
            ["set_variable", "OTHER", "x"]
        ]),
    )
    .await
    .unwrap();
    assert_eq!(shell(fixture, &host, "start", &has_it).await, "it=ok");
    assert_eq!(
        shell(fixture, &host, "start", "printenv OTHER").await,
        "it=-1"
    );
    assert_eq!(shell(fixture, &other, "start", &has_it).await, "it=-1");
    play(&host, json!([["set_variable", name]])).await.unwrap();
    assert_eq!(shell(fixture, &host, "start", &has_it).await, "it=-1");
}

#[cfg(unix)]
async fn a_saved_variable_reaches_only_its_plugin(fixture: &Fixture) {
    let settings = fixture.probes.path().join("no user/plugins.toml");
    std::fs::create_dir(settings.parent().unwrap()).unwrap();
    std::fs::write(settings, "plugin.p.env.SEARCH_KEY = 'sesame'").unwrap();
    let other = fixture.probe("other", json!([["tool", "other"]]));
    let host = fixture
        .with(json!([["tool", "mine"]]))
        .file(other)
        .load()
        .await;
    assert_eq!(
        shell(fixture, &host, "mine", "test $SEARCH_KEY = sesame").await,
        "it=ok"
    );
    assert_eq!(
        shell(fixture, &host, "other", "printenv SEARCH_KEY").await,
        "it=-1"
    );
    assert!(!format!("{:?}", host.report()).contains("sesame"));
}

#[cfg(target_os = "linux")]
async fn a_worker_has_what_rust_sets_up_in_main(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    assert_eq!(
        shell(fixture, &host, "polled", "kill -PIPE $PPID").await,
        "it=ok"
    );
    let overflow = play(&host, json!(["overflow_stack"])).await.unwrap_err();
    assert_says(overflow, &["has overflowed its stack"]);
    let segfault = play(&host, json!(["segfault"])).await.unwrap_err();
    assert!(!segfault.to_string().contains("overflowed"), "{segfault}");
    let chained = play(&host, json!(["chain_fault_handler", "segfault"])).await;
    assert_says(chained.unwrap_err(), &[testing::system::SEGFAULT]);
}

#[cfg(target_os = "linux")]
async fn a_child_gets_to_finish_at_exit(fixture: &Fixture) {
    let (host, saved) = (
        fixture.load_tools().await,
        fixture.probes.path().join("saved"),
    );
    let is_running = "grep -q '^State:.[RS]' /proc/$PPID/status";
    let child = format!(
        "(while {is_running}; do sleep 0.01; done; echo > '{}') &",
        saved.display()
    );
    assert_eq!(shell(fixture, &host, "polled", &child).await, "it=ok");
    host.shutdown().await;
    assert!(saved.exists());
}
