//! What plugins register, and what the host refuses.

use std::ptr;
use std::sync::Arc;

use rpi_ext_registry::Descriptor;
use rpi_extensions::{
    Isolation, Loader, OAuthActionResponse, OAuthExtensionError, RegisteredRendererKind,
    emit_before_agent_start, emit_resources_discover, host_free_string, list_oauth_providers,
    request_oauth,
};
use rpi_plugin_sdk::callbacks::OwnedString;
use rpi_plugin_sdk::{StbString, StbStringRef};
use serde_json::{Value, json};
use testing::declare_model;

use crate::fixture::{Fixture, ask, assert_says, play, snapshot};

tests!(
    a_stuck_command_or_renderer_lets_its_caller_go,
    every_slot_registers,
    a_bad_registration_gets_a_status_and_a_warning,
    registrars_work_only_during_registration,
    streaming_takes_the_place_of_one_shot,
    commands_and_renderers_answer_safely_and_through_raw_pointers,
    a_record_is_enough_to_call_its_plugin,
    hooks_are_chained_and_a_failing_one_is_skipped,
    an_oauth_flow_is_called,
);

async fn every_slot_registers(fixture: &Fixture) {
    let steps = json!([
        ["tool", "polled", {"type": "object", "required": ["x"]}],
        ["wake_tool", "woken"],
        ["prompt", "woken", {"promptSnippet": " two\n words ", "promptGuidelines": ["a", " a", ""]}],
        ["command", "do"], ["flag", "web"], ["shortcut", "ctrl+k"],
        ["provider", "once"], ["stream", "flow"], declare_model("flow"),
        ["oauth", {"id": "login", "name": "Login"}],
        ["markdown", "same"], ["message_renderer", "same"], ["entry_renderer", "same"],
        ["handler", 2], ["handler", 2], ["discover"], ["before_agent_start"], ["lifecycle"],
    ]);
    let host = fixture.load(steps).await;
    let registered: Vec<_> = host.report().loaded[0]
        .registrations
        .iter()
        .map(ToString::to_string)
        .collect();
    assert_eq!(
        registered.join(", "),
        "tool `polled`, tool `woken`, command `do`, flag `web`, shortcut `ctrl+k`, provider `once`, \
         provider `flow`, OAuth provider `login`, markdown transformer `same`, message renderer `same`, \
         entry renderer `same`, handler `SessionStart`, handler `SessionStart`, \
         hook `resources_discover`, hook `before_agent_start`"
    );
    let snapshot = snapshot(&host);
    let [polled, woken] = snapshot.tools() else {
        panic!()
    };
    assert_eq!(polled.tool.parameters.as_value()["required"], json!(["x"]));
    assert_eq!(
        (polled.handle().wakes(), woken.handle().wakes()),
        (false, true)
    );
    assert_eq!(woken.prompt.prompt_snippet.as_deref(), Some("two words"));
    assert_eq!(woken.prompt.prompt_guidelines, ["a"]);
    assert_eq!(
        (
            &*snapshot.flags()[0].plugin,
            &*snapshot.flags()[0].description
        ),
        ("libp", "help")
    );
    assert!(snapshot.has_shortcut("ctrl+k") && snapshot.provider_manifest("once").is_none());
    assert_eq!(host.models()[0].provider, "flow");
    assert_eq!(
        snapshot.renderers_of(RegisteredRendererKind::Entry).len(),
        1
    );
    assert_eq!(fixture.warnings.lines(), [""; 0]);
}

#[test]
fn a_worker_offers_every_kind_of_registration_as_the_plugin_made_it() {
    let fixture = Fixture::new(true);
    let library = fixture.probe("p", json!([
        ["tool", "polled", {"type": "object", "required": ["x"]}], ["wake_tool", "woken"],
        ["prompt", "woken", {"promptSnippet": "Wakes", "promptGuidelines": ["Wait"]}],
        ["command", "do"], ["flag", "web"], ["shortcut", "ctrl+k"],
        ["provider", "once"], ["stream", "flow"], declare_model("flow"), ["declare", {"priority": 3}],
        ["oauth", {"id": "login"}], ["cancellable_oauth", {"id": "later"}],
        ["markdown", "m"], ["message_renderer", "m"], ["entry_renderer", "e"],
        ["handler", 2], ["later_handler", 37], ["discover"], ["before_agent_start"],
        ["transform"], ["autocomplete"], ["completions", "do"], ["suggester", "other"],
        ["flag", "--rejected"],
    ]));
    let [in_process, isolated] = [Isolation::none(), fixture.isolation()].map(|backend| {
        let loader = Loader::default().backend(Arc::new(backend));
        let loaded = loader.load_one(&library).unwrap();
        let entries = loaded.registry.entries().iter();
        let descriptors = Vec::from_iter(entries.map(|(descriptor, _)| descriptor.clone()));
        (descriptors, loaded.rejections)
    });
    assert_eq!(in_process, isolated);
    let (descriptors, rejections) = isolated;
    assert_eq!(rejections.len(), 1, "{rejections:?}");

    // The error lists the kinds, so a new one fails this test until the plugin registers it.
    let kinds = serde_json::from_value::<Descriptor>(json!("?")).unwrap_err();
    let kinds = kinds.to_string();
    let missing = kinds.split('`').skip(3).step_by(2).filter(|kind| {
        let is_of_kind = |descriptor| match json!(descriptor) {
            Value::Object(variant) => variant.contains_key(*kind),
            unit => unit == *kind,
        };
        !descriptors.iter().any(is_of_kind)
    });
    assert_says(&kinds, &["one of `Tool`, `ToolPrompt`"]);
    assert_eq!(Vec::from_iter(missing), [""; 0]);
}

