//! What `plugins.toml` does to a load, and what reaches the log.

use std::fs;
use std::time::Duration;

use rpi_agent::{AgentContext, run_agent_loop};
use rpi_ai::UserMessage;
use rpi_ext_registry::LoadOptions;
use rpi_extensions::{
    Discovery, ExtensionHost, ExtensionHostBuilder, Isolation, LoadCause, Loader, LogKind, Place,
    PluginLog,
};
use serde_json::{Value, json};

use crate::fixture::{Fixture, WORKER, ask, assert_says, play};

tests!(in_process:
    a_disabled_plugin_runs_no_code_until_a_reload_enables_it,
    no_tool_runs_without_a_required_plugin,
    a_mistake_takes_a_running_plugin_out,
    saved_limits_hold_for_every_instance,
    a_sandbox_is_never_dropped,
    a_setting_without_effect_says_so,
);
tests!(isolated:
    a_disabled_plugin_runs_no_code_until_a_reload_enables_it,
    no_tool_runs_without_a_required_plugin,
    saved_limits_hold_for_every_instance,
    a_required_plugin_that_stops_blocks_tools,
    the_file_isolates_unless_the_host_has_chosen,
    isolation_by_default_spares_the_owner_of_stdio,
    a_slow_registration_names_the_setting_that_lets_it_finish,
    crashes_failures_and_output_are_logged,
);

fn install(fixture: &Fixture, name: &str, steps: Value) {
    let path = fixture
        .probes
        .path()
        .join(format!("agent/extensions/lib{name}.so"));
    fixture.probes.probe_at(&path, steps);
}

fn save(fixture: &Fixture, text: &str) {
    let path = fixture.probes.path().join("agent/plugins.toml");
    fs::write(path, format!("version = 1\n{text}\n")).unwrap();
}

fn discovery(fixture: &Fixture) -> Discovery {
    Discovery::new(
        fixture.probes.path().join("project"),
        fixture.probes.path().join("agent"),
    )
}

async fn load(fixture: &Fixture) -> ExtensionHost {
    fixture.builder().discover(discovery(fixture)).load().await
}

/// A builder on which nothing is chosen that would win over the file.
fn unopinionated(fixture: &Fixture) -> ExtensionHostBuilder {
    let builder = ExtensionHost::builder().discover(discovery(fixture));
    builder.isolate(Isolation::from_env().worker(WORKER))
}

async fn a_disabled_plugin_runs_no_code_until_a_reload_enables_it(fixture: &Fixture) {
    install(fixture, "my_tool", json!([["note", "ran"]]));
    save(fixture, "[plugin.my-tool]\nenabled = false");
    let host = load(fixture).await;
    let report = host.report();
    assert_eq!(
        (
            report.disabled.len(),
            report.loaded.len(),
            report.problems()
        ),
        (1, 0, vec![])
    );
    assert_eq!(fixture.journal.lines(), [""; 0]);
    save(fixture, "");
    assert_eq!(host.reload().await.loaded.len(), 1);
    save(fixture, "[default]\nenabled = false");
    assert_eq!(host.reload().await.loaded.len(), 0);
}

