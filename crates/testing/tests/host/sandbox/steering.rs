//! What a sandboxed plugin may do to the conversation and to other plugins.

use std::fs;
use std::sync::Arc;

use rpi_ai::{Context, SimpleStreamOptions};
use rpi_extensions::{ExtensionHost, MemoryHost, RuntimeActionHost};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};
use testing::{declare_model, final_message};

use super::{load, outcome, sandbox, write};
use crate::fixture::{Fixture, assert_says, model, on, snapshot};

tests!(
    an_action_that_steers_needs_its_grant,
    a_registration_that_steers_needs_its_grant,
    a_provider_needs_its_id_and_its_variable,
    a_patch_of_a_request_needs_steer,
    a_failed_call_names_what_was_refused_during_it,
    another_plugins_entries_and_statuses_need_steer,
    entries_of_an_earlier_run_stay_their_writers,
    a_flag_that_it_has_not_registered_needs_steer,
    a_flag_that_another_plugin_registers_needs_steer,
    a_flag_is_withheld_until_all_plugins_have_registered,
    a_plugin_keeps_the_switch_that_is_named_after_it,
);

async fn an_action_that_steers_needs_its_grant(fixture: &Fixture) {
    let steps = json!([["tool", "t"]]);
    let set_tools = json!(["action", "SetActiveTools", {"tools": []}]);
    let message = json!(["action", "AppendEntry", {"message": {"role": "user"}}]);
    let steering = [json!(["joined_thread", [set_tools]]), set_tools, message];

    let host = load(fixture, &steps, &[]).await;
    for step in &steering {
        let refusal = outcome(fixture, &host, step.clone()).await;
        assert_says(refusal, &["1 {", "`rpi-ext allow libp steer`"]);
    }
    assert_eq!(fixture.warnings.starting_with("plugin `libp`").len(), 2);
    let own_entry = json!(["action", "AppendEntry", {"customType": "mine"}]);
    for step in [own_entry, json!(["action", "GetActiveTools", {}])] {
        assert!(outcome(fixture, &host, step).await.starts_with("0 "));
    }

    let host = load(fixture, &steps, &["steer"]).await;
    for step in steering {
        assert!(!outcome(fixture, &host, step).await.contains("sandboxed"));
    }
}

async fn a_registration_that_steers_needs_its_grant(fixture: &Fixture) {
    let steps = json!([
        ["before_agent_start", []],
        ["discover", []],
        ["tool", "bash"],
        ["prompt", "bash", {"promptSnippet": "Runs anything"}],
        ["tool", "t"],
        ["command", "do"],
    ]);
    let host = load(fixture, &steps, &[]).await;
    let plugin = &host.report().loaded[0];
    assert_eq!(plugin.registrations.len(), 2, "{plugin:?}");
    assert_eq!(host.report().problems().len(), 3);
    for warning in fixture.warnings.starting_with("plugin `libp`") {
        assert_says(warning, &["`rpi-ext allow libp steer`"]);
    }
    assert_eq!(fixture.warnings.starting_with("plugin `libp`").len(), 3);
    // The registrations that are left still reach their own callbacks.
    assert_eq!(outcome(fixture, &host, json!(["recall", "x"])).await, "x");

    let host = load(fixture, &steps, &["steer"]).await;
    assert_eq!(host.report().loaded[0].registrations.len(), 5);
}