async fn a_bad_registration_gets_a_status_and_a_warning(fixture: &Fixture) {
    let cases = [
        (json!(["tool", {"$bytes": [255]}]), 2, "not UTF-8"),
        (json!(["tool", " "]), 2, "blank name"),
        (json!(["tool", "t", "{"]), 2, "not JSON"),
        (json!(["tool", "t", []]), 2, "not a JSON object"),
        (json!(["tool", "kept"]), 0, "registered twice"),
        (json!("null_schema"), 1, "schema is null"),
        (json!(["prompt", "other", {}]), 1, "no tool `other`"),
        (json!(["prompt", "kept", {"typo": 1}]), 2, "unknown field"),
        (json!(["command", {"$bytes": [192]}]), 2, "not UTF-8"),
        (json!(["flag", "--x"]), 2, "leading dashes"),
        (json!(["handler", 999]), 2, "no event tag 999"),
        (json!("null_handler"), 2, "pointer is null"),
        (json!(["oauth", {}]), 1, "no `id`"),
        (json!(["declare", "{"]), 1, "bad declaration"),
        (
            json!(["declare", {"providers": [{"id": "x"}]}]),
            1,
            "missing field `models`",
        ),
    ];
    let tried = cases
        .iter()
        .flat_map(|(step, ..)| [step.clone(), json!(["note", "$last"])]);
    let host = fixture
        .load(
            [json!(["tool", "kept"]), json!(["command", "do"])]
                .into_iter()
                .chain(tried)
                .collect(),
        )
        .await;

    assert_eq!(
        fixture.journal.lines(),
        cases.each_ref().map(|(_, status, _)| status.to_string())
    );
    assert_eq!(fixture.warnings.lines().len(), cases.len());
    for (warning, (.., why)) in fixture.warnings.lines().iter().zip(cases) {
        assert_says(warning, &["plugin `libp` had a registration rejected", why]);
    }
    assert_eq!(host.report().loaded[0].registrations.len(), 2);
    assert_eq!(ask(&host, "$unfreed").await, 0);
}

async fn registrars_work_only_during_registration(fixture: &Fixture) {
    let host = fixture
        .load(json!([
            ["command", "do"],
            ["joined_thread", [["flag", "f"]]],
            ["note", "$last"]
        ]))
        .await;
    play(
        &host,
        json!([
            ["flag", "f"],
            ["note", "$last"],
            ["lifecycle"],
            ["note", "$last"]
        ]),
    )
    .await
    .unwrap();
    assert_eq!(fixture.journal.lines(), ["-1", "-1", "1"]);
}

async fn streaming_takes_the_place_of_one_shot(fixture: &Fixture) {
    let streams = json!([["note", "streamed"]]);
    let host = fixture
        .load(json!([
            ["provider", "a"],
            ["provider", "b"],
            ["stream", "a", streams]
        ]))
        .await;
    assert_eq!(
        host.providers()
            .iter()
            .map(|p| p.id().to_owned())
            .collect::<Vec<_>>(),
        ["a", "b"]
    );
    crate::fixture::collect(crate::fixture::request(&host, json!([]), &Default::default()).await)
        .await;
    assert_eq!(fixture.journal.lines(), ["streamed"]);
}

