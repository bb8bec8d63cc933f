//! The delivery of events to handlers, with vetoes and approvals.

use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use futures::FutureExt;
use futures::future::BoxFuture;
use rpi_agent::{AgentEmitter, AgentEvent, AgentToolResult};
use rpi_extensions::{
    ActionResult, ExtensionHost, RuntimeActionHost, TeeEmitter, dispatch_data_event,
    dispatch_data_event_claiming, dispatch_empty_event, dispatch_lifecycle_event,
    dispatch_tool_call_event,
};
use rpi_plugin_sdk::EventTag::*;
use serde_json::json;
use testing::Journal;
use tokio_util::sync::CancellationToken;

use crate::fixture::{Fixture, assert_says, on, snapshot};

const SHORT_LIMIT: Duration = Duration::from_millis(100);

tests!(
    handlers_run_by_priority_on_their_platform,
    any_handler_can_claim_a_key,
    a_veto_names_its_plugin_and_stops_the_rest,
    a_stale_snapshot_reaches_nobody,
    updates_queue_and_other_events_wait_for_them,
    a_stuck_handler_is_reported_and_skipped_until_it_returns,
    a_stuck_handler_does_not_hold_a_blocking_caller,
    a_handler_can_run_a_whole_turn,
    approval_fails_closed,
    a_guard_can_give_its_reason,
    a_cancelled_approval_blocks_and_closes_its_dialog,
);

pub(crate) fn update(id: impl ToString) -> AgentEvent {
    AgentEvent::ToolExecutionUpdate {
        tool_call_id: id.to_string(),
        tool_name: "t".into(),
        args: json!({"__rpi": "forged", "a": 1}),
        partial_result: Arc::new(AgentToolResult::default()),
    }
}

async fn handlers_run_by_priority_on_their_platform(fixture: &Fixture) {
    let declared = [
        ("a", json!({})),
        ("b", json!({"priority": 5, "platforms": ["ALL"]})),
        ("c", json!({"priority": 1, "platforms": ["android"]})),
        ("d", json!({"priority": "wrong"})),
    ];
    for (name, declaration) in declared {
        let handler = on(
            EditorChange,
            json!([["note", format!("{name}$input")], ["return", 2]]),
        );
        fixture.probe(name, json!([handler, ["declare", declaration]]));
    }
    let snapshot = snapshot(&fixture.builder().dir(fixture.probes.path()).load().await);
    assert!(dispatch_data_event(&snapshot, EditorChange, "{}"));
    // The probe reads this tag as `data`, so the union's unused bytes must be an empty string.
    assert!(dispatch_empty_event(&snapshot, EditorChange));
    assert!(!dispatch_empty_event(&snapshot, UiPromptEnd));
    assert_eq!(
        fixture.journal.lines(),
        ["b{}", "a{}", "d{}", "b", "a", "d"]
    );
}

async fn any_handler_can_claim_a_key(fixture: &Fixture) {
    let steps = json!([
        on(Input, json!([["if_input", "mine", [["return", 3]]]])),
        on(Input, json!([["note", "$input"]]))
    ]);
    let snapshot = snapshot(&fixture.load(steps).await);
    assert!(dispatch_data_event_claiming(&snapshot, Input, "mine"));
    assert!(!dispatch_data_event_claiming(&snapshot, Input, "other"));
    assert_eq!(fixture.journal.lines(), ["mine", "other"]);
}

async fn a_veto_names_its_plugin_and_stops_the_rest(fixture: &Fixture) {
    for (name, status) in [("a", 1), ("b", 2), ("c", 0)] {
        let handler = on(BeforeTuiStart, json!([["note", name], ["return", status]]));
        fixture.probe(
            name,
            json!([handler, on(SessionStart, json!([["note", "started"]]))]),
        );
    }
    let host = fixture.builder().dir(fixture.probes.path()).load().await;
    assert_eq!(host.start().await.unwrap_err().plugin, "libb");
    assert_eq!(fixture.journal.lines(), ["a", "b"]);
    let as_text = dispatch_lifecycle_event(
        &snapshot(&host),
        BeforeTuiStart,
        host.plugin_set().keepalive(),
    )
    .await;
    assert_eq!(as_text.unwrap(), "extension `libb` vetoed BeforeTuiStart");
}

