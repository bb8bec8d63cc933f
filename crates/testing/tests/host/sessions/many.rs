//! Many sessions on one host, and what an operator sees of them.

use std::fs;

use rpi_extensions::{AgentSession, ExtensionHost, RunState};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};

use super::{MODEL, Script, act, ask_tool, play, registration};
use crate::fixture::{Fixture, assert_says, on};

tests!(
    nothing_of_one_session_is_visible_to_another,
    dropping_a_session_shuts_its_plugins_down,
    one_plugin_is_reloaded_alone;
    isolated: a_worker_starts_when_its_session_needs_it, health_counts_calls_failures_and_restarts,
    #[cfg(target_os = "linux")] a_sandboxed_worker_starts_when_it_is_needed,
);

async fn host(fixture: &Fixture, more: Value) -> ExtensionHost {
    Script::default()
        .add_to(fixture.with(registration(more)))
        .load()
        .await
}

async fn open_as(fixture: &Fixture, host: &ExtensionHost, user: &str) -> AgentSession {
    let cwd = fixture.probes.path().join(user);
    fs::create_dir_all(&cwd).unwrap();
    host.agent(MODEL).id(user).cwd(cwd).start().await.unwrap()
}

async fn nothing_of_one_session_is_visible_to_another(fixture: &Fixture) {
    let host = host(
        fixture,
        json!([["before_agent_start", [["note", "hook $input"]]]]),
    )
    .await;
    let (ada, bob) = (
        open_as(fixture, &host, "ada").await,
        open_as(fixture, &host, "bob").await,
    );
    assert_eq!(
        [
            ask_tool(&ada, "$count").await,
            ask_tool(&ada, "$count").await,
            ask_tool(&bob, "$count").await
        ],
        ["1", "2", "1"]
    );
    play(
        &ada,
        json!([
            ["action", "AppendEntry", {"customType": "x"}],
            ["action", "SetActiveTools", {"tools": ["b"]}],
            ["action", "SetStatus", {"key": "k", "value": "ada's"}],
        ]),
    )
    .await;
    assert_eq!(
        act(
            fixture,
            &bob,
            "GetSessionBranch",
            json!({"customTypes": ["x"]})
        )
        .await
        .unwrap()["count"],
        0
    );
    assert_eq!(bob.active_tools(), ["a", "b"]);
    assert_eq!(
        bob.plugins().bridge().extension_status_mailbox().get("k"),
        None
    );

    for (round, session) in [&ada, &bob].into_iter().enumerate() {
        session.prompt("same").await.unwrap();
        let id = format!(r#""sessionId":"{}""#, session.id());
        assert_says(&fixture.journal.starting_with("hook")[round], &[&id]);
        assert_says(
            ask_tool(session, "$input").await,
            &[&id, &json!(session.cwd()).to_string()],
        );
        if fixture.is_isolated {
            assert_eq!(
                ask_tool(session, "$session $cwd").await,
                format!("{} {}", session.id(), session.cwd().display())
            );
        }
    }
    ada.close().await;
    assert_eq!(bob.prompt("still here").await.unwrap(), "finished");
}

async fn dropping_a_session_shuts_its_plugins_down(fixture: &Fixture) {
    let host = host(
        fixture,
        json!([on(EventTag::SessionShutdown, json!([["note", "goodbye"]]))]),
    )
    .await;
    let session = open_as(fixture, &host, "ada").await;
    ask_tool(&session, "").await;
    drop(session);
    fixture.journal.sees("goodbye").await;
}

async fn one_plugin_is_reloaded_alone(fixture: &Fixture) {
    let other = |version: &str| {
        fixture.probe(
            "q",
            json!([["note", format!("q {version}")], ["command", version]]),
        )
    };
    let plugins = fixture
        .with(registration(json!([["note", "p loaded"]])))
        .file(other("old"));
    let host = Script::default().add_to(plugins).load().await;
    let session = open_as(fixture, &host, "ada").await;
    ask_tool(&session, "").await;
    let loads_of_p = fixture.journal.starting_with("p loaded").len();

    other("new");
    assert_eq!(host.reload_plugin("q").await.unwrap().problems(), [""; 0]);
    assert!(
        session.command("/new").await.is_err(),
        "a session keeps its build until it reloads"
    );
    session.plugins().reload_plugin("libq").await.unwrap();
    session.command("/new").await.unwrap();
    assert_eq!(ask_tool(&session, "$count").await, "2");
    assert_eq!(fixture.journal.starting_with("p loaded").len(), loads_of_p);
    assert_says(
        host.reload_plugin("r").await.unwrap_err(),
        &["`r`", "libp, libq"],
    );
}

async fn a_worker_starts_when_its_session_needs_it(fixture: &Fixture) {
    let started = on(
        EventTag::SessionStart,
        json!([["note", "p started in $session"]]),
    );
    let other = fixture.probe("q", json!([["note", "q registered"], ["tool", "c"]]));
    let plugins = fixture
        .with(registration(json!([["note", "p registered"], started])))
        .file(other);
    let host = Script::default().add_to(plugins).load().await;
    let session = open_as(fixture, &host, "ada").await;
    let states = || Vec::from_iter(session.plugins().health().iter().map(|health| health.state));
    assert_eq!(
        (fixture.journal.lines().len(), &states()[..2]),
        (2, &[RunState::Idle; 2][..])
    );

    session.prompt("go").await.unwrap();
    assert_eq!(
        fixture.journal.lines()[2..],
        ["p registered", "p started in ada"]
    );
    assert_eq!(states()[..2], [RunState::Running, RunState::Idle]);
}

#[cfg(target_os = "linux")]
async fn a_sandboxed_worker_starts_when_it_is_needed(fixture: &Fixture) {
    let host = fixture.builder().file(testing::plugin("sample-count"));
    let host = Script::default().add_to(host).load().await;
    let open = async |user| {
        let cwd = fixture.probes.path().join(user);
        fs::create_dir(&cwd).unwrap();
        let session = host
            .agent(MODEL)
            .cwd(cwd)
            .sandbox(rpi_extensions::Sandbox::new());
        session.start().await.unwrap()
    };
    // From the first session, the host learns what the plugin registers in this sandbox.
    open("ada").await.close().await;
    let session = open("bob").await;
    let state = || session.plugins().health()[0].state;
    session.prompt("go").await.unwrap();
    assert_eq!(state(), RunState::Idle);
    let reply = session.call_tool("count", json!({"to": 1}), drop).await;
    assert!(!reply.unwrap().is_error);
    assert_eq!(state(), RunState::Running);
}

async fn health_counts_calls_failures_and_restarts(fixture: &Fixture) {
    let session = open_as(fixture, &host(fixture, json!([])).await, "ada").await;
    let health = || session.plugins().health().remove(0);
    assert!(session.command(r#"/do ["abort"]"#).await.is_err());
    assert_eq!(health().state, RunState::Crashed);
    play(&session, json!([])).await;
    let health = health();
    assert_eq!(
        (health.state, health.restarts, health.calls, health.failures),
        (RunState::Running, 1, 2, 1)
    );
    assert!(health.plugin == "libp" && !health.time.is_zero());
}
