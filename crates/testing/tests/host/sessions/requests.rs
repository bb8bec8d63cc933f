//! What the model is sent: the history, the active tools, the model's settings and the system prompt.

use std::fs;

use rpi_extensions::{Action, SessionError};
use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};

use super::{
    GET_EDITOR_TEXT, LIST_COMMANDS, RELOAD_MODELS, act, action, builder, open, play, replies,
};
use crate::fixture::{Fixture, assert_says, on, text_of};

tests!(
    prompts_share_a_history,
    active_tools_apply_from_the_next_request,
    the_model_and_level_change_within_a_run,
    the_system_prompt_has_its_parts_in_order,
    plugins_learn_of_their_session,
    the_embedder_overrides_single_actions,
    a_direct_call_is_checked_as_in_a_run,
    mistakes_name_what_there_is,
);

async fn prompts_share_a_history(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    script.calls("a", json!([])).says("one").says("two");
    assert_eq!(session.prompt("first").await.unwrap(), "one");
    assert_eq!(session.prompt("second").await.unwrap(), "two");
    assert_eq!(
        script.messages(2),
        [
            "user: first",
            "assistant: a",
            "toolResult: ok",
            "assistant: one",
            "user: second"
        ]
    );
}

async fn active_tools_apply_from_the_next_request(fixture: &Fixture) {
    let (session, script) = open(fixture, json!([])).await;
    let activate = |tools| json!([action("SetActiveTools", json!({"tools": tools}))]);
    script.calls("a", activate(json!(["a", "unknown"])));
    script
        .calls("b", json!([["note", "b ran"]]))
        .calls("a", activate(json!([])));
    session.prompt("go").await.unwrap();
    assert_eq!(script.offered(), ["a b", "a", "a", "a b"]);
    assert_says(&script.messages(2)[4], &["`b` is not active"]);
    assert_eq!(fixture.journal.starting_with("b ran"), [""; 0]);
}

