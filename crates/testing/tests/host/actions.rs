//! Runtime actions that plugins call, and the mailboxes behind them.

use std::sync::Arc;

use async_trait::async_trait;
use rpi_agent::tool_execution_scope::{ToolExecutionScope, invocation_signal};
use rpi_extensions::{
    ActionResult, EditorTextMode, ExtensionHost, LoadCause, Loader, PanelLayout, RuntimeActionHost,
    SideQuestionSink,
};
use serde_json::{Value, json};
use testing::Journal;

use crate::fixture::{Fixture, assert_says, outcome, play, snapshot};

/// No SDK that this host knows has an action with this id.
const UNKNOWN_ACTION: u32 = 30;

tests!(
    each_forwarded_action_reaches_its_method,
    a_bad_action_gets_a_status,
    actions_work_from_every_callback_and_thread,
    a_child_agent_needs_a_live_parent_call,
    a_child_run_sees_its_own_context_and_starts_no_grandchild,
    a_side_question_belongs_to_a_command_and_ends_with_the_bridge,
    statuses_components_and_editor_text_reach_their_mailboxes,
    a_plugin_reaches_only_its_own_dialogs,
    one_plugin_may_own_stdio,
    without_a_bridge_every_action_fails,
);

/// Answers each action with its own name and arguments.
struct Echo(Arc<Journal>, parking_lot::Mutex<Option<SideQuestionSink>>);

macro_rules! echo {
    ($($id:literal $method:ident),+) => {
        const FORWARDED: &[(u32, &str)] = &[$(($id, stringify!($method))),+];

        #[async_trait]
        impl RuntimeActionHost for Echo {
            $(async fn $method(&self, args: Value) -> ActionResult {
                assert!(args["panic"].is_null());
                Ok(json!({"method": stringify!($method), "args": args}))
            })+

            async fn child_agent(&self, _: u64, _: Value) -> ActionResult {
                let (parent, journal) = (invocation_signal().unwrap(), self.0.clone());
                tokio::spawn(async move {
                    parent.cancelled().await;
                    journal.note("child stopped");
                });
                Ok("child".into())
            }

            async fn side_question(&self, _: u64, _: Value, sink: SideQuestionSink) -> ActionResult {
                *self.1.lock() = Some(sink);
                Ok("side".into())
            }

            fn cancel_side_questions(&self, _: u64) {
                self.0.note("side questions cancelled");
            }
        }
    };
}

echo!(
    0 send_message, 1 send_user_message, 2 append_entry, 3 set_session_name, 4 get_active_tools,
    5 set_active_tools, 6 set_model, 7 get_thinking_level, 8 set_thinking_level, 9 compact,
    10 get_system_prompt, 11 new_session, 12 fork, 13 navigate_tree, 14 switch_session,
    16 get_cli_flag, 20 get_session_branch, 23 get_execution_context
);

async fn load(fixture: &Fixture, more: &[Value]) -> (ExtensionHost, Arc<Echo>) {
    let echo = Arc::new(Echo(fixture.journal.clone(), None.into()));
    let steps = [&[json!(["wake_tool", "t"]), json!(["command", "do"])], more].concat();
    (
        fixture
            .with(steps.into())
            .actions(echo.clone())
            .load()
            .await,
        echo,
    )
}

/// `status output`, for an action from the command `command`.
fn act_as(host: &ExtensionHost, fixture: &Fixture, command: &str, action: Value) -> String {
    let steps = json!([action, ["note", "acted $last"]]).to_string();
    snapshot(host)
        .command(command)
        .unwrap()
        .call(&steps)
        .unwrap();
    fixture.journal.starting_with("acted ").pop().unwrap()
}

async fn each_forwarded_action_reaches_its_method(fixture: &Fixture) {
    let (host, _) = load(fixture, &[]).await;
    for (id, method) in FORWARDED {
        let reply = act_as(
            &host,
            fixture,
            "do",
            json!(["action", id, {"n": id, "__rpiRuntimeKey": "k"}]),
        );
        assert_eq!(
            reply,
            format!("0 {}", json!({"method": method, "args": {"n": id}}))
        );
    }
}

