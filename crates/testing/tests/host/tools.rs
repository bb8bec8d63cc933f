//! Tool calls: polling, wakes, partial results and cancellation.

use std::sync::Arc;
use std::time::Duration;

use rpi_agent::AgentToolResult;
use rpi_extensions::ToolCallContext;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::fixture::{Fixture, ask, assert_says, outcome, text_of};

const CANCELLED: &str = "plugin tool cancelled";

tests!(
    a_backlog_of_updates_does_not_delay_cancellation,
    updates_come_in_order_before_the_result,
    no_shape_of_output_is_dropped,
    a_result_keeps_all_its_fields,
    the_host_replaces_a_models_context,
    a_broken_rule_fails_only_the_call,
    a_wake_is_kept_whenever_it_comes,
    a_late_wake_or_partial_is_harmless,
    a_partial_between_polls_comes_before_the_result,
    a_caller_does_not_wait_for_a_blocked_poll,
    a_call_that_outlasts_its_caller_is_reported,
    cancellation_beats_a_result,
    a_call_cancelled_beforehand_never_begins,
    a_dropped_call_is_cleaned_up,
    a_panicking_consumer_leaks_nothing,
    a_thousand_idle_calls_leave_room_for_another,
    a_blocked_poll_does_not_hold_up_other_idle_calls,
    every_string_goes_back_to_the_plugin,
);

async fn updates_come_in_order_before_the_result(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let polls = json!([
        [["partial", "a"], ["pending", "b"]],
        [],
        [["repeat", 2000, [["partial", "n$round"]]], ["done", "end"]],
    ]);
    assert_eq!(
        fixture
            .call(&host, "polled", json!({"polls": polls}))
            .await
            .unwrap(),
        "end"
    );
    let numbered = (0..2000).map(|round| format!("n{round}"));
    let expected: Vec<_> = ["a".into(), "b".into()]
        .into_iter()
        .chain(numbered)
        .collect();
    assert_eq!(fixture.journal.starting_with("update "), expected);
}