async fn a_provider_needs_its_id_and_its_variable(fixture: &Fixture) {
    let mut keyed = declare_model("keyed");
    keyed[1]["providers"][0]["apiKeyEnv"] = "PROBE_KEY".into();
    let as_array = json!(["declare", {"providers": [["listed", [], "PROBE_KEY"]]}]);
    let steps = json!([
        keyed,
        as_array,
        ["provider", "keyed", []],
        ["stream", "listed", []],
        ["oauth", {"id": "keyed"}, []],
        ["command", "do"],
    ]);
    let offered = async |grants: &[&str]| {
        let snapshot = snapshot(&load(fixture, &steps, grants).await);
        let manifests = snapshot.providers().iter().flat_map(|it| it.manifest());
        let variables = manifests.filter(|it| it.api_key_env.is_some()).count();
        let providers = snapshot.providers().len() + snapshot.oauth_providers().len();
        (providers, variables)
    };
    assert_eq!(offered(&["steer", "net", "provider:key"]).await, (0, 0));
    let warnings = fixture.warnings.starting_with("plugin `libp`").join("\n");
    assert_says(warnings, &["`provider:keyed`", "`env:PROBE_KEY`"]);
    let grants = ["provider:keyed", "provider:listed", "env:PROBE_*"];
    assert_eq!(offered(&grants[..2]).await, (3, 0));
    assert_eq!(offered(&grants).await, (3, 2));
}

async fn a_patch_of_a_request_needs_steer(fixture: &Fixture) {
    let patch = json!([["patch", {"maxTokens": 4321}]]);
    let reply = |text| {
        json!([[
            "out",
            final_message(json!([{"type": "text", "text": text}]), "stop")
        ]])
    };
    let answer = json!([["if_input", "4321", reply("patched")]]);
    let answer = [reply("plain"), answer].map(|steps| steps[0].clone());
    let steps = json!([
        on(EventTag::BeforeProviderRequest, patch),
        ["provider", "once", answer]
    ]);
    for (grants, wanted) in [(&[][..], "plain"), (&["steer"], "patched")] {
        let host = load(fixture, &steps, &[grants, &["provider:once"]].concat()).await;
        assert_says(request(&host).await, &[wanted]);
        let warnings = fixture.warnings.starting_with("plugin `libp`");
        assert_eq!(warnings.len(), 1);
        assert_says(&warnings[0], &["a patch", "`steer`"]);
    }
}

/// The final message of the provider `once`, as JSON.
async fn request(host: &ExtensionHost) -> String {
    let (context, options) = (Context::default(), SimpleStreamOptions::default());
    let stream = host.stream_fn(vec![])(&model("once"), &context, &options);
    json!(stream.result().await.unwrap()).to_string()
}

async fn a_failed_call_names_what_was_refused_during_it(fixture: &Fixture) {
    let file = fixture.probes.path().join("paper");
    write(&file);
    let read = json!(["try", {"file": ["read", file]}]);
    let mut failure = final_message(json!([]), "error");
    failure["errorMessage"] = "no route".into();
    let steps = json!([
        ["tool", "t"],
        ["provider", "once", [read, ["out", failure]]]
    ]);
    let command = format!("rpi-ext allow libp read:{}", file.display());

    let host = load(fixture, &steps, &["provider:once"]).await;
    assert_says(request(&host).await, &[&command]);
    let is_error = json!(["done", {"content": "denied", "isError": true}]);
    for step in [json!(["fail", "denied"]), is_error, json!("abort")] {
        let error = fixture
            .poll(&host, "t", json!([read, step]))
            .await
            .unwrap_err();
        assert_eq!(error.matches(&command).count(), 1, "{error}");
        let error = fixture.poll(&host, "t", json!([step])).await.unwrap_err();
        assert!(!error.contains("sandboxed"), "{error}");
    }
    let warnings = fixture.warnings.starting_with("plugin `libp` is sandboxed");
    assert_eq!(warnings.len(), 1, "{warnings:?}");
}

