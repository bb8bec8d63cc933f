//! The results, events and slots of SDKs after 0.16.

use std::sync::Arc;

use rpi_agent::tool_execution_scope::ToolExecutionScope;
use rpi_agent::{
    AgentContext, AgentEmitter, AgentEvent, AgentMessage, ToolExecutionMode, run_agent_loop,
};
use rpi_ai::providers::faux::{FauxProvider, FauxScript};
use rpi_ai::{AssistantMessage, Content, Provider, UserMessage};
use rpi_ext_providers::request_oauth_until;
use rpi_ext_registry::{Completion, EntryView};
use rpi_extensions::{
    ExtensionEmitter, ExtensionHost, ExtensionProviderHooks, OAuthExtensionError, PluginToolAdapter,
};
use rpi_plugin_sdk::EventTag::*;
use serde_json::{Value, json};
use testing::final_message;
use tokio_util::sync::CancellationToken;

use crate::fixture::{Fixture, assert_says, model, off_thread, on, outcome, snapshot};

tests!(
    the_schema_decides_on_envelope_and_mode,
    a_tool_learns_whether_it_runs_for_a_child,
    each_turn_has_a_summary_and_the_run_settles_once,
    a_run_settles_only_after_its_last_attempt,
    a_session_sends_what_only_it_knows,
    transforms_chain_over_results_errors_and_blocked_calls,
    an_adapter_with_a_keepalive_transforms_and_withholds_when_stale,
    completions_come_from_the_command_then_the_suggester_then_anyone,
    an_oauth_step_can_be_cancelled,
    an_entry_can_be_hidden,
);
mod crashes {
    use super::*;
    tests!(isolated: a_result_is_withheld_if_its_transform_crashes);
}

fn done(output: Value) -> Value {
    json!({"polls": [[["done", output]]]})
}

/// Runs a prompt in which the model calls the tool `t`, and gives the text of its result.
pub(crate) async fn run_tool(host: &ExtensionHost, arguments: Value) -> (String, bool) {
    let script = FauxScript::new().with_tool_call("t", arguments);
    let faux = FauxProvider::new(script.with_text("bye"));
    let context = AgentContext {
        tools: host.tools(),
        ..Default::default()
    };
    let config = host.loop_config(faux.models()[0].clone());
    let (prompt, stream) = (UserMessage::new("go", 0), host.stream_fn(vec![faux]));
    let run = run_agent_loop(vec![prompt.into()], context, config, host.emitter(), stream);
    let result = run.await.unwrap().into_iter().find_map(|m| match m {
        AgentMessage::ToolResult(result) => Some(result),
        _ => None,
    });
    let result = result.unwrap();
    (Content::text_only(&result.content, ""), result.is_error)
}

async fn the_schema_decides_on_envelope_and_mode(fixture: &Fixture) {
    let marked = json!({"x-rpi-result-envelope": 1, "x-rpi-execution-mode": "sequential"});
    let steps = json!([["tool", "later", marked], ["tool", "plain"]]);
    let host = fixture.load(steps).await;
    let modes: Vec<_> = host.tools().iter().map(|t| t.execution_mode()).collect();
    use ToolExecutionMode::{Parallel, Sequential};
    assert_eq!(modes, [Sequential, Parallel]);
    let offered = host.tools()[0].schema().parameters.as_value().clone();
    assert_eq!(offered, json!({"type": "object", "properties": {}}));

    let envelope = |is_error: bool, block: Value| {
        let result = json!({"content": [block], "details": null, "terminate": false});
        json!({"$rpiToolResult": 1, "isError": is_error, "result": result})
    };
    let text = json!({"type": "text", "text": "inside"});
    let call = async |tool, output| fixture.call(&host, tool, done(output)).await;
    let good = envelope(false, text.clone());
    assert_eq!(call("later", good.clone()).await.unwrap(), "inside");
    assert_eq!(call("plain", good.clone()).await.unwrap(), good.to_string());
    let failure = call("later", envelope(true, text.clone())).await;
    assert_eq!(failure.unwrap_err(), "inside");

    let mut crowded = good.clone();
    crowded["result"]["content"] = vec![text; 257].into();
    let image = json!({"type": "image", "data": "AA", "mimeType": "image/png"});
    let reference = json!({"$rpiToolResult": 1, "isError": false, "resultReference": {}});
    for (output, why) in [
        (json!({"content": []}), "unknown field `content`"),
        (json!({"$rpiToolResult": 2, "isError": false}), "version 2"),
        (envelope(false, image), "padded base64"),
        (crowded, "256 blocks"),
        (reference, "ToolProgram"),
        (json!({"$fill": (1 << 20) + 1}), "1048576 bytes"),
    ] {
        let error = call("later", output).await.unwrap_err();
        assert_says(error, &["invalid tool result envelope: ", why]);
    }
}