async fn the_model_and_level_change_within_a_run(fixture: &Fixture) {
    let selected = on(EventTag::ModelSelect, json!([["note", "selected $input"]]));
    let (session, script) = open(fixture, json!([selected])).await;
    let steps = [
        action("SetModel", json!({"model": "nowhere"})),
        action("SetModel", json!({"model": "SEC"})),
        action("SetThinkingLevel", json!({"level": "high"})),
    ];
    script.calls("a", json!(steps));
    session.prompt("go").await.unwrap();
    let sent = |request: &Value| json!([request["model"]["id"], request["options"]["reasoning"]]);
    let sent: Vec<_> = script.requests().iter().map(sent).collect();
    assert_eq!(sent, [json!(["first", null]), json!(["second", "High"])]);
    assert_says(
        replies(fixture)[0].as_ref().unwrap_err(),
        &["`nowhere`", "other/second"],
    );
    assert_says(
        fixture.journal.sees("selected").await,
        &[r#""id":"second""#],
    );
}

async fn the_system_prompt_has_its_parts_in_order(fixture: &Fixture) {
    let skill = fixture.probes.path().join("skills/geese/SKILL.md");
    fs::create_dir_all(skill.parent().unwrap()).unwrap();
    fs::write(
        &skill,
        "\u{feff}---\r\ndescription: >\r\n  Counts\r\n  geese\r\n---\r\nText",
    )
    .unwrap();
    let hook = json!([["note", "hook $input"], "count", ["if_input", "replace", [["out", {"systemPrompt": "run $count"}]]]]);
    let (builder, script) = builder(
        fixture,
        json!([
            ["prompt", "a", {"promptSnippet": "Does a", "promptGuidelines": ["Be brief"]}],
            ["prompt", "b", {"promptSnippet": "Does b"}],
            ["discover", [["out", {"skillPaths": ["skills", "missing"]}]]],
            ["before_agent_start", hook],
        ]),
    );
    let session = builder
        .id("s1")
        .cwd(fixture.probes.path())
        .system_prompt("Mine.")
        .start()
        .await
        .unwrap();
    session.set_active_tools(["a"]).unwrap();
    script.says("one").calls("a", json!([]));
    for prompt in ["plain", "replace", "replace"] {
        session.prompt(prompt).await.unwrap();
    }

    let prompt = |request: &Value| {
        request["context"]["systemPrompt"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let prompts: Vec<_> = script.requests().iter().map(prompt).collect();
    assert!(
        prompts[0].starts_with("Mine.\n\nTools:\n- a: Does a\n\nGuidelines:\n- Be brief\n\nSkills"),
        "{prompts:?}"
    );
    let (_, file) = (prompts[0].split_once("- geese: Counts geese (file: ")).unwrap();
    assert_eq!(std::path::Path::new(file.strip_suffix(')').unwrap()), skill);
    assert_eq!(prompts[1..], ["run 2", "run 2", "run 3"]);
    assert_says(
        fixture.journal.sees("hook").await,
        &[r#""sessionId":"s1""#, "Counts geese"],
    );
    assert_eq!(
        fixture
            .warnings
            .starting_with("a plugin's skill is left out")
            .len(),
        1
    );
}

async fn plugins_learn_of_their_session(fixture: &Fixture) {
    let read_flag = action("GetCliFlag", json!({"name": "colour"}));
    let (builder, _) = builder(fixture, json!([["flag", "colour"], read_flag]));
    let builder = builder
        .id("s1")
        .cwd(fixture.probes.path())
        .flag("colour", "teal")
        .flag("tpyo", true);
    let session = builder.start().await.unwrap();
    assert_eq!(
        replies(fixture),
        [Ok(json!({"value": "teal"}))],
        "during registration"
    );
    assert_says(fixture.warnings.lines().concat(), &["flag `tpyo`"]);

    let ask = async |name: Value| act(fixture, &session, name, json!({})).await.unwrap();
    let context = json!({
        "model": {"id": "first", "provider": "script", "api": "fake"},
        "thinkingLevel": "off", "tools": ["a", "b"], "childAgent": true,
        "cwd": fixture.probes.path(), "sessionId": "s1",
    });
    assert_eq!(ask("GetExecutionContext".into()).await, context);
    assert_eq!(ask(LIST_COMMANDS.into()).await["commands"][0]["name"], "do");
    assert_eq!(ask(RELOAD_MODELS.into()).await, json!({"models": 2}));
    assert_eq!(ask(GET_EDITOR_TEXT.into()).await, json!({"text": ""}));
    play(
        &session,
        json!([["action", "SetSessionName", {"name": "Geese"}]]),
    )
    .await;
    assert_eq!(session.name().as_deref(), Some("Geese"));
}

async fn the_embedder_overrides_single_actions(fixture: &Fixture) {
    let echo = async |args| Ok(json!({"mine": args}));
    let builder = builder(fixture, json!([]))
        .0
        .on_action(Action::Compact, echo);
    let session = builder
        .on_action(Action::SetStatus, echo)
        .start()
        .await
        .unwrap();
    for name in ["Compact", "SetStatus"] {
        assert_eq!(
            act(fixture, &session, name, json!({"n": 1})).await,
            Ok(json!({"mine": {"n": 1}}))
        );
    }
    assert_says(
        act(fixture, &session, "Fork", json!({})).await.unwrap_err(),
        &["not supported"],
    );
}

async fn a_direct_call_is_checked_as_in_a_run(fixture: &Fixture) {
    let guard = on(
        EventTag::ToolCall,
        json!([[
            "if_input",
            r#""n":13"#,
            [["return", rpi_plugin_sdk::EVENT_HANDLER_ABORT]]
        ]]),
    );
    let schema =
        json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]});
    let fake =
        rpi_extensions::FakePlugin::new("fake").tool("double", "Doubles", schema, |args, _| {
            Ok((args["n"].as_i64().unwrap() * 2).to_string().into())
        });
    let plugins = fixture.with(json!([guard])).fake(fake);
    let session = plugins
        .agent(rpi_extensions::ModelChoice::FirstAvailable)
        .start()
        .await
        .unwrap();
    let call = async |arguments| {
        let reply = session.call_tool("double", arguments, drop).await.unwrap();
        (reply.is_error, text_of(&reply.result))
    };
    assert_eq!(call(json!({"n": "4"})).await, (false, "8".into()));
    assert!(call(json!({})).await.0);
    assert_eq!(
        call(json!({"n": 13})).await,
        (true, "extension `libp` blocked tool `double`".into())
    );
    assert_says(
        session.prompt("go").await.unwrap_err(),
        &["no loaded plugin has a model"],
    );
}

async fn mistakes_name_what_there_is(fixture: &Fixture) {
    let (session, _) = open(fixture, json!([])).await;
    assert_says(
        session.command("/od").await.unwrap_err(),
        &["no command `od`", "choose from do"],
    );
    assert_says(
        session.set_model("x").await.unwrap_err(),
        &["no model `x`", "script/first"],
    );
    assert!(matches!(
        session.prompt(" \n").await,
        Err(SessionError::EmptyPrompt)
    ));
    let elsewhere = builder(fixture, json!([]))
        .0
        .cwd(fixture.probes.path().join("gone"));
    assert_says(
        elsewhere.start().await.unwrap_err(),
        &["cannot work in", "gone"],
    );
    session.close().await;
    assert!(matches!(
        session.prompt("go").await,
        Err(SessionError::Closed)
    ));
}