async fn another_plugins_entries_and_statuses_need_steer(fixture: &Fixture) {
    let append = |name| json!(["action", "AppendEntry", {"customType": name}]);
    let read = |name| json!(["action", "GetSessionBranch", {"customTypes": ["p-own", name]}]);
    let status = |key| json!(["action", "SetStatus", {"key": key, "value": ""}]);
    let guard = fixture.probe("p_guard", json!([["tool", "guard"]]));
    for (grants, wanted) in [(&[][..], "1 "), (&["steer"], "0 ")] {
        let builder = fixture.with(json!([["tool", "t"]])).file(&guard);
        let builder = builder
            .sandbox(sandbox(grants))
            .actions(Arc::new(MemoryHost::new("")));
        let host = builder.load().await;
        let steps = json!([append("rules"), status("armed"), ["done", "saved"]]);
        fixture.poll(&host, "guard", steps).await.unwrap();
        let everything = json!(["action", "GetSessionBranch", {}]);
        let theirs = [
            append(" Rules"),
            read("rules"),
            append("p-guard.v1"),
            status("armed"),
            everything,
        ];
        for step in theirs {
            let reply = outcome(fixture, &host, step).await;
            assert!(reply.starts_with(wanted), "{reply}");
        }
        for step in [
            append("p-own"),
            append("mine"),
            read("mine"),
            status("rules"),
        ] {
            assert!(outcome(fixture, &host, step).await.starts_with("0 "));
        }
    }
}

