//! The checks of renderers, prompt hooks, resource discovery and OAuth.

use rpi_plugin_sdk::EventTag;
use serde_json::{Value, json};
use testing::ProbeDir;

use crate::{ON_REQUEST, check, probe};

fn out(answer: Value) -> Value {
    json!([["out", answer]])
}

#[test]
fn hooks_that_keep_the_rules_pass() {
    let own_type = |name: &str, answer| {
        let answers = json!([["out", answer], ["return", 0]]);
        json!([["return", 1], ["if_input", name, answers]])
    };
    let prompt = json!({"systemPrompt": "You are a helpful assistant. Be brief."});
    let login = json!({"kind": "interaction", "payload": {"display": {"url": "u"}}});
    let steps = json!([
        ["markdown", "m", out(json!({"markdown": "x"}))],
        ["message_renderer", "mine", own_type("mine", json!({"lines": ["x"]}))],
        ["entry_renderer", "mine", own_type("mine", json!({"display": false}))],
        ["before_agent_start", out(prompt)],
        ["before_agent_start", out(json!({}))],
        ["discover", out(json!({"skillPaths": ["."]}))],
        ["oauth", {"id": "o"}, out(login)],
    ]);
    let dir = ProbeDir::new();
    // The probe panics on a host that lacks one of these slots.
    let report = check(&dir, &dir.probe("good", steps), &["--skip", "older-host"]);
    report.is_clean_but_for(&ON_REQUEST);
    for (name, note) in [
        ("renderers", "3 renderers answered"),
        ("prompt-hooks", "2 prompt hooks answered"),
        ("resources", "1 discovery hook answered"),
        ("oauth", "1 OAuth flow answered"),
    ] {
        assert_eq!(report.verdict(name)["note"], note);
    }
}

#[test]
fn renderers_must_answer_with_something_to_draw() {
    let steps = json!([
        ["markdown", "a", out(json!({"text": "x"}))],
        ["markdown", "b", out(json!("not JSON"))],
        ["message_renderer", "c", out(json!({"html": "x"}))],
        [
            "entry_renderer",
            "d",
            [["if_input", "\"d\"", [["block_ms", 1100]]]]
        ],
    ]);
    probe(steps, "renderers", &[])
        .finds("renderers", "failed", "without a string `markdown`")
        .finds("renderers", "failed", "bad JSON")
        .finds("renderers", "failed", "nothing that rpi can draw")
        .finds("renderers", "warning", "not its own")
        .finds("renderers", "failed", "blocked for");
}

#[test]
fn prompt_hooks_and_discovery_must_answer_in_their_shapes() {
    let steps = json!([
        ["before_agent_start", out(json!({"systemPrompt": 1}))],
        [
            "before_agent_start",
            out(json!({"systemPrompt": "Mine alone"}))
        ],
        ["before_agent_start", out(json!({"system_prompt": "x"}))],
        ["before_agent_start", [["return", 4]]],
        ["discover", out(json!(["skills"]))],
        [
            "discover",
            out(json!({"skillPaths": "skills", "themes": []}))
        ],
        ["discover", out(json!({"promptPaths": ["gone"]}))],
    ]);
    probe(steps, "prompt-hooks,resources", &[])
        .finds("prompt-hooks", "failed", "no string")
        .finds("prompt-hooks", "warning", "drops the system prompt")
        .finds("prompt-hooks", "warning", "`system_prompt`")
        .finds("prompt-hooks", "warning", "status 4")
        .finds("resources", "failed", "no object")
        .finds("resources", "failed", "`skillPaths` is no array")
        .finds("resources", "warning", "`themes`")
        .finds("resources", "warning", "`gone`, which is not there");
}

#[test]
fn oauth_must_begin_a_login_and_its_answer_is_never_quoted() {
    let no_access = json!({"kind": "credential", "payload": {"refresh": "sesame"}});
    let steps = json!([
        ["oauth", {"id": "a"}, [["out", "sesame"], ["return", 2]]],
        ["oauth", {"id": "b"}, out(json!({"kind": "success"}))],
        ["oauth", {"id": "c"}, out(json!({"kind": "page"}))],
        ["oauth", {"id": "d"}, out(no_access)],
        ["oauth", {"id": "e"}, out(json!({"kind": "interaction", "payload": {}}))],
        ["oauth", {"id": "f"}, out(json!({"kind": "error"}))],
    ]);
    let report = probe(steps, "oauth", &[]);
    report
        .finds("oauth", "warning", "`a` returned status 2")
        .finds("oauth", "failed", "`b` answered `success`")
        .finds("oauth", "failed", "invalid kind")
        .finds("oauth", "failed", "missing credential access")
        .finds("oauth", "warning", "`e` has no `title`")
        .finds("oauth", "warning", "`f` answered with an error");
    assert!(!report.0.to_string().contains("sesame"));
}

#[test]
fn a_session_starts_before_a_hook_and_a_login_begins_once() {
    let dir = ProbeDir::new();
    let steps = json!([
        ["handler", EventTag::SessionStart as u32, [["note", "start"]]],
        ["oauth", {"id": "o"}, [["note", "begin"]]],
    ]);
    let flags = ["--only", "oauth,threads", "--event", "SessionStart"];
    check(&dir, &dir.probe("login", steps), &flags);
    assert_eq!(dir.journal.lines(), ["start", "begin", "start"]);
}

#[test]
fn a_hook_that_crashes_is_reported_once() {
    probe(
        json!([["markdown", "m", ["abort"]]]),
        "renderers,threads",
        &[],
    )
    .finds("renderers", "crashed", "`m`")
    .is("threads", "passed");
}