async fn a_bad_action_gets_a_status(fixture: &Fixture) {
    let (host, _) = load(fixture, &[]).await;
    let act = |action| act_as(&host, fixture, "do", action);
    assert_eq!(
        act(json!(["action", UNKNOWN_ACTION])),
        r#"2 {"error":"unknown runtime action id 30"}"#
    );
    assert_eq!(act(json!(["action", "GetActiveTools", {}, 0])), "-1 ");
    assert_eq!(
        act(json!(["action", "GetActiveTools", {}, u32::MAX])),
        r#"1 {"error":"expired runtime handle"}"#
    );
    assert_eq!(
        act(json!(["action", "GetActiveTools", {"panic": true}])),
        "-2 "
    );
    assert_says(
        act(json!(["action", "GetActiveTools", "not JSON"])),
        &["0 ", r#""args":{}"#],
    );
    assert_says(
        act(json!(["action", "GetActiveTools", {"$bytes": [255]}])),
        &["1 ", "UTF-8"],
    );
    host.bridge().invalidate();
    assert_says(
        act(json!(["action", "GetActiveTools"])),
        &["1 ", "stale ActionBridge"],
    );
}

async fn actions_work_from_every_callback_and_thread(fixture: &Fixture) {
    let act = json!([["action", "GetThinkingLevel"], ["note", "$last"]]);
    let (host, _) = load(
        fixture,
        &[json!(["repeat", 1, act]), json!(["lifecycle", act, act])],
    )
    .await;
    let poll = json!([
        ["repeat", 1, act],
        ["joined_thread", act],
        ["pending", "idle"]
    ]);
    let call = fixture.start(
        &host,
        "t",
        json!({"execute": act, "set_waker": act, "polls": [poll], "cancel": act, "destroy": act}),
    );
    fixture.journal.sees("update idle").await;
    call.signal.cancel();
    fixture.journal.sees_times(7, "get_thinking_level").await;
    drop(host);
    fixture.journal.sees("side questions cancelled").await;
    assert_eq!(
        fixture
            .journal
            .starting_with(r#"0 {"method":"get_thinking_level""#)
            .len(),
        9
    );
}

async fn a_child_agent_needs_a_live_parent_call(fixture: &Fixture) {
    let (host, _) = load(fixture, &[]).await;
    let refused = "requires a live parent tool invocation";
    assert_says(
        act_as(
            &host,
            fixture,
            "do",
            json!(["action", "ChildAgent", {"op": "start"}]),
        ),
        &[refused],
    );

    let in_call = async |action| {
        fixture
            .poll(&host, "t", json!([action, ["done", "=$last"]]))
            .await
            .unwrap()
    };
    assert_eq!(
        in_call(json!(["action", "ChildAgent", {"op": "start"}])).await,
        r#"=0 "child""#
    );
    fixture.journal.sees("child stopped").await;
    let from_thread = |key| json!(["joined_thread", [["action", "ChildAgent", {"__rpiRuntimeKey": key}, "call"]]]);
    assert_eq!(in_call(from_thread("$key")).await, r#"=0 "child""#);
    assert_says(in_call(from_thread("guess")).await, &[refused]);

    in_call(json!([
        "thread",
        [
            ["wait", "gate"],
            ["action", "GetActiveTools", {}, "call"],
            ["note", "late $last"]
        ]
    ]))
    .await;
    fixture.journal.open("gate");
    assert_says(
        fixture.journal.sees("late ").await,
        &["expired runtime handle"],
    );
}

async fn a_child_run_sees_its_own_context_and_starts_no_grandchild(fixture: &Fixture) {
    let (host, _) = load(fixture, &[]).await;
    let scope = Arc::new(ToolExecutionScope::with_context(
        json!({"childAgent": true}),
    ));
    let steps = json!([
        ["action", "GetExecutionContext"],
        ["note", "$last"],
        ["action", "ChildAgent"],
        ["done", "=$last"]
    ]);
    let tool = host.tools().remove(0);
    let result = scope
        .run(tool.execute(
            "id",
            json!({"polls": [steps]}),
            Default::default(),
            Arc::new(drop),
        ))
        .await;
    assert_says(
        outcome(result).unwrap(),
        &["recursive child agents are not allowed"],
    );
    assert_says(
        &fixture.journal.lines()[0],
        &["get_execution_context", r#""childAgent":true"#],
    );
    scope.wait_idle().await;
}

async fn a_side_question_belongs_to_a_command_and_ends_with_the_bridge(fixture: &Fixture) {
    let (host, echo) = load(fixture, &[]).await;
    let from_tool = fixture
        .poll(
            &host,
            "t",
            json!([["action", "SideQuestion"], ["done", "=$last"]]),
        )
        .await;
    assert_says(from_tool.unwrap(), &["requires a plugin command"]);
    assert_eq!(
        act_as(&host, fixture, "do", json!(["action", "SideQuestion"])),
        r#"0 "side""#
    );

    let (sink, statuses) = (
        echo.1.lock().take().unwrap(),
        host.bridge().extension_status_mailbox(),
    );
    sink(json!({"op": "register", "id": "answer"})).unwrap();
    assert_eq!(statuses.panels().len(), 1);
    host.bridge().invalidate();
    assert_eq!(
        sink(json!({"op": "check"})).unwrap_err(),
        "stale side question bridge"
    );
    assert!(statuses.panels().is_empty());
    fixture.journal.sees("side questions cancelled").await;
}

async fn statuses_components_and_editor_text_reach_their_mailboxes(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let steps = json!([
        ["action", "SetStatus", {"key": " b ", "value": "two"}],
        ["action", "SetStatus", {"key": "a", "value": "one"}],
        ["action", "SetEditorText", {"text": "draft", "mode": "APPEND", "autoSendMs": 5}],
        ["action", "UiComponent", {"op": "register", "id": "c", "slot": "footer.after"}],
        ["action", "UiComponent", {"op": "update", "id": "c", "text": "x\ny"}],
        ["action", "UiComponent", {"op": "configure", "id": "c", "width": 9999}],
        ["note", "$last"],
    ]);
    play(&host, steps).await.unwrap();
    let (statuses, edit) = (
        host.bridge().extension_status_mailbox(),
        host.bridge().editor_text_mailbox().take_pending().unwrap(),
    );
    assert_eq!(
        (statuses.text_except(&[]), statuses.revision()),
        ("one  two".into(), 4)
    );
    assert_eq!(
        (&*edit.text, edit.mode, edit.auto_send_ms),
        ("draft", EditorTextMode::Append, Some(5))
    );
    let panel = statuses.panels().into_values().next().unwrap();
    assert_eq!(
        (panel.layout, panel.width, panel.lines),
        (PanelLayout::Footer, 44, vec!["x".into(), "y".into()])
    );
    assert_eq!(
        fixture.journal.lines(),
        [r#"1 {"error":"panel geometry is out of range"}"#]
    );

    host.shutdown().await;
    assert_eq!((statuses.panels().len(), statuses.get("a")), (0, None));
}

async fn a_plugin_reaches_only_its_own_dialogs(fixture: &Fixture) {
    let [a, b] = ["a", "b"].map(|name| fixture.probe(name, json!([["command", name]])));
    let host = fixture.builder().file(a).file(b).load().await;
    let dialog = |plugin, op| {
        act_as(
            &host,
            fixture,
            plugin,
            json!(["action", "UiDialog", {"op": op, "requestId": "q", "ui": {}}]),
        )
    };
    assert_says(dialog("a", "open"), &["requires an interactive UI"]);

    let dialogs = host.bridge().ui_dialog_mailbox();
    dialogs.attach();
    assert_says(dialog("a", "open"), &["pending"]);
    assert_says(dialog("b", "cancel"), &["unknown UI request"]);
    assert_says(dialog("a", "respond"), &["only the host answers"]);
    assert_says(dialog("b", "open"), &["pending"]);

    let [of_a, of_b] = [(); 2].map(|()| dialogs.take_pending().unwrap().request_id);
    dialogs.respond(&of_a, json!("yes")).unwrap();
    dialogs.cancel(&of_b).unwrap();
    assert_says(dialog("a", "poll"), &["answered", r#""answer":"yes""#]);
    assert_says(dialog("a", "poll"), &["unknown UI request"]);
    assert_says(dialog("b", "poll"), &["cancelled"]);
}

async fn one_plugin_may_own_stdio(fixture: &Fixture) {
    let [a, b] = ["a", "b"].map(|name| {
        fixture.probe(
            name,
            json!([["declare", {"ownsStdio": true}], ["command", name]]),
        )
    });
    let host = fixture.builder().file(a).file(b).load().await;
    if fixture.is_isolated {
        let causes: Vec<_> = host
            .report()
            .failed
            .into_iter()
            .map(|failure| failure.cause)
            .collect();
        return assert_eq!(causes, [LoadCause::OwnsStdio, LoadCause::OwnsStdio]);
    }
    let stdio = host.bridge().stdio_lifecycle();
    assert!(host.plugin_set().owns_stdio());
    assert_eq!(
        stdio.validate().unwrap_err(),
        "stdio is already owned by `liba`; `libb` cannot claim it"
    );
    let finish = |plugin| {
        act_as(
            &host,
            fixture,
            plugin,
            json!(["action", "StdioLifecycle", {"op": "finish", "exitCode": 7}]),
        )
    };
    assert_says(finish("b"), &["only the stdio owner"]);
    assert_eq!(finish("a"), r#"0 {"ok":true}"#);
    assert_eq!(stdio.wait().await, 7);
}

async fn without_a_bridge_every_action_fails(fixture: &Fixture) {
    let library = fixture.probe("p", json!([["action", "SetStatus"], ["note", "$last"], ["declare", {"ownsStdio": true}], ["note", "$last"]]));
    Loader::default()
        .backend(Arc::new(fixture.isolation()))
        .load_one(library)
        .unwrap();
    assert_eq!(fixture.journal.lines(), ["-1 ", "1"]);
}

#[test]
fn an_action_that_would_deadlock_says_so() {
    for fixture in [false, true].map(Fixture::new) {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        runtime.block_on(async {
            let (host, _) = load(&fixture, &[]).await;
            assert_says(
                act_as(&host, &fixture, "do", json!(["action", "GetActiveTools"])),
                &["1 ", "current-thread runtime"],
            );
            assert_says(
                act_as(
                    &host,
                    &fixture,
                    "do",
                    json!(["action", "SetStatus", {"key": "k"}]),
                ),
                &["0 "],
            );
        });
    }
}