async fn commands_and_renderers_answer_safely_and_through_raw_pointers(fixture: &Fixture) {
    let host = fixture
        .load(json!([
            ["command", "do"],
            ["markdown", "m", [["out", "[$input]"]]]
        ]))
        .await;
    let snapshot = snapshot(&host);
    let (command, renderer) = (snapshot.command("/do").unwrap(), &snapshot.renderers()[0]);
    assert_eq!(renderer.render(&json!(1)).unwrap(), json!([1]));
    assert_says(
        command
            .call(r#"[["out","oops"],["return",3]]"#)
            .unwrap_err(),
        &["command `do`", "`libp`", "status 3: oops"],
    );
    assert_says(
        command.call(r#"[["out","oops"]]"#).unwrap_err(),
        &["bad JSON"],
    );

    let input = json!({"args": r#"[["out","raw"],["return",4]]"#}).to_string();
    let mut out = StbString::empty();
    assert_eq!(
        (command.handler)(
            StbStringRef::from_str(&input),
            &raw mut out,
            command.user_data
        ),
        4
    );
    // SAFETY: as `rpi` does it; the host gave the output up.
    let output = unsafe { OwnedString::from_raw(out, Some(host_free_string)) };
    assert_eq!(output.as_str_lossy(), "raw");
    assert_eq!(
        (renderer.render_fn)(
            StbStringRef::from_str("2"),
            &raw mut out,
            renderer.user_data
        ),
        0
    );
    // SAFETY: as above.
    let output = unsafe { OwnedString::from_raw(out, Some(renderer.plugin_free_string)) };
    assert_eq!(output.as_str_lossy(), "[2]");
    assert_eq!(
        (command.handler)(StbStringRef::empty(), ptr::null_mut(), ptr::null_mut()),
        -1
    );
    assert_eq!(ask(&host, "$unfreed").await, 0);
}

async fn a_record_is_enough_to_call_its_plugin(fixture: &Fixture) {
    let host = fixture
        .load(json!([
            ["command", "do"],
            ["lifecycle", [], [["note", "finish"]]]
        ]))
        .await;
    let command = snapshot(&host).command("do").unwrap().clone();
    drop(host);
    command.call(r#"[["note","called"]]"#).unwrap();
    drop(command);
    fixture.journal.sees("finish").await;
    assert_eq!(fixture.journal.lines(), ["called", "finish"]);
}

async fn hooks_are_chained_and_a_failing_one_is_skipped(fixture: &Fixture) {
    let steps = json!([
        ["discover", [["out", {"skillPaths": ["$input", 1]}]]],
        ["discover", [["out", {"skillPaths": ["refused"]}], ["return", 1]]],
        ["discover", [["out", {"skillPaths": ["s"], "themePaths": ["t"]}]]],
        ["before_agent_start", [["out", {"systemPrompt": "first"}]]],
        ["before_agent_start", [["out", "not JSON"]]],
        ["before_agent_start", [["note", "$input"]]],
    ]);
    let snapshot = snapshot(&fixture.load(steps).await);
    let found = emit_resources_discover("/project", "startup", &snapshot);
    assert_eq!(
        (found.skill_paths, found.theme_paths),
        (
            vec!["/project startup".into(), "s".into()],
            vec!["t".into()]
        )
    );
    assert_eq!(
        emit_before_agent_start("{}", &snapshot).as_deref(),
        Some("first")
    );
    assert_eq!(fixture.journal.lines(), [r#"{"systemPrompt":"first"}"#]);
    assert_eq!(
        fixture
            .warnings
            .starting_with("plugin `libp` is skipped")
            .len(),
        2
    );
}

async fn an_oauth_flow_is_called(fixture: &Fixture) {
    let credential =
        json!({"kind": "credential", "payload": {"access": "secret", "expires_at": 7}});
    let steps = json!([
        ["note", "$input"],
        ["out", credential],
        ["if_input", "revoke", [["out", "no"], ["return", 4]]]
    ]);
    let snapshot = snapshot(
        &fixture
            .load(json!([["oauth", {"id": "login", "name": "Login"}, steps]]))
            .await,
    );
    let flow = &list_oauth_providers(&snapshot)[0];
    assert_eq!(
        (&*flow.plugin, &*flow.id, json!(flow.manifest)),
        ("libp", "login", json!({"name": "Login"}))
    );

    let reply = request_oauth(&snapshot, "login", "exchange", json!({"value": "code"})).unwrap();
    let credential = OAuthActionResponse::parse(reply)
        .unwrap()
        .credential()
        .unwrap()
        .unwrap();
    assert_eq!((&*credential.access, credential.expires_at), ("secret", 7));
    assert!(!format!("{credential:?}").contains("secret"));
    assert_eq!(
        fixture.journal.lines(),
        [r#"{"action":"exchange","providerId":"login","input":{"value":"code"}}"#]
    );

    let error = |id, action| request_oauth(&snapshot, id, action, json!({})).unwrap_err();
    assert_eq!(
        error("login", "revoke"),
        OAuthExtensionError::PluginStatus(4, "no".into())
    );
    assert_eq!(
        error("other", "begin"),
        OAuthExtensionError::NotFound("other".into())
    );
    assert_eq!(error("other", "dance"), OAuthExtensionError::InvalidAction);
}

async fn a_stuck_command_or_renderer_lets_its_caller_go(fixture: &Fixture) {
    let steps = json!([["command", "do"], ["markdown", "m", [["wait", "gate"]]]]);
    let host = fixture
        .with(steps)
        .handler_limit(std::time::Duration::from_millis(50))
        .load()
        .await;
    assert_says(
        play(&host, json!([["wait", "never"]])).await.unwrap_err(),
        &["`libp` has not answered within 300ms"],
    );
    for _ in 0..3 {
        assert_says(
            snapshot(&host).renderers()[0]
                .render(&json!({}))
                .unwrap_err(),
            &["within 10ms"],
        );
    }
    assert_eq!(
        fixture
            .warnings
            .starting_with("plugin `libp` is stuck")
            .len(),
        2
    );
}