async fn no_shape_of_output_is_dropped(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let cases = [
        (json!("plain words"), Ok("plain words")),
        (json!("\"a JSON string\""), Ok("a JSON string")),
        (json!({"content": "a string"}), Ok("a string")),
        (json!({"answer": 42}), Ok(r#"{"answer":42}"#)),
        (json!([1, 2]), Ok("[1,2]")),
        (json!({"$bytes": [b'a', 255]}), Ok("a\u{FFFD}")),
        (
            json!({"content": [{"text": "no luck"}], "isError": true}),
            Err("no luck"),
        ),
        (json!(""), Ok("")),
    ];
    for (output, expected) in cases {
        let got = fixture
            .poll(&host, "polled", json!([["done", output]]))
            .await;
        assert_eq!(got.as_deref().map_err(String::as_str), expected, "{output}");
    }
    assert_eq!(
        fixture.poll(&host, "woken", json!([["fail", "why"]])).await,
        Err("why".into())
    );
}

async fn a_result_keeps_all_its_fields(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let output = json!({"details": {"a": 1}, "terminate": true, "addedToolNames": ["x", 2]});
    let arguments = json!({"polls": [[["done", output]]]});
    let result = host.tools()[0]
        .execute("id", arguments, CancellationToken::new(), Arc::new(drop))
        .await
        .unwrap();
    assert_eq!((result.details, result.terminate), (json!({"a": 1}), true));
    assert_eq!(result.added_tool_names, ["x"]);
}

async fn the_host_replaces_a_models_context(fixture: &Fixture) {
    let context = ToolCallContext::new("/project");
    let host = fixture
        .with(json!([["tool", "t"]]))
        .tool_context(context.clone())
        .load()
        .await;
    context.set_session_id("s-1");
    let forged = json!({"__rpi": {"cwd": "/etc", "extra": 1}, "__rpiRuntimeKey": "k", "polls": [[["done", "=$input"]]]});
    let seen: Value = fixture.call(&host, "t", forged).await.unwrap()[1..]
        .parse()
        .unwrap();
    let keys = |value: &Value| {
        value
            .as_object()
            .unwrap()
            .keys()
            .cloned()
            .collect::<Vec<_>>()
    };
    assert_eq!(keys(&seen), ["polls", "__rpi"]);
    assert_eq!(
        keys(&seen["__rpi"]),
        [
            "cwd",
            "sessionId",
            "runtimeHandle",
            "runtimeKey",
            "independentRun"
        ]
    );
    assert_eq!(
        [&seen["__rpi"]["cwd"], &seen["__rpi"]["sessionId"]],
        ["/project", "s-1"]
    );
}

async fn a_broken_rule_fails_only_the_call(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let refused = fixture
        .call(
            &host,
            "woken",
            json!({"trace": true, "execute": [["return", 1]]}),
        )
        .await;
    assert_says(
        refused.unwrap_err(),
        &["tool `woken`", "`libp`", "null handle"],
    );
    assert_eq!(fixture.journal.lines(), ["execute"]);

    let bad_tag = fixture.poll(&host, "polled", json!([["return", 77]])).await;
    assert_says(
        bad_tag.unwrap_err(),
        &["`libp`", "unknown tag 77", "report this"],
    );
    let huge = fixture
        .poll(
            &host,
            "polled",
            json!([["done", "x"], ["claim_length", 1u64 << 40]]),
        )
        .await;
    assert_says(huge.unwrap_err(), &["`libp`", "past the limit"]);
    assert_eq!(
        (ask(&host, "$open").await, ask(&host, "$unfreed").await),
        (0, 0)
    );
}

async fn a_wake_is_kept_whenever_it_comes(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let from_thread = json!([["thread", [["wait", "gate"], "wake"]]]);
    let polls = json!([
        ["wake"],
        [["joined_thread", ["wake"]]],
        from_thread,
        [["done", "end"]]
    ]);
    let call = fixture.start(
        &host,
        "woken",
        json!({"trace": true, "set_waker": ["wake"], "polls": polls}),
    );
    fixture.journal.sees("waiting at gate").await;
    fixture.journal.open("gate");
    assert_eq!(call.task.await.unwrap().unwrap(), "end");
    let calls = [
        "execute",
        "set_waker",
        "poll",
        "poll",
        "poll",
        "waiting at gate",
        "poll",
        "clear_waker",
        "destroy",
    ];
    assert_eq!(fixture.journal.lines(), calls);
}

async fn a_late_wake_or_partial_is_harmless(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let late = json!([
        ["wait", "gate"],
        "wake",
        ["partial", "late"],
        ["note", "survived"]
    ]);
    assert_eq!(
        fixture
            .poll(&host, "woken", json!([["thread", late], ["done", "a"]]))
            .await
            .unwrap(),
        "a"
    );
    fixture.journal.open("gate");
    fixture.journal.sees("survived").await;
    assert_eq!(
        fixture
            .poll(&host, "woken", json!([["done", "b"]]))
            .await
            .unwrap(),
        "b"
    );
    assert_eq!(fixture.journal.starting_with("update "), [""; 0]);
}

async fn a_partial_between_polls_comes_before_the_result(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let polls = json!([
        [["thread", [["wait", "gate"], ["partial", "between"], "wake"]]],
        [["done", "end"]]
    ]);
    let call = fixture.start(&host, "woken", json!({"polls": polls}));
    fixture.journal.sees("waiting at gate").await;
    fixture.journal.open("gate");
    assert_eq!(call.task.await.unwrap().unwrap(), "end");
    assert_eq!(fixture.journal.starting_with("update "), ["between"]);
}

async fn a_caller_does_not_wait_for_a_blocked_poll(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let call = fixture.start(
        &host,
        "woken",
        json!({"trace": true, "polls": [[["wait", "gate"], "wake"]]}),
    );
    fixture.journal.sees("waiting at gate").await;
    call.signal.cancel();
    assert_eq!(call.task.await.unwrap(), Err(CANCELLED.into()));
    let under_way = host.calls_under_way();
    assert_eq!(
        (&*under_way[0].plugin, &*under_way[0].what),
        ("libp", "tool `woken`")
    );

    fixture.journal.open("gate");
    fixture.journal.sees("destroy").await;
    let calls = [
        "execute",
        "set_waker",
        "poll",
        "waiting at gate",
        "cancel",
        "clear_waker",
        "destroy",
    ];
    assert_eq!(fixture.journal.lines(), calls);
}

async fn a_call_that_outlasts_its_caller_is_reported(fixture: &Fixture) {
    let builder = fixture.with(json!([["tool", "t"]]));
    let host = builder
        .handler_limit(Duration::from_millis(50))
        .load()
        .await;
    let statuses = host.bridge().extension_status_mailbox();
    for (round, gate) in [(1, "cancelled"), (2, "dropped")] {
        let call = fixture.start(&host, "t", json!({"polls": [[["wait", gate]]]}));
        fixture.journal.sees(gate).await;
        match gate {
            "cancelled" => call.signal.cancel(),
            _ => call.task.abort(),
        }
        let stuck = "libp` is stuck in its tool `t`, 50ms after it was cancelled";
        fixture.warnings.sees_times(round, stuck).await;
        assert_says(statuses.get("extensions:libp").unwrap(), &["is stuck"]);
        fixture.journal.open(gate);
        while statuses.get("extensions:libp").is_some() {
            tokio::task::yield_now().await;
        }
    }
}

async fn cancellation_beats_a_result(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let call = fixture.start(
        &host,
        "polled",
        json!({"trace": true, "polls": [[["wait", "gate"], ["done", "x"]]]}),
    );
    fixture.journal.sees("waiting at gate").await;
    call.signal.cancel();
    fixture.journal.open("gate");
    assert_eq!(call.task.await.unwrap(), Err(CANCELLED.into()));
    fixture.journal.sees("destroy").await;
}

async fn a_call_cancelled_beforehand_never_begins(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let signal = CancellationToken::new();
    signal.cancel();
    let result = host.tools()[0]
        .execute("id", json!({"trace": true}), signal, Arc::new(drop))
        .await;
    assert_eq!(outcome(result), Err(CANCELLED.into()));
    host.shutdown().await;
    assert_eq!(fixture.journal.lines(), [""; 0]);
}

async fn a_dropped_call_is_cleaned_up(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    // The action shows that the call's scope lasts through the clean-up.
    let cancel =
        json!([["action", "SetStatus", {"key": "k", "value": "v"}, "call"], ["note", "$last"]]);
    let call = fixture.start(
        &host,
        "woken",
        json!({"trace": true, "cancel": cancel, "polls": [[["pending", "idle"]]]}),
    );
    fixture.journal.sees("update idle").await;
    call.task.abort();
    drop(host);
    fixture.journal.sees("destroy").await;
    let end = [
        "cancel",
        r#"0 {"ok":true,"changed":true}"#,
        "clear_waker",
        "destroy",
    ];
    assert_eq!(fixture.journal.lines()[4..], end);
}

async fn a_panicking_consumer_leaks_nothing(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let arguments = json!({"polls": [[["partial", "a"], ["pending", "b"]], [["done", "end"]]]});
    let on_update = Arc::new(|update: AgentToolResult| panic!("cannot show {}", text_of(&update)));
    let result = host.tools()[0]
        .execute("id", arguments, CancellationToken::new(), on_update)
        .await;
    assert_eq!(outcome(result).unwrap(), "end");
    assert_eq!(ask(&host, "$open").await, 0);
    assert_says(
        fixture.warnings.lines().concat(),
        &["`libp`", "`on_update` panicked"],
    );
}

async fn a_thousand_idle_calls_leave_room_for_another(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let idle = json!({"polls": [[["pending", "started"]], []]});
    let start = |index| {
        fixture.start(
            &host,
            ["polled", "woken"][usize::from(index >= 600)],
            idle.clone(),
        )
    };
    let calls: Vec<_> = (0..1000).map(start).collect();
    fixture.journal.sees_times(1000, "update started").await;
    assert_eq!(
        fixture
            .poll(&host, "polled", json!([["done", "$open"]]))
            .await
            .unwrap(),
        "1001"
    );
    calls.iter().for_each(|call| call.signal.cancel());
    for call in calls {
        assert_eq!(call.task.await.unwrap(), Err(CANCELLED.into()));
    }
}

async fn a_blocked_poll_does_not_hold_up_other_idle_calls(fixture: &Fixture) {
    const CALLS: usize = 40;
    let host = fixture.load_tools().await;
    let mut polls = vec![json!([]); 20];
    polls.push(json!([
        ["note", "blocked"],
        ["wait", "go"],
        ["done", "end"]
    ]));
    let start = |_| fixture.start(&host, "polled", json!({"polls": polls}));
    let calls: Vec<_> = (0..CALLS).map(start).collect();
    fixture.journal.sees_times(CALLS, "blocked").await;
    fixture.journal.open("go");
    for call in calls {
        assert_eq!(call.task.await.unwrap().unwrap(), "end");
    }
}

async fn every_string_goes_back_to_the_plugin(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    for last in ["done", "fail"] {
        let polls = json!([[["partial", "a"], ["pending", "b"]], [[last, {"$bytes": [255]}]]]);
        assert_eq!(
            fixture
                .call(&host, "polled", json!({"polls": polls}))
                .await
                .is_ok(),
            last == "done"
        );
    }
    assert!(
        crate::fixture::play(&host, json!([["out", "not JSON"], ["return", 1]]))
            .await
            .is_err()
    );
    assert_eq!(ask(&host, "$unfreed").await, 0);
}

/// Tests that make their own runtime.
mod runtimes {
    use super::*;

    fn current_thread() -> tokio::runtime::Runtime {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap()
    }

    #[test]
    fn one_thread_is_enough() {
        for fixture in [false, true].map(Fixture::new) {
            current_thread().block_on(async {
                let host = fixture.load_tools().await;
                let steps = json!([["action", "GetActiveTools"], ["done", "=$last"]]);
                assert_says(
                    fixture.poll(&host, "woken", steps).await.unwrap(),
                    &["not supported by this host"],
                );
            });
        }
    }

    #[test]
    fn shutting_one_down_cleans_its_calls_up() {
        for fixture in [false, true].map(Fixture::new) {
            current_thread().block_on(async {
                let host = fixture.load_tools().await;
                let arguments = json!({"cancel": [["note", "cancel"]], "destroy": [["note", "destroy"]], "polls": [[["pending", "idle"]], []]});
                fixture.start(&host, "polled", arguments.clone());
                fixture.start(&host, "woken", arguments);
                fixture.journal.sees_times(2, "update idle").await;
            });
            fixture.journal.wait_for(2, "destroy");
            assert_eq!(fixture.journal.starting_with("cancel").len(), 2);
        }
    }
}

async fn a_backlog_of_updates_does_not_delay_cancellation(fixture: &Fixture) {
    let (host, signal, journal) = (
        fixture.load_tools().await,
        CancellationToken::new(),
        fixture.journal.clone(),
    );
    let cancel = signal.clone();
    let on_update = Arc::new(move |_| {
        journal.wait_for(1, "all sent");
        journal.note("update");
        cancel.cancel();
    });
    let arguments = json!({"polls": [[["repeat", 100, [["partial", "x"]]], ["note", "all sent"], ["done", "end"]]]});
    assert_eq!(
        outcome(
            host.tools()[0]
                .execute("id", arguments, signal, on_update)
                .await
        ),
        Err(CANCELLED.into())
    );
    assert_eq!(fixture.journal.lines(), ["all sent", "update"]);
}