async fn a_stale_snapshot_reaches_nobody(fixture: &Fixture) {
    let host = fixture
        .load(
            [TurnStart, SessionStart]
                .map(|tag| on(tag, json!([["note", "ran"]])))
                .into_iter()
                .collect(),
        )
        .await;
    let snapshot = snapshot(&host);
    snapshot.active_flag().store(false, Ordering::SeqCst);
    host.emitter().emit(AgentEvent::TurnStart).await;
    assert!(dispatch_empty_event(&snapshot, TurnStart));
    assert_eq!(
        dispatch_lifecycle_event(&snapshot, SessionStart, host.plugin_set().keepalive()).await,
        None
    );
    assert_says(
        approve(&host, "t", &CancellationToken::new())
            .await
            .unwrap(),
        &["stale"],
    );
    assert_eq!(fixture.journal.lines(), [""; 0]);
}

async fn updates_queue_and_other_events_wait_for_them(fixture: &Fixture) {
    let host = fixture
        .load(json!([on(
            ToolExecutionUpdate,
            json!([["wait", "gate"], ["note", "got $input"]])
        )]))
        .await;
    let emitter = host.emitter();
    for id in 0..100 {
        assert!(emitter.emit(update(2 * id)).now_or_never().is_some());
        emitter.try_emit(update(2 * id + 1));
    }
    let mut later = emitter.emit(AgentEvent::TurnStart);
    fixture.journal.sees("waiting at gate").await;
    assert!((&mut later).now_or_never().is_none());
    fixture.journal.open("gate");
    later.await;
    let expected: Vec<_> = (0..200).map(|id| format!(r#"{id} t {{"a":1}}"#)).collect();
    assert_eq!(fixture.journal.starting_with("got "), expected);
}

async fn a_stuck_handler_is_reported_and_skipped_until_it_returns(fixture: &Fixture) {
    let stuck = fixture.probe("stuck", json!([on(TurnStart, json!([["wait", "gate"]]))]));
    let sound = fixture.probe("sound", json!([on(TurnStart, json!([["note", "sound"]]))]));
    let host = fixture
        .builder()
        .file(stuck)
        .file(sound)
        .handler_limit(SHORT_LIMIT)
        .load()
        .await;
    host.emitter().emit(AgentEvent::TurnStart).await;
    host.emitter().emit(AgentEvent::TurnStart).await;
    fixture.journal.sees("sound").await;
    assert_says(
        fixture.warnings.sees("`libstuck`").await,
        &["is stuck in its handler `TurnStart`"],
    );
    let status = || {
        host.bridge()
            .extension_status_mailbox()
            .get("extensions:libstuck")
    };
    assert_says(status().unwrap(), &["libstuck is stuck"]);
    fixture.journal.sees("waiting at").await;
    assert_eq!(fixture.journal.starting_with("waiting at").len(), 1);

    fixture.journal.open("gate");
    while fixture.journal.starting_with("waiting at").len() < 2 {
        host.emitter().emit(AgentEvent::TurnStart).await;
    }
}

async fn a_stuck_handler_does_not_hold_a_blocking_caller(fixture: &Fixture) {
    let stuck = json!([["wait", "never"], ["return", 2]]);
    let steps = json!([
        on(Input, stuck.clone()),
        on(SessionStart, stuck.clone()),
        ["discover", stuck]
    ]);
    let host = fixture.with(steps).handler_limit(SHORT_LIMIT).load().await;
    assert!(!dispatch_data_event_claiming(&snapshot(&host), Input, "{}"));
    assert_eq!(host.start().await, Ok(()));
    assert_eq!(
        rpi_extensions::emit_resources_discover("", "startup", &snapshot(&host)),
        Default::default()
    );
    assert_eq!(
        fixture
            .warnings
            .starting_with("plugin `libp` is stuck")
            .len(),
        3
    );
}

async fn a_handler_can_run_a_whole_turn(fixture: &Fixture) {
    struct Agent(OnceLock<Arc<dyn AgentEmitter>>);
    #[async_trait]
    impl RuntimeActionHost for Agent {
        async fn send_user_message(&self, _: serde_json::Value) -> ActionResult {
            self.0.get().unwrap().emit(AgentEvent::TurnStart).await;
            self.0.get().unwrap().emit(update("inner")).await;
            self.0.get().unwrap().emit(AgentEvent::TurnStart).await;
            Ok("ran".into())
        }
    }
    let starts_turn = json!([
        [
            "if_input",
            "outer",
            [["action", "SendUserMessage"], ["note", "$last"]]
        ],
        ["if_input", "inner", [["note", "inner"]]]
    ]);
    let agent = Arc::new(Agent(OnceLock::new()));
    let steps = json!([
        on(ToolExecutionUpdate, starts_turn),
        on(TurnStart, json!([["note", "turn"]]))
    ]);
    let host = fixture.with(steps).actions(agent.clone()).load().await;
    agent
        .0
        .get_or_init(|| host.emitter())
        .emit(update("outer"))
        .await;
    fixture.journal.sees("ran").await;
    assert_eq!(
        fixture.journal.lines(),
        ["turn", "inner", "turn", r#"0 "ran""#]
    );
    assert_eq!(fixture.warnings.lines(), [""; 0]);
    host.shutdown().await;
}

pub(crate) async fn approve(
    host: &ExtensionHost,
    tool: &str,
    signal: &CancellationToken,
) -> Option<String> {
    let dialogs = host.bridge().ui_dialog_mailbox();
    dispatch_tool_call_event(
        &host.plugin_set(),
        "id-1",
        tool,
        &json!({}),
        signal,
        &dialogs,
    )
    .await
}

async fn approval_fails_closed(fixture: &Fixture) {
    let verdicts = json!([
        ["if_input", "rm", [["return", 2]]],
        ["if_input", "odd", [["return", 3]]]
    ]);
    let (host, signal) = (
        fixture.load(json!([on(ToolCall, verdicts)])).await,
        CancellationToken::new(),
    );
    assert_eq!(approve(&host, "ls", &signal).await, None);
    assert_eq!(
        approve(&host, "rm", &signal).await.unwrap(),
        "extension `libp` blocked tool `rm`"
    );
    assert_eq!(
        approve(&host, "odd", &signal).await.unwrap(),
        "extension `libp` tool `odd` approval failed: rc=3"
    );

    let host = fixture
        .with(json!([on(ToolCall, json!([["wait", "never"]]))]))
        .handler_limit(SHORT_LIMIT / 60)
        .load()
        .await;
    assert_eq!(
        approve(&host, "ls", &signal).await.unwrap(),
        "extension `libp` tool `ls` approval timed out"
    );
}

async fn a_guard_can_give_its_reason(fixture: &Fixture) {
    let says = |reason: &str, code: i32| json!([["patch", {"reason": reason}], ["return", code]]);
    let verdicts = json!([
        ["if_input", "rm", says(" too bold ", 2)],
        ["if_input", "long", says(&"é".repeat(3000), 2)],
        ["if_input", "ls", says("no veto follows", 0)],
        ["if_input", "odd", [["patch", {"reason": 7}], ["return", 2]]]
    ]);
    let host = fixture.load(json!([on(ToolCall, verdicts)])).await;
    let blocked = |rest: &str| Some(format!("extension `libp` blocked tool {rest}"));
    for (tool, expected) in [
        ("rm", blocked("`rm`: too bold")),
        ("long", blocked(&format!("`long`: {}", "é".repeat(2000)))),
        ("ls", None),
        ("odd", blocked("`odd`")),
    ] {
        let signal = CancellationToken::new();
        assert_eq!(approve(&host, tool, &signal).await, expected);
    }
}

async fn a_cancelled_approval_blocks_and_closes_its_dialog(fixture: &Fixture) {
    let asks =
        json!([["action", "UiDialog", {"requestId": "q", "toolCallId": "id-1"}], ["wait", "gate"]]);
    let (host, signal) = (
        fixture.load(json!([on(ToolCall, asks)])).await,
        CancellationToken::new(),
    );
    let dialogs = host.bridge().ui_dialog_mailbox();
    dialogs.attach();
    let cancel = async {
        fixture.journal.sees("waiting at gate").await;
        assert!(dialogs.is_pending("q"));
        signal.cancel();
    };
    let (reason, ()) = tokio::join!(approve(&host, "ls", &signal), cancel);
    assert_eq!(reason.unwrap(), "tool `ls` approval cancelled");
    assert!(!dialogs.is_pending("q"));
}

#[tokio::test]
async fn a_tee_forwards_each_method_to_each_child() {
    struct Child(&'static str, Arc<Journal>);
    impl Child {
        fn note(&self, method: &str) -> BoxFuture<'static, ()> {
            self.1.note(format!("{} {method}", self.0));
            async {}.boxed()
        }
    }
    impl AgentEmitter for Child {
        fn emit(&self, _: AgentEvent) -> BoxFuture<'static, ()> {
            self.note("emit")
        }
        fn emit_injected(&self, _: AgentEvent) -> BoxFuture<'static, ()> {
            self.note("injected")
        }
        fn try_emit(&self, _: AgentEvent) {
            drop(self.note("try"));
        }
    }
    let journal = Arc::<Journal>::default();
    let tee = TeeEmitter::new(
        ["a", "b"]
            .map(|name| Arc::new(Child(name, journal.clone())) as _)
            .into(),
    );
    tee.emit(AgentEvent::TurnStart).await;
    tee.emit_injected(AgentEvent::TurnStart).await;
    tee.try_emit(AgentEvent::TurnStart);
    assert_eq!(
        journal.lines(),
        [
            "a emit",
            "b emit",
            "a injected",
            "b injected",
            "a try",
            "b try"
        ]
    );
}
