//! `ExtensionHost` in the real agent loop, and across reloads.

use std::sync::Arc;

use rpi_agent::{AgentContext, run_agent_loop};
use rpi_ai::providers::faux::{FauxProvider, FauxScript};
use rpi_ai::{AssistantMessage, Content, Model, Provider, UserMessage};
use rpi_extensions::ExtensionHost;
use rpi_plugin_sdk::EventTag::*;
use serde_json::{Value, json};
use testing::{Journal, plugin};
use tracing::{Instrument, span};
use tracing_subscriber::Registry;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use xtask::SAMPLES;

use crate::fixture::{Fixture, assert_says, model, on, outcome, play, snapshot};

tests!(
    a_panic_in_the_diagnostics_stops_nothing,
    the_samples_run_a_turn,
    plugins_observe_and_approve_a_turn_of_a_built_in_provider,
    a_model_without_a_provider_ends_in_an_error,
    a_reload_swaps_everything_while_calls_finish_on_the_old,
    a_failed_build_keeps_its_working_version,
    a_plugin_can_ask_for_a_reload,
    every_call_has_a_span_that_names_its_plugin,
    a_plugin_span_is_a_child_of_the_callers,
);

async fn run(
    host: &ExtensionHost,
    model: Model,
    others: Vec<Arc<dyn Provider>>,
    prompt: &str,
) -> AssistantMessage {
    let context = AgentContext {
        tools: host.tools(),
        ..Default::default()
    };
    let prompt = vec![UserMessage::new(prompt, 0).into()];
    let messages = run_agent_loop(
        prompt,
        context,
        host.loop_config(model),
        host.emitter(),
        host.stream_fn(others),
    );
    messages
        .await
        .unwrap()
        .pop()
        .unwrap()
        .into_assistant()
        .unwrap()
}

async fn the_samples_run_a_turn(fixture: &Fixture) {
    let host = SAMPLES
        .iter()
        .fold(fixture.builder(), |builder, sample| {
            builder.file(plugin(sample))
        })
        .load()
        .await;
    host.start().await.unwrap();
    let answer = run(
        &host,
        host.models().remove(0),
        vec![],
        "call count {\"to\":1}\ncall timer {\"ms\":1}",
    )
    .await;
    assert_eq!(
        answer.content,
        [Content::text(
            "The tools said: counted to 1; time is up (at temperature 0.2)"
        )]
    );
    assert_eq!(
        snapshot(&host).command("tally").unwrap().call("").unwrap()["text"],
        "tool calls so far: 2"
    );
    host.shutdown().await;
    assert_eq!(fixture.warnings.lines(), [""; 0]);
}

