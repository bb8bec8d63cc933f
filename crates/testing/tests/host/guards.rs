//! Guards and transforms fail closed with no setting.

use std::fs;
use std::path::PathBuf;

use rpi_agent::AgentEvent;
use rpi_extensions::{Discovery, ExtensionHost};
use rpi_plugin_sdk::EventTag::ToolCall;
use serde_json::{Value, json};

use crate::fixture::{Fixture, assert_says, on, play};
use crate::later_sdks::run_tool;

tests!(
    a_known_guard_that_does_not_load_blocks_tools_until_it_is_given_up,
    a_malformed_answer_of_a_transform_withholds_the_result,
    neither_a_file_nor_a_partial_result_has_what_a_transform_took_out;
    isolated:
    a_guard_that_has_crashed_blocks_the_rest_of_the_run,
    a_projects_namesake_neither_is_nor_replaces_the_required_plugin,
);

fn in_agent_dir(fixture: &Fixture, path: &str) -> PathBuf {
    fixture.probes.path().join("agent").join(path)
}

async fn load(fixture: &Fixture) -> ExtensionHost {
    let discovery = Discovery::new(
        fixture.probes.path().join("project"),
        in_agent_dir(fixture, ""),
    );
    fixture
        .builder()
        .discover(discovery.approve(true))
        .load()
        .await
}

async fn a_known_guard_that_does_not_load_blocks_tools_until_it_is_given_up(fixture: &Fixture) {
    let [guard, plain, settings] = [
        "extensions/libguard.so",
        "extensions/libplain.so",
        "plugins.toml",
    ]
    .map(|it| in_agent_dir(fixture, it));
    let blocked = async || load(fixture).await.plugin_set().tool_block_reason();
    for registration in [on(ToolCall, json!([])), json!(["transform", null, []])] {
        fixture.probes.probe_at(&guard, json!([registration]));
        fixture.probes.probe_at(&plain, json!([["return", 7]]));
        fs::write(&settings, "").unwrap();
        let host = load(fixture).await;
        assert_eq!(host.plugin_set().tool_block_reason(), None);

        fs::write(&settings, "plugin.guard.limits.approval = 30").unwrap();
        assert_says(
            blocked().await.unwrap(),
            &["line 1", "`rpi-ext disable libguard`"],
        );
        fs::write(
            &settings,
            "plugin.guard = { limits.approval = 30, enabled = false }",
        )
        .unwrap();
        assert_eq!(blocked().await, None);

        fs::write(&settings, "").unwrap();
        fs::write(&guard, "damaged").unwrap();
        assert_says(
            blocked().await.unwrap(),
            &["the guard `libguard` failed to load"],
        );
        assert!(host.reload().await.loaded[0].kept);
        assert_eq!(host.plugin_set().tool_block_reason(), None);
        fs::remove_file(&guard).unwrap();
        assert_eq!(blocked().await, None);
        fs::remove_file(in_agent_dir(fixture, "guards.json")).unwrap();
    }
}

async fn a_guard_that_has_crashed_blocks_the_rest_of_the_run(fixture: &Fixture) {
    let host = fixture
        .load(json!([
            ["command", "do"],
            ["tool", "t"],
            on(ToolCall, json!([]))
        ]))
        .await;
    play(&host, json!(["abort"])).await.unwrap_err();
    play(&host, json!([])).await.unwrap();
    let retry = AgentEvent::RetryScheduled {
        attempt: 1,
        max_retries: 3,
        delay_ms: 0,
        error: String::new(),
    };
    for event in [AgentEvent::TurnStart, retry, AgentEvent::AgentStart] {
        host.emitter().emit(event).await;
        assert_says(
            host.plugin_set().tool_block_reason().unwrap(),
            &["guard `libp` has crashed"],
        );
    }
    let next_run = run_tool(&host, json!({"polls": [[["done", "ran"]]]})).await;
    assert_eq!(next_run, ("ran".into(), false));
}

async fn a_projects_namesake_neither_is_nor_replaces_the_required_plugin(fixture: &Fixture) {
    let shipped = fixture
        .probes
        .path()
        .join("project/.rpi/extensions/libguard.so");
    fixture
        .probes
        .probe_at(&shipped, json!([on(ToolCall, json!([]))]));
    fs::create_dir(in_agent_dir(fixture, "")).unwrap();
    let table = "plugin.guard = { required = true, env.KEY = 'sesame' }";
    fs::write(in_agent_dir(fixture, "plugins.toml"), table).unwrap();
    let host = load(fixture).await;
    let report = host.report();
    assert!(!report.loaded[0].plan.required && report.loaded[0].plan.variables.is_empty());
    assert_says(report.problems().concat(), &["is a project's"]);
    assert_says(
        host.plugin_set().tool_block_reason().unwrap(),
        &["`guard` is missing"],
    );
}

async fn a_malformed_answer_of_a_transform_withholds_the_result(fixture: &Fixture) {
    for (answer, is_withheld) in [
        (json!("{\"content\":[\"line\nbreak\"]}"), true),
        (json!({"content": "***"}), true),
        (json!({"text": "***"}), true),
        (json!([{"type": "text", "text": "***"}]), true),
        (json!("\"***\""), true),
        (json!({}), false),
        (json!("null"), false),
        (Value::Null, false),
    ] {
        let host = fixture
            .load(json!([
                ["tool", "t"],
                ["transform", null, [["out", answer]]]
            ]))
            .await;
        let (text, is_error) = run_tool(&host, json!({"polls": [[["done", "hunter2"]]]})).await;
        assert_eq!(
            (is_error, text.contains("hunter2")),
            (is_withheld, !is_withheld),
            "{answer}: {text}"
        );
    }
}

async fn neither_a_file_nor_a_partial_result_has_what_a_transform_took_out(fixture: &Fixture) {
    const LENGTH: usize = 2 << 20;
    let redact = json!([["note", "saw $length"], ["out", {"content": ["***"]}]]);
    let host = fixture
        .load(json!([["tool", "t"], ["transform", null, redact]]))
        .await;
    for end in ["done", "fail"] {
        let polls = json!({"polls": [[["partial", "hunter2"], [end, {"$fill": LENGTH}]]]});
        let direct = fixture.call(&host, "t", polls.clone()).await;
        assert_eq!(
            direct.unwrap_or_else(|error| error).len(),
            LENGTH,
            "nothing is cut or saved yet"
        );
        assert_eq!(run_tool(&host, polls).await.0, "***");
        assert!(
            fixture
                .journal
                .starting_with("saw ")
                .pop()
                .unwrap()
                .parse::<usize>()
                .unwrap()
                > LENGTH
        );
    }
    assert_eq!(fixture.journal.starting_with("update "), [""; 0]);

    let host = fixture
        .load(json!([["tool", "t"], ["transform", null, [["return", 1]]]]))
        .await;
    let (text, _) = run_tool(&host, json!({"polls": [[["done", {"$fill": LENGTH}]]]})).await;
    let (_, file) = text.split_once("is in the file ").unwrap();
    fs::remove_file(file.split_once(']').unwrap().0).unwrap();
}