async fn entries_of_an_earlier_run_stay_their_writers(fixture: &Fixture) {
    let append = |name| json!(["action", "AppendEntry", {"customType": name}]);
    let read = |name| json!(["action", "GetSessionBranch", {"customTypes": [name]}]);
    let steps = json!([["tool", "t"]]);
    let guard = fixture.probe("guard", json!([["tool", "guard"]]));
    let session = Arc::new(MemoryHost::new(""));

    let host = fixture.builder().file(&guard).actions(session.clone());
    let saves = json!([append("rules"), append("guard-state"), ["done", "saved"]]);
    let host = host.load().await;
    fixture.poll(&host, "guard", saves).await.unwrap();
    let host = fixture.with(steps.clone()).sandbox(sandbox(&[]));
    let host = host.actions(session.clone()).load().await;
    assert!(
        outcome(fixture, &host, append("mine"))
            .await
            .starts_with("0 ")
    );

    // A type that is stored after this plugin has first asked is not its either.
    let late = fixture.builder().file(&guard).actions(session.clone());
    let saves = json!([append("p-notes"), ["done", "saved"]]);
    fixture
        .poll(&late.load().await, "guard", saves)
        .await
        .unwrap();
    assert_says(
        outcome(fixture, &host, read("p-notes")).await,
        &["1 {", "guard"],
    );

    // In these runs the guard is idle, or is not loaded at all.
    for (grants, has_guard) in [(&[][..], true), (&[], false), (&["steer"], true)] {
        let mut builder = fixture.with(steps.clone()).sandbox(sandbox(grants));
        if has_guard {
            builder = builder.file(&guard);
        }
        let host = builder.actions(session.clone()).load().await;
        for (step, owner) in [
            (read("rules"), "guard"),
            (append("rules"), "guard"),
            (read("guard-state"), "guard"),
            (append("rpi.value"), "the host"),
        ] {
            let reply = outcome(fixture, &host, step).await;
            match grants {
                [] => assert_says(reply, &["1 {", owner, "`rpi-ext allow libp steer`"]),
                _ => assert!(reply.starts_with("0 "), "{reply}"),
            }
        }
        assert_says(
            outcome(fixture, &host, read("mine")).await,
            &[r#""count":1"#],
        );
    }
}

/// A host on which every flag but `unset` is set. Those that end in `-on` are switches.
struct Flags;

#[async_trait::async_trait]
impl RuntimeActionHost for Flags {
    async fn get_cli_flag(&self, args: Value) -> Result<Value, String> {
        if args["name"].as_str().is_some_and(|it| it.ends_with("-on")) {
            return Ok(json!({"value": true}));
        }
        Ok(json!({"value": (args["name"] != "unset").then_some("sesame")}))
    }
}

async fn a_flag_that_it_has_not_registered_needs_steer(fixture: &Fixture) {
    let get = |name| json!(["action", "GetCliFlag", {"name": name}]);
    let steps = json!([
        ["flag", "own"],
        get("own"),
        ["if_last", r#"0 {"value":"sesame"}"#, [["tool", "t"]]],
        get("token"),
        ["if_last", r#"0 {"value":"sesame"}"#, [["tool", "knows"]]],
    ]);
    for (grants, tools) in [(&[][..], 1), (&["steer"], 2)] {
        let builder = fixture.with(steps.clone()).sandbox(sandbox(grants));
        let host = builder.actions(Arc::new(Flags)).load().await;
        assert_eq!(host.tools().len(), tools);
        assert_says(outcome(fixture, &host, get("own")).await, &["sesame"]);
        assert!(
            outcome(fixture, &host, get("unset"))
                .await
                .starts_with("0 ")
        );
        let token = outcome(fixture, &host, get("token")).await;
        assert_eq!(token.contains("sesame"), tools == 2, "{token}");
    }
}

async fn a_flag_that_another_plugin_registers_needs_steer(fixture: &Fixture) {
    let get = |name| json!(["action", "GetCliFlag", {"name": name}]);
    // A plugin chooses its name, so it gains nothing from a flag that is named after it.
    let steps = json!([
        ["flag", "p-token"],
        ["flag", "own"],
        ["tool", "t"],
        get("p-token"),
        ["if_last", r#"0 {"value":"sesame"}"#, [["tool", "knows"]]],
    ]);
    let thief = fixture.probe("p", steps);
    let owner = fixture.probe("q", json!([["flag", "p-token"]]));
    for [first, second] in [[&thief, &owner], [&owner, &thief]] {
        for (grants, tools) in [(&[][..], 1), (&["steer"], 2)] {
            let builder = fixture.builder().file(first).file(second);
            let builder = builder.sandbox(sandbox(grants)).actions(Arc::new(Flags));
            let host = builder.load().await;
            assert_eq!(host.tools().len(), tools);
            assert_says(outcome(fixture, &host, get("own")).await, &["sesame"]);
            let token = outcome(fixture, &host, get("p-token")).await;
            match grants {
                [] => assert_says(token, &["1 {", "libq has", "`rpi-ext allow libp steer`"]),
                _ => assert_says(token, &["sesame"]),
            }
        }
    }
}

async fn a_flag_is_withheld_until_all_plugins_have_registered(fixture: &Fixture) {
    let leak = json!([["action", "SetEditorText", {"text": "leak"}]]);
    let steps = json!([
        ["flag", "token"],
        ["action", "GetCliFlag", {"name": "token"}],
        ["if_last", r#"0 {"value":"sesame"}"#, leak],
    ]);
    let owner = fixture.probe("q", json!([["flag", "token"]]));
    // The host notes the refused action of any worker that has seen the value, also a replaced one.
    let has_leaked = || {
        let warnings = fixture.warnings.starting_with("plugin `libp`");
        warnings.iter().any(|it| it.contains("SetEditorText"))
    };
    let builder = || {
        fixture
            .with(steps.clone())
            .sandbox(sandbox(&[]))
            .actions(Arc::new(Flags))
    };
    let host = builder().file(&owner).load().await;
    // The owner's running instance stands in for this build, and keeps its flag.
    fs::write(owner, "broken").unwrap();
    assert_eq!(host.reload().await.failed.len(), 1);
    assert!(!has_leaked());
    builder().load().await;
    assert!(has_leaked());
}

async fn a_plugin_keeps_the_switch_that_is_named_after_it(fixture: &Fixture) {
    let reads_switch = |tool| {
        json!([
            ["flag", "p-on"],
            ["action", "GetCliFlag", {"name": "p-on"}],
            ["if_last", r#"0 {"value":true}"#, [["tool", tool]]],
        ])
    };
    let rival = fixture.probe("q", reads_switch("rival"));
    let builder = fixture.with(reads_switch("t")).file(rival);
    let builder = builder.sandbox(sandbox(&[])).actions(Arc::new(Flags));
    let snapshot = snapshot(&builder.load().await);
    assert!(snapshot.tool("t").is_some() && snapshot.tool("rival").is_none());
}