async fn plugins_observe_and_approve_a_turn_of_a_built_in_provider(fixture: &Fixture) {
    let tags = [
        AgentStart,
        TurnStart,
        MessageUpdate,
        ToolExecutionStart,
        ToolExecutionUpdate,
        ToolExecutionEnd,
        MessageEnd,
        TurnEnd,
        AgentEnd,
    ];
    let observers = tags.map(|tag| on(tag, json!([["note", format!("{tag:?} $input")]])));
    let others = [
        json!(["tool", "allowed"]),
        json!(["tool", "forbidden"]),
        on(
            ToolCall,
            json!([["if_input", "forbidden", [["return", 2]]]]),
        ),
    ];
    let host = fixture
        .load(observers.into_iter().chain(others).collect())
        .await;
    let script = FauxScript::new()
        .with_tool_call(
            "allowed",
            json!({"polls": [[["partial", "half"], ["done", "whole"]]]}),
        )
        .with_tool_call(
            "forbidden",
            json!({"execute": [["note", "violation: a blocked tool ran"]]}),
        )
        .with_text("finished");
    let faux = FauxProvider::new(script);
    let answer = run(&host, faux.default_model().clone(), vec![faux], "go").await;
    assert_eq!(answer.content, [Content::text("finished")]);

    let lines = fixture.journal.lines();
    let kinds = lines.iter().map(|line| line.split(' ').next().unwrap());
    assert_eq!(
        kinds
            .filter(|kind| !kind.starts_with("Message"))
            .collect::<Vec<_>>()
            .join(" "),
        "AgentStart TurnStart ToolExecutionStart ToolExecutionUpdate ToolExecutionEnd TurnEnd \
         TurnStart ToolExecutionStart ToolExecutionEnd TurnEnd TurnStart TurnEnd AgentEnd"
    );
    let ends = fixture.journal.starting_with("ToolExecutionEnd ");
    assert_says(
        &ends[0],
        &[
            r#"allowed {"content":[{"type":"text","text":"whole"}],"details":null,"terminate":false,"addedToolNames":[]} false"#,
        ],
    );
    assert_says(
        &ends[1],
        &["extension `libp` blocked tool `forbidden`", "} true"],
    );
    let updates = fixture.journal.starting_with("MessageUpdate ").concat();
    assert_says(
        &updates,
        &[r#"{"assistantMessageEvent":{"type":"text_end","contentIndex":0,"content":"finished"}}"#],
    );
    assert_says(
        &fixture.journal.starting_with("MessageEnd ")[0],
        &[r#""kind":"user""#],
    );
}

async fn a_model_without_a_provider_ends_in_an_error(fixture: &Fixture) {
    let answer = run(
        &fixture.builder().load().await,
        model("nobody"),
        vec![],
        "go",
    )
    .await;
    assert_says(answer.error_message.unwrap(), &["no provider `nobody`"]);
}

fn version(number: u32, tool: &str) -> Value {
    let note = |what: &str| json!([["note", format!("{what} {number}")]]);
    json!([
        ["repeat", number, ["count"]],
        ["tool", "t"],
        ["tool", tool],
        ["command", "do"],
        on(SessionStart, note("start")),
        on(SessionShutdown, note("shutdown")),
        ["lifecycle", [], note("finish")],
    ])
}

async fn a_reload_swaps_everything_while_calls_finish_on_the_old(fixture: &Fixture) {
    let host = fixture.load(version(1, "old")).await;
    host.start().await.unwrap();
    let handed_out = host.tools();
    let steps = json!([["wait", "gate"], ["action", "SetStatus", {"key": "k"}], ["done", "version $count: $last"]]);
    let under_way = fixture.start(&host, "t", json!({"polls": [steps]}));
    fixture.journal.sees("waiting at gate").await;

    fixture.probe("p", version(2, "new"));
    assert_eq!(host.reload().await.problems(), [""; 0]);
    let call = async |index: usize| {
        let arguments = json!({"polls": [[["done", "version $count"]]]});
        outcome(
            handed_out[index]
                .execute("id", arguments, Default::default(), Arc::new(drop))
                .await,
        )
    };
    assert_eq!(call(0).await.unwrap(), "version 2");
    assert_says(call(1).await.unwrap_err(), &["`old`", "reload"]);
    assert_eq!(host.tools()[1].label(), "new");
    assert_eq!(host.calls_under_way().len(), 1);

    fixture.journal.open("gate");
    assert_says(under_way.task.await.unwrap().unwrap(), &["version 1: 0 "]);
    fixture.journal.sees("finish 1").await;
    assert_eq!(
        fixture.journal.lines(),
        [
            "start 1",
            "waiting at gate",
            "shutdown 1",
            "start 2",
            "finish 1"
        ]
    );
}

async fn a_failed_build_keeps_its_working_version(fixture: &Fixture) {
    let host = fixture.load(version(1, "old")).await;
    host.start().await.unwrap();
    std::fs::write(fixture.probes.path().join("libp.so"), "half a build").unwrap();
    let report = host.reload().await;
    assert!(report.loaded[0].kept);
    assert_says(
        report.problems().concat(),
        &["libp.so", "the previous build keeps running"],
    );
    let steps = json!([["action", "SetStatus", {"key": "k"}], ["done", "version $count: $last"]]);
    assert_says(
        fixture.poll(&host, "old", steps).await.unwrap(),
        &["version 1: 0 "],
    );
    assert_eq!(fixture.journal.lines(), ["start 1"]);
}

async fn a_plugin_can_ask_for_a_reload(fixture: &Fixture) {
    let host = fixture.load(version(1, "old")).await;
    fixture.probe("p", version(2, "new"));
    play(&host, json!([["action", "Reload"]])).await.unwrap();
    fixture.journal.sees("finish 1").await;
    assert_eq!(host.tools()[1].label(), "new");
}

/// Notes the fields of each span.
struct Spans(Arc<Journal>);

impl Layer<Registry> for Spans {
    fn on_new_span(&self, new: &span::Attributes<'_>, id: &span::Id, all: Context<'_, Registry>) {
        let parent = all.span(id).and_then(|span| span.parent());
        let (name, parent) = (new.metadata().name(), parent.map(|span| span.name()));
        self.0
            .note(format!("{name} {} in {parent:?}", new.values()));
    }
}

async fn a_plugin_span_is_a_child_of_the_callers(fixture: &Fixture) {
    let (spans, name) = (SPANS.clone(), format!("nested_{}", fixture.is_isolated));
    let steps = json!([["tool", "t"], ["stream", "s"], on(TurnStart, json!([]))]);
    let host = fixture.builder().file(fixture.probe(&name, steps));
    let host = host.load().await;
    let calls = async {
        let (tool, done) = (&host.tools()[0], json!({"polls": [[["done", "x"]]]}));
        let call = tool.execute("1", done, Default::default(), Arc::new(drop));
        call.await.unwrap();
        host.emitter().emit(rpi_agent::AgentEvent::TurnStart).await;
        let stream = crate::fixture::request(&host, json!([]), &Default::default()).await;
        stream.result().await.unwrap();
    };
    calls.instrument(tracing::info_span!("caller")).await;
    for call in ["tool `t`", "handler `TurnStart`", "provider `s`"] {
        let mut lines = spans.lines().into_iter();
        let span = lines.find(|span| span.contains(&name) && span.contains(call));
        assert_says(span.unwrap(), &[r#"in Some("caller")"#]);
    }
}

static SPANS: std::sync::LazyLock<Arc<Journal>> = std::sync::LazyLock::new(|| {
    let spans = Arc::<Journal>::default();
    let subscriber = Registry::default().with(Spans(spans.clone()));
    tracing::subscriber::set_global_default(subscriber).unwrap();
    // A span that another test first reached just now has been cached as unwanted.
    tracing::callsite::rebuild_interest_cache();
    spans
});

async fn every_call_has_a_span_that_names_its_plugin(fixture: &Fixture) {
    let (spans, name) = (SPANS.clone(), format!("traced_{}", fixture.is_isolated));
    let host = fixture
        .builder()
        .file(fixture.probe(&name, version(1, "old")))
        .load()
        .await;
    host.start().await.unwrap();
    fixture
        .poll(&host, "t", json!([["done", "x"]]))
        .await
        .unwrap();
    play(&host, json!([])).await.unwrap();
    host.shutdown().await;
    let ours = spans
        .lines()
        .into_iter()
        .filter(|span| span.contains(&name))
        .collect::<String>();
    assert_says(
        ours,
        &[
            "plugin_call",
            "registration",
            "handler `SessionStart`",
            "tool `t`",
            "command `do`",
            "finish shutdown",
        ],
    );
}

async fn a_panic_in_the_diagnostics_stops_nothing(fixture: &Fixture) {
    struct Panics;
    impl rpi_extensions::PluginDiagnostics for Panics {
        fn warn(&self, message: &str) {
            panic!("{message}");
        }
        fn unsupported(&self, _: &str) {}
    }
    let steps = json!([
        ["flag", "--bad"],
        ["lifecycle", [], [["return", 1]]],
        ["lifecycle", [], [["note", "finished"]]]
    ]);
    drop(
        fixture
            .with(steps)
            .diagnostics(Arc::new(Panics))
            .load()
            .await,
    );
    fixture.journal.sees("finished").await;
}
