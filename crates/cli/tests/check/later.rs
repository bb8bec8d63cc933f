//! The checks of what SDKs after 0.16 added.

use serde_json::{Value, json};

use crate::loading::in_c;
use crate::probe;

/// A plugin in C that gives `answer` through the later slot at `offset`, if the host has that slot.
fn answering(offset: usize, answer: Value) -> String {
    let literal = Value::from(answer.to_string());
    let name = if offset >= 200 { "name, " } else { "" };
    let name_type = if offset >= 200 { "Str, " } else { "" };
    format!(
        "#include <string.h>
        typedef struct {{ const char *ptr; size_t len; }} Str;
        static void keep(Str text) {{}}
        static int answer(Str in, Str *out, void *data) {{ *out = (Str){{{literal}, strlen({literal})}}; return 0; }}
        int rpi_plugin_register(char *api) {{
            Str name = {{\"c\", 1}};
            (*(int (**)(Str, Str, void *))(api + 24))(name, name, answer);
            if (((unsigned *)api)[1] <= {offset}) return 0;
            return (*(int (**)({name_type}void *, void *, void *))(api + {offset}))({name}answer, keep, 0);
        }}"
    )
}

#[test]
fn a_result_hook_must_answer_with_changes() {
    let check = |answer| in_c(&answering(184, answer), "result-hooks,older-host");
    let good = check(json!({"content": [{"type": "text", "text": "redacted"}]}));
    assert_eq!(
        good.verdict("result-hooks")["note"],
        "1 result hook answered"
    );
    let note = "it registers on all 12 older hosts, rpi 0.16 among them";
    assert_eq!(good.verdict("older-host")["note"], note);
    check(json!("redacted")).finds("result-hooks", "failed", "passes unchanged");
    check(json!({"content": "redacted", "isError": true}))
        .finds("result-hooks", "failed", "is no array")
        .finds("result-hooks", "warning", "`isError`");
}

#[test]
fn each_kind_of_completer_must_answer_with_its_own_items() {
    let check = |offset, answer| in_c(&answering(offset, answer), "completions");
    let (texts, values) = (
        json!({"items": [{"text": "a"}]}),
        json!({"items": [{"value": "a"}]}),
    );
    for (offset, right, wrong) in [
        (192, &texts, &values),
        (200, &texts, &values),
        (208, &values, &texts),
    ] {
        let good = check(offset, right.clone());
        assert_eq!(good.verdict("completions")["note"], "1 completer answered");
        check(offset, wrong.clone()).finds("completions", "failed", "an item of its");
    }
    check(192, json!(["a"])).finds("completions", "failed", "without an array `items`");
    let many = json!({"items": vec![json!({"text": "a".repeat(1024)}); 65]});
    check(192, many)
        .finds("completions", "failed", "over 64 KiB")
        .finds("completions", "warning", "more than the 64 items");
}

#[test]
fn what_rpi_0_16_cannot_serve_is_a_warning() {
    let schema = json!({"type": "object", "x-rpi-result-envelope": 1});
    probe(
        json!([["handler", 37, []], ["tool", "t", schema]]),
        "older-host",
        &[],
    )
    .finds("older-host", "warning", "the tag 37")
    .finds("older-host", "warning", "`t` answers with an envelope");
}

#[test]
fn later_events_carry_what_hosts_send() {
    let expects = |text: &str| json!([["return", 9], ["if_input", text, [["return", 0]]]]);
    // The probe reads the event through SDK 0.16, which has no tag 37, so this one is in C.
    let source = "#define _GNU_SOURCE
        #include <string.h>
        typedef struct { unsigned tag; const char *ptr; size_t len; char rest[40]; } Event;
        static int handle(Event event, void *data) {
            return event.tag == 37 && memmem(event.ptr, event.len, \"outcome\", 7) ? 0 : 9;
        }
        int rpi_plugin_register(char *api) { return (*(int (**)(unsigned, void *, void *))(api + 80))(37, handle, 0); }";
    crate::loading::in_c_with(source, &["--only", "result", "--event", "TurnEndPayload"])
        .is("result", "passed");
    let steps = json!([["handler", 27, expects("parrot")]]);
    probe(
        steps,
        "result",
        &["--event", r#"ModelSelect={"model":{"id":"parrot"}}"#],
    )
    .is("result", "passed");
}

#[test]
fn a_schemas_keys_for_the_host_must_be_known_ones() {
    let with = |key: &str, value: Value| json!([["tool", "t", {"type": "object", key: value}]]);
    probe(
        with("x-rpi-execution-mode", json!("sequential")),
        "schemas",
        &[],
    )
    .is("schemas", "passed");
    for (key, value) in [
        ("x-rpi-execution-mode", json!("serial")),
        ("x-rpi-result-envelope", json!(true)),
        ("x-rpi-envelope", json!(1)),
    ] {
        probe(with(key, value), "schemas", &[]).finds("schemas", "warning", key);
    }
}

#[test]
fn an_envelope_is_judged_as_one() {
    let schema = json!({"type": "object", "x-rpi-result-envelope": 1});
    let answering = |output: Value| {
        let call = json!({"polls": [[["done", output]]]}).to_string();
        probe(
            json!([["tool", "t", schema]]),
            "result",
            &["--call", "t", &call],
        )
    };
    let plain =
        json!({"content": [{"type": "text", "text": "a"}], "details": null, "terminate": false});
    let envelope = |is_error| json!({"$rpiToolResult": 1, "isError": is_error, "result": plain});
    answering(envelope(false)).is("result", "passed");
    answering(envelope(true)).is("result", "warning");
    answering(plain.clone()).finds("result", "failed", "announces a result envelope");
}
