//! Child agents, independent runs and side questions.

use std::sync::Arc;

use futures::StreamExt;
use rpi_extensions::{Action, AgentSession, FakeHost, FakePlugin, SessionError, SessionEvent};
use rpi_plugin_sdk::{EVENT_HANDLER_ABORT, EventTag};
use serde_json::{Value, json};
use testing::Journal;

use super::{
    INDEPENDENT_RUN, MODEL, Script, act, action, open, registration, replies, spawn_prompt,
};
use crate::fixture::{Fixture, assert_says, on, text_of};

tests!(
    a_child_has_its_own_history_and_the_same_approval,
    a_child_ends_with_the_call_that_started_it,
    a_child_is_refused_past_its_limits,
    side_questions_leave_no_trace,
);

/// Starts a child with `args`, polls it to its end, and gives the last reply.
fn delegate(host: FakeHost, mut args: Value, journal: &Journal) -> Result<Value, String> {
    let (kind, key) = match args.get("input") {
        Some(_) => (Action::IndependentRun, "runId"),
        None => (Action::ChildAgent, "childId"),
    };
    args["op"] = "start".into();
    let id = host.action(kind, args)?[key].take();
    loop {
        let reply = host.action(kind, json!({"op": "poll", key: id}))?;
        if reply["status"] != "running" {
            journal.note(format!("child {}", reply["status"]));
            host.action(kind, json!({"op": "dispose", key: id}))?;
            return Ok(reply.to_string().into());
        }
        std::thread::yield_now();
    }
}

async fn open_delegating(fixture: &Fixture, more: Value) -> (AgentSession, Script) {
    let (script, journal) = (Script::default(), Arc::clone(&fixture.journal));
    let run = move |args, host| delegate(host, args, &journal);
    let fake = FakePlugin::new("parent").tool(
        "delegate_task",
        "Delegates",
        json!({"type": "object"}),
        run,
    );
    let plugins = script.add_to(fixture.with(registration(more)).fake(fake));
    (plugins.agent(MODEL).start().await.unwrap(), script)
}

async fn run_child(session: &AgentSession, args: Value) -> Result<Value, String> {
    let reply = session
        .call_tool("delegate_task", args, drop)
        .await
        .unwrap();
    let text = text_of(&reply.result);
    if reply.is_error {
        Err(text)
    } else {
        Ok(serde_json::from_str(&text).unwrap())
    }
}

async fn a_child_has_its_own_history_and_the_same_approval(fixture: &Fixture) {
    let guard = on(
        EventTag::ToolCall,
        json!([["if_input", "forbidden", [["return", EVENT_HANDLER_ABORT]]]]),
    );
    let (session, script) = open_delegating(fixture, json!([guard])).await;
    session.prompt("main").await.unwrap();
    let nested = action("ChildAgent", json!({"op": "start", "task": "again"}));
    script.calls(
        "a",
        json!([action("GetExecutionContext", json!({})), nested]),
    );
    script
        .calls("a", json!([["note", "forbidden"]]))
        .says("report");
    let reply = run_child(&session, json!({"task": "count geese", "tools": ["a"]}))
        .await
        .unwrap();

    let result = &reply["result"];
    assert_eq!(
        json!([
            reply["status"],
            result["status"],
            result["text"],
            result["turns"],
            result["turnLimited"]
        ]),
        json!(["done", "completed", "report", 3, false])
    );
    assert_eq!(script.offered(), ["a b delegate_task", "a", "a", "a"]);
    assert_says(
        script.messages(3).concat(),
        &["count geese", "blocked tool `a`"],
    );
    assert_eq!((script.messages(1).len(), session.messages().len()), (1, 2));
    let seen = replies(fixture);
    assert_eq!(seen[0].as_ref().unwrap()["childAgent"], false);
    assert_says(seen[1].as_ref().unwrap_err(), &["recursive child agents"]);

    script.calls("a", json!([]));
    let reply = run_child(&session, json!({"input": "exactly this", "maxTurns": 1}))
        .await
        .unwrap();
    assert_eq!(
        (&reply["result"]["turnLimited"], script.messages(4)),
        (&json!(true), vec!["user: exactly this".into()])
    );
}

async fn a_child_ends_with_the_call_that_started_it(fixture: &Fixture) {
    let (session, script) = open_delegating(fixture, json!([])).await;
    let call = json!({"type": "toolCall", "id": "c", "name": "delegate_task", "arguments": {"task": "wait"}});
    script
        .replies
        .lock()
        .push_back(vec![serde_json::from_value(call).unwrap()]);
    script.calls("a", json!([["wait", "never"]]));
    let run = spawn_prompt(&session, "go");
    fixture.journal.sees("waiting at never").await;
    session.cancel();
    assert!(matches!(run.await.unwrap(), Err(SessionError::Cancelled)));
    assert_eq!(fixture.journal.sees("child").await, r#"child "failed""#);
}

async fn a_child_is_refused_past_its_limits(fixture: &Fixture) {
    let (session, _) = open_delegating(fixture, json!([])).await;
    for (args, why) in [
        (json!({"task": " "}), "`task` must have 1 to 20000 bytes"),
        (json!({"task": "x", "maxTurns": 0}), "between 1 and 32"),
        (
            json!({"input": "x", "timeoutSeconds": 9}),
            "between 10 and 1800",
        ),
        (
            json!({"task": "x", "tools": ["delegate_task"]}),
            "not `delegate_task`",
        ),
    ] {
        assert_says(run_child(&session, args).await.unwrap_err(), &[why]);
    }
    let start = json!({"op": "start", "input": "x"});
    assert_says(
        act(fixture, &session, INDEPENDENT_RUN, start.clone())
            .await
            .unwrap_err(),
        &["live top-level tool"],
    );
    let many = super::tool_arguments(json!([["repeat", 17, [action(INDEPENDENT_RUN, start)]]]));
    session.call_tool("a", many, drop).await.unwrap();
    let started = replies(fixture).split_off(1);
    assert!(started[..16].iter().all(Result::is_ok));
    assert_says(started[16].as_ref().unwrap_err(), &["16 children"]);
}

async fn side_questions_leave_no_trace(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    session.prompt("about geese").await.unwrap();
    let mut events = session.events();
    let side = async |args| act(fixture, &session, "SideQuestion", args).await.unwrap();
    script.says("seven").says("grey");
    for question in ["how many?", "colour?"] {
        side(json!({"op": "start", "question": question})).await;
    }
    session.settled().await;

    let Some(SessionEvent::SideAnswer {
        question, answer, ..
    }) = events.next().await
    else {
        panic!("no side answer");
    };
    assert_eq!((&*question, answer), ("how many?", Ok("seven".into())));
    let status = side(json!({"op": "status"})).await;
    assert_eq!(
        json!([status["status"], status["text"]]),
        json!(["done", "grey"])
    );
    assert_eq!(
        script.messages(2),
        ["user: how many?", "assistant: seven", "user: colour?"]
    );
    assert_says(
        &script.requests()[2]["context"]["systemPrompt"],
        &["user: about geese"],
    );
    assert_eq!((&*script.offered()[2], session.messages().len()), ("", 2));
    assert_eq!(side(json!({"op": "clear"})).await["status"], "idle");
}
