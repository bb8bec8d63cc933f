//! What plugins of later SDKs get from the published `rpi`.

use rpi_plugin_sdk::EventTag::{AgentEnd, AgentSettled};
use serde_json::json;
use testing::{declare_model, final_message};

use crate::home::{Case, Home, PARROT, assert_holds};

on_both_backends!(
    a_retried_run_settles_once_before_rpi_exits,
    a_settled_handler_can_start_the_next_run,
    a_transform_covers_plugin_tools_and_warns_of_the_rest,
);

fn a_retried_run_settles_once_before_rpi_exits(case: Case) {
    let home = Home::new(case.is_isolated);
    let mut overloaded = final_message(json!([]), "error");
    overloaded["errorMessage"] = "overloaded".into();
    let answer = final_message(json!([{"type": "text", "text": "At last"}]), "stop");
    let script = json!([
        "count",
        ["recall", "$count"],
        ["out", answer],
        ["if_last", "1", [["out", overloaded]]]
    ]);
    let steps = json!([
        declare_model("probe"),
        ["provider", "probe", script],
        ["later_handler", 37, [["note", "$input"]]],
        ["handler", AgentEnd as u32, [["note", "end"]]],
        ["handler", AgentSettled as u32, [["note", "settled"]]],
    ]);
    home.add_probe("model", steps);
    let exit = home.rpi(&["--provider", "probe", "--model", "model", "-p", "Hello"]);
    assert_eq!(exit.answer(), "At last");
    let lines = home.probes.journal.lines();
    assert_holds(&lines[0], &[r#"37 {"outcome":"error""#]);
    assert_holds(&lines[2], &[r#"37 {"outcome":"stop""#]);
    assert_eq!(
        [&lines[1..2], &lines[3..]].concat(),
        ["end", "end", "settled"]
    );
}

fn a_settled_handler_can_start_the_next_run(case: Case) {
    use std::io::Write;
    use std::process::Stdio;

    let home = Home::with_parrot(case.is_isolated);
    let go_on =
        json!([["action", "SendUserMessage", {"text": "go on"}], ["note", "next run: $last"]]);
    let script = json!(["count", ["recall", "$count"], ["if_last", "1", go_on]]);
    home.add_probe("goal", json!([["handler", AgentSettled as u32, script]]));
    let mut rpi = home.limited(&crate::home::RPI);
    rpi.args(PARROT).args(["--mode", "rpc"]);
    let mut rpi = rpi
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let mut input = rpi.stdin.take().unwrap();
    writeln!(input, "{}", json!({"type": "prompt", "message": "begin"})).unwrap();
    let outcome = home.probes.journal.wait_for(1, "next run: ");
    drop(input);
    rpi.wait().unwrap();
    assert_holds(&outcome, &["next run: 0 "]);
}

fn a_transform_covers_plugin_tools_and_warns_of_the_rest(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    home.add_sample("sample-count");
    let redacted = json!({"content": [{"type": "text", "text": "***"}]});
    home.add_probe(
        "redactor",
        json!([["transform", null, [["out", redacted]]]]),
    );
    let exit = home.rpi(&[&PARROT[..], &["-p", r#"call count {"to":1}"#]].concat());
    assert_holds(&exit.stderr, &["libredactor", "built-in tools"]);
    assert_eq!(exit.answer(), "The tools said: ***");
}