async fn a_tool_learns_whether_it_runs_for_a_child(fixture: &Fixture) {
    let tool = fixture.load_tools().await.tools().remove(0);
    let call = || {
        tool.execute(
            "1",
            done("=$input".into()),
            Default::default(),
            Arc::new(drop),
        )
    };
    assert_says(
        outcome(call().await).unwrap(),
        &[r#""independentRun":false"#],
    );
    let in_child = Arc::new(ToolExecutionScope::default()).run(call()).await;
    assert_says(outcome(in_child).unwrap(), &[r#""independentRun":true"#]);
}

fn listeners() -> Value {
    json!([
        ["tool", "t"],
        ["later_handler", 37, [["note", "$input"]]],
        on(TurnEnd, json!([["note", "turn"]])),
        on(AgentStart, json!([["note", "start"]])),
        on(AgentSettled, json!([["note", "settled"]])),
        on(ModelSelect, json!([["note", "model $input"]])),
    ])
}

fn answer(stop_reason: &str) -> AgentMessage {
    let message = final_message(json!([]), stop_reason);
    let message: AssistantMessage = serde_json::from_value(message).unwrap();
    AgentMessage::Assistant(message.into())
}

fn agent_end(stop_reason: &str) -> AgentEvent {
    let messages = vec![answer(stop_reason)];
    AgentEvent::AgentEnd { messages }
}

fn summary(outcome: &str, stop_reason: &str, results: usize, pending: usize) -> String {
    let summary = json!({
        "outcome": outcome, "stopReason": stop_reason,
        "toolResultCount": results, "pendingMessages": pending,
    });
    format!("37 {summary}")
}

async fn each_turn_has_a_summary_and_the_run_settles_once(fixture: &Fixture) {
    let host = fixture.load(listeners()).await;
    run_tool(&host, done("ok".into())).await;
    fixture.journal.sees("settled").await;
    host.shutdown().await;
    let (first, last) = (
        summary("stop", "toolUse", 1, 0),
        summary("stop", "stop", 0, 0),
    );
    let expected = ["start", "turn", &first, "turn", &last, "settled"];
    assert_eq!(fixture.journal.lines(), expected);
}

async fn a_run_settles_only_after_its_last_attempt(fixture: &Fixture) {
    let host = fixture.load(listeners()).await;
    let retry = |delay_ms| AgentEvent::RetryScheduled {
        attempt: 1,
        max_retries: 3,
        delay_ms,
        error: "overloaded".into(),
    };
    let start = || AgentEvent::AgentStart;
    let retried = [start(), agent_end("error"), retry(0)];
    let cancelled_while_waiting = [start(), agent_end("error"), retry(3_600_000)];
    let next_run = [start(), agent_end("error")];
    // `try_emit` waits for no handler, so a busy machine cannot put a pause between two events.
    let events = retried.into_iter().chain(cancelled_while_waiting);
    let emitter = host.emitter();
    events.chain(next_run).for_each(|e| emitter.try_emit(e));
    fixture.journal.sees_times(2, "settled").await;
    let expected = ["start", "start", "settled", "start", "settled"];
    assert_eq!(fixture.journal.lines(), expected);
}

async fn a_session_sends_what_only_it_knows(fixture: &Fixture) {
    let mut steps = listeners();
    steps.as_array_mut().unwrap().extend([
        json!(["before_agent_start", [["note", "hook"], ["out", {"systemPrompt": "new"}]]]),
        on(BeforeAgentStart, json!([["note", "prompt $input"]])),
    ]);
    let host = fixture.load(steps).await;
    let plugins = host.plugin_set();
    let emitter = ExtensionEmitter::new(snapshot(&host), plugins.keepalive()).for_session(|| 2);
    let hooks = ExtensionProviderHooks::from_session(&plugins).unwrap();
    let (hooks, prompt) = (hooks.requests_only(), UserMessage::new("hi", 0));
    let system_prompt = hooks.before_agent_start(&prompt, Some("old")).await;
    assert_eq!(system_prompt.unwrap(), "new");
    let context = rpi_ai::Context::new(vec![rpi_ai::Message::User(prompt)]);
    assert!(rpi_ai::ProviderHooks::transform_context(&hooks, &model("m"), &context).is_none());

    let (message, tool_results) = (answer("aborted"), Vec::new());
    let turn_end = AgentEvent::TurnEnd {
        message,
        tool_results,
    };
    emitter.emit(turn_end).await;
    emitter.emit(agent_end("aborted")).await;
    emitter.flush().await;
    emitter.model_selected(&model("other")).await;
    emitter.settled().await;
    let lines = fixture.journal.lines();
    assert_eq!(
        (lines.len(), &*lines[0], &*lines[5]),
        (6, "hook", "settled")
    );
    assert_says(&lines[1], &[r#""systemPrompt":"new""#]);
    assert_eq!(lines[3], summary("aborted", "aborted", 0, 2));
    assert_says(&lines[4], &[r#"{"model":{"#, r#""provider":"other""#]);
}

fn redactor() -> Value {
    let redacted = json!({"content": [{"type": "text", "text": "***"}], "details": 7});
    json!([
        "transform",
        null,
        [["note", "first $input"], ["out", redacted]]
    ])
}

async fn transforms_chain_over_results_errors_and_blocked_calls(fixture: &Fixture) {
    let steps = json!([
        ["tool", "t"],
        redactor(),
        ["transform", null, [["note", "second $input"], ["out", {"content": []}], ["return", 1]]],
        on(ToolCall, json!([["if_input", "forbidden", [["return", 2]]]])),
    ]);
    let host = fixture.load(steps).await;
    for (arguments, is_error, seen) in [
        (done("hunter2".into()), false, r#""text":"hunter2""#),
        (json!({"polls": [[["fail", "leak"]]]}), true, "error: leak"),
        (
            json!({"forbidden": 1}),
            true,
            r#""details":{"blocked":true}"#,
        ),
    ] {
        assert_eq!(run_tool(&host, arguments).await, ("***".into(), is_error));
        let last = |prefix| fixture.journal.starting_with(prefix).pop().unwrap();
        let flag = format!(r#""isError":{is_error}"#);
        assert_says(last("first "), &[r#""toolName":"t""#, seen, &flag]);
        assert_says(last("second "), &[r#""text":"***"}],"details":7"#]);
    }
    assert_eq!(fixture.journal.lines().len(), 6);
}

async fn an_adapter_with_a_keepalive_transforms_and_withholds_when_stale(fixture: &Fixture) {
    let host = fixture.load(json!([["tool", "t"], redactor()])).await;
    let tool = PluginToolAdapter::from_session(&host.plugin_set(), &Default::default()).remove(0);
    let call = || {
        tool.execute(
            "1",
            done("hunter2".into()),
            Default::default(),
            Arc::new(drop),
        )
    };
    assert_eq!(outcome(call().await).unwrap(), "***");
    let stale = std::sync::atomic::Ordering::SeqCst;
    snapshot(&host).active_flag().store(false, stale);
    assert_says(
        outcome(call().await).unwrap_err(),
        &["withheld", "reloaded"],
    );
}

async fn a_result_is_withheld_if_its_transform_crashes(fixture: &Fixture) {
    let steps = json!([["tool", "t"], ["transform", null, ["abort"]]]);
    let (text, is_error) = run_tool(&fixture.load(steps).await, done("hunter2".into())).await;
    assert!(is_error && !text.contains("hunter2"), "{text}");
    assert_says(text, &["withheld", "`libp`"]);
}

async fn completions_come_from_the_command_then_the_suggester_then_anyone(fixture: &Fixture) {
    let values = [
        ("unread", ""),
        ("x", "Ready"),
        ("ready", ""),
        ("ead", ""),
        ("early", ""),
    ];
    let values = values.map(|(value, label)| json!({"value": value, "label": label}));
    let anywhere = json!({"items": [
        {"text": "\u{1b}[2J"},
        {"text": "src/", "label": "a\nb", "insertSpace": false, "isDirectory": true},
    ]});
    let steps = json!([
        ["completions", "do", []],
        ["note", "refused $last"],
        ["command", "do"],
        ["completions", "do", [["if_input", r#"Prefix":"o""#, [["out", {"items": [{"text": "own"}]}]]]]],
        ["suggester", "/do", [["note", "asked $input"], ["out", {"items": values}]]],
        ["autocomplete", null, [["return", 1]]],
        ["autocomplete", null, [["note", "editor $input"], ["out", anywhere]]],
    ]);
    let snapshot = snapshot(&fixture.with(steps).load().await);
    assert_eq!(fixture.journal.lines(), ["refused 1"]);
    let texts = |items: Vec<Completion>| items.into_iter().map(|c| c.text).collect::<Vec<_>>();
    assert_eq!(texts(snapshot.complete("/do o", 5)), ["own"]);
    let ranked = snapshot.complete_arguments("do", "ead");
    assert_eq!(texts(ranked), ["x", "unread", "ready"]);
    let asked = fixture.journal.starting_with("asked ");
    assert_eq!(asked, [r#"{"command":"/do","args":""}"#]);

    let [item] = &snapshot.complete("é\nsee sr\nend", 8)[..] else {
        panic!("the item with a control character is offered")
    };
    let shown = (&*item.text, item.label.as_deref());
    assert_eq!(shown, ("src/", Some("a b")));
    assert!(item.is_directory && !item.insert_space);
    let input = fixture.journal.starting_with("editor ").remove(0);
    assert_says(
        input,
        &[r#""cursor":8,"line":"see sr","linePrefix":"see s""#],
    );
    assert_eq!(snapshot.complete("é", 1), []);
}

async fn an_oauth_step_can_be_cancelled(fixture: &Fixture) {
    let script = json!([["note", "step"], ["out", {"kind": "success"}]]);
    let host = fixture
        .load(json!([["cancellable_oauth", {"id": "o"}, script]]))
        .await;
    let cancelled = CancellationToken::new();
    let begin = |input: &str| {
        let (snapshot, input, cancelled) = (snapshot(&host), json!(input), cancelled.clone());
        off_thread(move || request_oauth_until(&snapshot, "o", "begin", input, &cancelled))
    };
    assert_eq!(begin("quick").await.unwrap()["kind"], "success");
    let slow = tokio::spawn(begin("slow"));
    fixture.journal.sees_times(2, "step").await;
    cancelled.cancel();
    assert_eq!(slow.await.unwrap(), Err(OAuthExtensionError::Cancelled));
    assert_eq!(begin("quick").await, Err(OAuthExtensionError::Cancelled));
    assert_eq!(fixture.journal.lines().len(), 2);
    assert_eq!(fixture.warnings.lines(), [""; 0]);
}

async fn an_entry_can_be_hidden(fixture: &Fixture) {
    let script = json!([
        ["if_input", "secret", [["out", {"display": false}]]],
        ["if_input", "note", [["out", {"text": "shown"}]]],
    ]);
    let snapshot = snapshot(&fixture.load(json!([["entry_renderer", "r", script]])).await);
    let views = ["secret", "note", "other"].map(|kind| snapshot.render_entry(kind, &Value::Null));
    let shown = EntryView::Rendered(json!({"text": "shown"}));
    assert_eq!(views, [EntryView::Hidden, shown, EntryView::Unclaimed]);

    // `rpi` 0.16 calls the renderer raw, and prints the entry itself unless it gets `lines`.
    let (renderer, mut out) = (&snapshot.renderers()[0], rpi_plugin_sdk::StbString::empty());
    let input = rpi_plugin_sdk::StbStringRef::from_str("secret");
    assert_eq!((renderer.render_fn)(input, &mut out, renderer.user_data), 0);
    // SAFETY: the host gave the string up, and this is its deallocator.
    let out = unsafe {
        rpi_plugin_sdk::callbacks::OwnedString::from_raw(out, Some(renderer.plugin_free_string))
    };
    assert_eq!(out.as_str_lossy(), r#"{"display":false,"lines":[]}"#);
}