/// What the sample model says after it has asked for the tool `count`.
async fn turn_with_a_tool(host: &ExtensionHost) -> String {
    let context = AgentContext {
        tools: host.tools(),
        ..Default::default()
    };
    let prompt = vec![UserMessage::new(r#"call count {"to":3}"#, 0).into()];
    let (config, stream) = (
        host.loop_config(host.models().remove(0)),
        host.stream_fn(vec![]),
    );
    let messages = run_agent_loop(prompt, context, config, host.emitter(), stream).await;
    format!("{:?}", messages.unwrap().pop().unwrap())
}

async fn no_tool_runs_without_a_required_plugin(fixture: &Fixture) {
    install(fixture, "other", json!([]));
    save(fixture, "[plugin.guard]\nrequired = true");
    let samples = ["sample-provider", "sample-count"].map(testing::plugin);
    let builder = samples
        .into_iter()
        .fold(fixture.builder(), ExtensionHostBuilder::file);
    let host = builder.discover(discovery(fixture)).load().await;
    assert_says(
        turn_with_a_tool(&host).await,
        &["`guard` is missing", "rpi-ext set guard required false"],
    );
    assert_says(
        host.bridge()
            .extension_status_mailbox()
            .get("extensions")
            .unwrap(),
        &["blocked", "guard"],
    );

    install(fixture, "guard", json!([["return", 7]]));
    host.reload().await;
    assert_says(
        turn_with_a_tool(&host).await,
        &["`libguard` failed to load", "status 7"],
    );
    install(fixture, "guard", json!([]));
    host.reload().await;
    assert_says(turn_with_a_tool(&host).await, &["counted to 3"]);
    save(fixture, "[plugin.guard]\nrequired = true\nenabled = false");
    host.reload().await;
    assert_says(turn_with_a_tool(&host).await, &["rpi-ext enable libguard"]);
}

async fn a_required_plugin_that_stops_blocks_tools(fixture: &Fixture) {
    install(fixture, "guard", json!([["command", "do"]]));
    save(fixture, "[default]\nrequired = true");
    let host = load(fixture).await;
    for _ in 0..6 {
        play(&host, json!(["abort"])).await.unwrap_err();
    }
    assert_says(
        host.plugin_set().tool_block_reason().unwrap(),
        &["`libguard` has stopped"],
    );
    host.reload().await;
    assert_eq!(host.plugin_set().tool_block_reason(), None);
}

async fn a_mistake_takes_a_running_plugin_out(fixture: &Fixture) {
    install(fixture, "a", json!([]));
    install(fixture, "b", json!([]));
    let host = load(fixture).await;
    save(fixture, "[plugin.a]\nsandbx = true");
    let report = host.reload().await;
    assert_eq!((report.loaded.len(), &*report.loaded[0].name), (1, "libb"));
    assert_says(&report.failed[0], &["plugins.toml, line 3", "`sandbx`"]);
    assert_eq!(host.plugin_set().tool_block_reason(), None);

    save(fixture, "[plugin.a");
    assert!(host.reload().await.loaded.is_empty());
    assert_says(
        host.plugin_set().tool_block_reason().unwrap(),
        &["plugins.toml, line 2"],
    );
}

async fn saved_limits_hold_for_every_instance(fixture: &Fixture) {
    install(fixture, "a", json!([]));
    save(
        fixture,
        "[default]\nlimits.command = '7m'\n[plugin.a]\nlimits = { handler = '3h' }",
    );
    let loader = Loader::default().backend(std::sync::Arc::new(fixture.isolation()));
    let (_set, mut plugins) = loader.reload(&discovery(fixture).sources(), &[]);
    for _ in 0..2 {
        let another = plugins
            .last()
            .unwrap()
            .another(None, &LoadOptions::default());
        plugins.push(another.unwrap().unwrap());
    }
    for plugin in &plugins {
        let limits = plugin.plugin().limits();
        assert_eq!(
            [limits.handler, limits.command, limits.renderer].map(|l| l.as_secs()),
            [10_800, 420, 2]
        );
    }
    let chosen = Duration::from_secs(10);
    let host = fixture
        .builder()
        .discover(discovery(fixture))
        .handler_limit(chosen)
        .load()
        .await;
    assert_eq!(host.plugin_set().plugins()[0].handler_limit(), chosen);
}

async fn the_file_isolates_unless_the_host_has_chosen(fixture: &Fixture) {
    install(fixture, "a", json!([["command", "do"]]));
    let open = || Isolation::from_env().worker(WORKER);
    for (saved, isolation, is_isolated) in [
        ("default.isolate = true", open(), true),
        (
            "default.isolate = true\nplugin.a.isolate = false",
            open(),
            false,
        ),
        ("", open(), true),
        ("default.isolate = false", open(), false),
        ("plugin.a.isolate = true", Isolation::none(), false),
        ("plugin.a.isolate = false", fixture.isolation(), true),
    ] {
        save(fixture, saved);
        let isolation = isolation.registration_limit(testing::TIMEOUT);
        let host = unopinionated(fixture).isolate(isolation).load().await;
        assert_eq!(
            ask(&host, "$pid").await != u64::from(std::process::id()),
            is_isolated,
            "{saved}"
        );
    }
}

async fn isolation_by_default_spares_the_owner_of_stdio(fixture: &Fixture) {
    install(
        fixture,
        "a",
        json!([["declare", {"ownsStdio": true}], ["note", "went on"]]),
    );
    save(fixture, "[default]\nlimits.registration = '1m'");
    let host = unopinionated(fixture).load().await;
    assert!(host.plugin_set().owns_stdio());
    assert_eq!(host.report().problems(), [""; 0]);
    assert_eq!(host.report().loaded[0].plan.place, Place::HostForStdio);
    assert_eq!(fixture.journal.lines(), ["went on"]);
    save(
        fixture,
        "[plugin.a]\nisolate = true\nlimits.registration = '1m'",
    );
    let report = unopinionated(fixture).load().await.report();
    assert_eq!(report.failed[0].cause, LoadCause::OwnsStdio);
}

async fn a_slow_registration_names_the_setting_that_lets_it_finish(fixture: &Fixture) {
    install(fixture, "a", json!([["wait", "never"]]));
    save(
        fixture,
        "[plugin.a]\nisolate = true\nlimits.registration = '2s'",
    );
    let report = unopinionated(fixture).load().await.report();
    assert_says(&report.failed[0], &["2s", "limits.registration"]);
}

async fn a_sandbox_is_never_dropped(fixture: &Fixture) {
    install(fixture, "a", json!([]));
    let (_set, unconfined) = Loader::default().reload(&discovery(fixture).sources(), &[]);
    save(fixture, "[plugin.a]\nsandbox = true");
    let (set, plugins) = Loader::default().reload(&discovery(fixture).sources(), &unconfined);
    assert!(plugins.is_empty() && matches!(set.report().failed[0].cause, LoadCause::NoSandbox(_)));
}

async fn a_setting_without_effect_says_so(fixture: &Fixture) {
    install(fixture, "stranger", json!([]));
    for (saved, said) in [
        (
            "[plugin.stranger]\nallow = ['net']",
            "without `sandbox = true`",
        ),
        (
            "[plugin.strangr]\nsandbox = true",
            "did you mean `stranger`?",
        ),
    ] {
        save(fixture, saved);
        assert_says(load(fixture).await.report().problems().concat(), &[said]);
    }
    save(fixture, "[plugin.of_another_project]\nisolate = true");
    assert_eq!(load(fixture).await.report().notes, []);
}

async fn crashes_failures_and_output_are_logged(fixture: &Fixture) {
    install(fixture, "a", json!([["command", "do"]]));
    install(fixture, "b", json!([["return", 7]]));
    let host = unopinionated(fixture)
        .isolate(fixture.isolation())
        .load()
        .await;
    play(&host, json!([["eprint", "reading the index"], "abort"]))
        .await
        .unwrap_err();
    let entries = PluginLog::at(fixture.probes.path().join("logs/plugins.log"))
        .entries()
        .unwrap();
    for (kind, plugin, text) in [
        (LogKind::Failure, "libb", "status 7"),
        (LogKind::Output, "liba", "reading the index"),
        (LogKind::Alert, "liba", testing::system::ABORT),
    ] {
        let is_it = |e: &rpi_extensions::LogEntry| {
            e.kind == kind && e.plugin == plugin && e.text.contains(text)
        };
        assert!(entries.iter().any(is_it), "no {text} in {entries:#?}");
    }
}
