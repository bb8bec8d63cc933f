//! What a service needs: handles to runs, a history of its own, and a host that knows its sessions.

use std::sync::{Arc, OnceLock};

use futures::{FutureExt, StreamExt};
use rpi_extensions::{Action, AgentSession, Entry, RunOutcome, SessionError, SessionEvent};
use rpi_plugin_sdk::EventTag;
use serde_json::json;
use testing::TIMEOUT;

use super::model::{rig, says};
use super::{MODEL, Script, action, ask_tool, builder, open, play, registration, spawn_prompt};
use crate::fixture::{Fixture, assert_says, on};

tests!(
    one_run_is_cancelled_alone,
    dropping_a_prompt_cancels_its_run,
    a_host_counts_and_rolls_out_to_its_sessions,
    a_graceful_shutdown_lets_runs_end,
    an_action_may_call_back_into_its_session_from_any_step;
    in_process: a_veto_leaves_nothing_to_wait_for, a_database_can_hold_the_history, a_slow_reader_learns_what_it_missed,
);

async fn one_run_is_cancelled_alone(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    let events = session.events_by_run();
    script.calls("a", json!([["wait", "never"]]));
    let start = async |text| session.start_run(text).await.unwrap();
    let runs = [
        start("first").await,
        start("second").await,
        start("third").await,
    ];
    fixture.journal.sees("waiting at never").await;
    for run in [&runs[1], &runs[0]] {
        run.cancel();
        assert_eq!(run.ended().await.outcome, RunOutcome::Cancelled);
    }
    assert_eq!(
        runs[2].ended().await.outcome,
        RunOutcome::Completed("finished".into())
    );
    session.close().await;

    let events: Vec<_> = events.collect().await;
    let runs_that_show = |text| {
        let showing = events
            .iter()
            .filter(|(_, it)| format!("{it:?}").contains(text));
        let mut ids: Vec<_> = showing.map(|(run, _)| run.as_deref().unwrap()).collect();
        ids.dedup();
        ids
    };
    assert_eq!(runs_that_show(r#"Text("first")"#), [runs[0].id()]);
    assert_eq!(runs_that_show(r#"Text("second")"#), [""; 0]);
    assert_eq!(runs_that_show("finished"), [runs[2].id()]);
}

async fn dropping_a_prompt_cancels_its_run(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    script.calls("a", json!([["wait", "never"]]));
    let prompt = spawn_prompt(&session, "first");
    fixture.journal.sees("waiting at never").await;
    prompt.abort();
    assert_eq!(session.prompt("second").await.unwrap(), "finished");
}

async fn a_database_can_hold_the_history(fixture: &Fixture) {
    let (builder, seen) = rig(fixture, |_, _| says("the answer"));
    let first = builder.start().await.unwrap();
    first.prompt("the question").await.unwrap();
    play(
        &first,
        json!([["action", "SetSessionName", {"name": "Geese"}]]),
    )
    .await;
    first.steer("the advice").unwrap();
    first.close().await;
    let rows = seen.events(|event| match event {
        SessionEvent::EntryAdded(entry) => Some(json!(entry).to_string()),
        _ => None,
    });
    let entries: Vec<Entry> = (rows.iter().map(|row| serde_json::from_str(row).unwrap())).collect();
    assert_eq!(entries, first.entries());

    let (builder, seen) = rig(fixture, |_, _| says("fine"));
    let second = builder.entries(entries).start().await.unwrap();
    second.prompt("go on").await.unwrap();
    assert_says(
        seen.last_request(),
        &["the question", "the answer", "the advice"],
    );
    assert_eq!(second.name().as_deref(), Some("Geese"));
}

async fn a_veto_leaves_nothing_to_wait_for(fixture: &Fixture) {
    let send = action("SendUserMessage", json!({"text": "work"}));
    let late = json!(["thread", [["wait", "go"], send]]);
    let veto = json!([send, late, ["return", rpi_plugin_sdk::EVENT_HANDLER_ABORT]]);
    let (session, script) = open(fixture, json!([on(EventTag::SessionStart, veto)])).await;
    assert!(matches!(
        session.start_plugins().await,
        Err(SessionError::Veto(_))
    ));
    fixture.journal.open("go");
    fixture.journal.sees("session is closed").await;
    session.settled().await;
    assert_eq!(script.requests().len(), 0);
}

async fn a_slow_reader_learns_what_it_missed(fixture: &Fixture) {
    let (session, _) = open(fixture, json!([])).await;
    let events = session.events();
    for _ in 0..4100 {
        session.set_active_tools(["a"]).unwrap();
    }
    session.close().await;
    let events: Vec<_> = events.collect().await;
    assert!(matches!(events[0], SessionEvent::Missed(4)) && events.len() == 4097);
}

async fn a_host_counts_and_rolls_out_to_its_sessions(fixture: &Fixture) {
    let plugins = fixture.with(registration(json!([])));
    let host = Script::default().add_to(plugins).load().await;
    let open = async |id| host.agent(MODEL).id(id).start().await.unwrap();
    let [ada, bob, gone] = [open("ada").await, open("bob").await, open("gone").await];
    drop(gone);
    assert_eq!(
        Vec::from_iter(host.sessions().iter().map(AgentSession::id)),
        ["ada", "bob"]
    );
    for session in [&ada, &bob] {
        ask_tool(session, "").await;
    }
    assert_eq!(host.health()[0].calls, 2);

    fixture.probe("p", json!([["command", "new"]]));
    assert_eq!(host.roll_out().await.problems(), [""; 0]);
    for session in [&ada, &bob] {
        session.command("/new").await.unwrap();
    }
}

async fn a_graceful_shutdown_lets_runs_end(fixture: &Fixture) {
    let goodbye = on(EventTag::SessionShutdown, json!([["note", "goodbye"]]));
    let script = Script::default();
    let plugins = script.add_to(fixture.with(registration(json!([goodbye]))));
    let host = plugins.load().await;
    let session = host.agent(MODEL).start().await.unwrap();
    script.calls("a", json!([["wait", "go"]]));
    let run = spawn_prompt(&session, "first");
    fixture.journal.sees("waiting at go").await;

    let mut shutdown = std::pin::pin!(host.shutdown_gracefully(TIMEOUT));
    assert!(shutdown.as_mut().now_or_never().is_none());
    assert!(matches!(
        session.prompt("late").await,
        Err(SessionError::Closed)
    ));
    assert_says(host.agent(MODEL).start().await.unwrap_err(), &["shut down"]);
    fixture.journal.open("go");
    shutdown.await;
    assert_eq!(run.await.unwrap().unwrap(), "finished");
    assert_eq!(fixture.journal.starting_with("goodbye").len(), 1);
    assert!(host.sessions().is_empty());
}

async fn an_action_may_call_back_into_its_session_from_any_step(fixture: &Fixture) {
    for tag in [
        EventTag::SessionStart,
        EventTag::TurnEnd,
        EventTag::SessionShutdown,
    ] {
        let shared = Arc::new(OnceLock::<AgentSession>::new());
        let inside = Arc::clone(&shared);
        let serve = move |_| {
            let session = inside.get().unwrap().clone();
            async move {
                let _ = session.start_plugins().await;
                let refused = session.prompt("from inside").await.unwrap_err();
                session.settled().await;
                session.close().await;
                Ok(format!("{tag:?}: {refused}").into())
            }
        };
        let (builder, _) = builder(
            fixture,
            json!([on(tag, json!([action("Fork", json!({}))]))]),
        );
        let session = builder
            .on_action(Action::Fork, serve)
            .start()
            .await
            .unwrap();
        shared.set(session.clone()).unwrap();
        let _ = session.prompt("go").await;
        session.close().await;
        let why = match tag {
            EventTag::SessionShutdown => "the session is closed",
            _ => "an action cannot wait",
        };
        fixture.journal.sees(&format!("{tag:?}: {why}")).await;
    }
}
