//! Nothing that a plugin gives may be something that model APIs refuse.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rpi_agent::AgentTool;
use rpi_ai::{AssistantMessage, Content, StopReason};
use rpi_extensions::PluginToolAdapter;
use serde_json::{Value, json};
use testing::final_message;

use crate::fixture::{Fixture, Outcome, assert_says, collect, outcome, request, snapshot};

const PNG: &str = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";
const GIF: &str = "R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7";
const MIB: usize = 1 << 20;

tests!(
    a_refused_name_is_changed_with_a_warning,
    a_refused_schema_is_normalised_and_the_plugin_gets_its_own_arguments,
    odd_results_reach_the_model_as_text,
    images_are_normalised_or_explained,
    a_large_image_is_saved_unless_the_host_scales_it,
    huge_output_is_truncated_and_saved,
    a_final_message_is_normalised,
    a_pair_of_surrogates_may_be_split_between_deltas,
    an_endless_stream_is_ended,
);

async fn give(tool: &dyn AgentTool, output: Value) -> Outcome {
    let arguments = json!({"polls": [[["done", output]]]});
    let call = tool.execute("1", arguments, Default::default(), Arc::new(drop));
    outcome(call.await)
}

/// Reads and removes the file that `text` names.
fn saved_file(text: &str) -> Vec<u8> {
    let (_, rest) = text.split_once("in the file ").expect("a file is named");
    let path = PathBuf::from(rest.split_once(']').unwrap().0);
    #[cfg(unix)]
    assert_eq!(
        std::os::unix::fs::MetadataExt::mode(&path.metadata().unwrap()) & 0o077,
        0
    );
    let bytes = fs::read(&path).unwrap();
    fs::remove_file(path).unwrap();
    bytes
}

async fn a_refused_name_is_changed_with_a_warning(fixture: &Fixture) {
    let steps = json!([
        ["tool", "web.search now"],
        ["prompt", "web.search now", {"promptSnippet": "Searches"}],
    ]);
    let host = fixture.with(steps).load().await;
    let warnings = fixture.warnings.lines();
    assert_eq!(warnings.len(), 1, "{warnings:?}");
    assert_says(&warnings[0], &["`web.search now`", "`web_search_now`"]);
    let snapshot = snapshot(&host);
    let tool = snapshot.tool("web.search now").unwrap();
    assert_eq!(tool.prompt.prompt_snippet.as_deref(), Some("Searches"));
    assert_eq!(tool.as_registered().name, "web.search now");
    let done = json!([["done", "found"]]);
    let found = fixture.poll(&host, "web_search_now", done).await;
    assert_eq!(found.unwrap(), "found");
}

async fn a_refused_schema_is_normalised_and_the_plugin_gets_its_own_arguments(fixture: &Fixture) {
    let string = json!({"type": "string"});
    let object = |properties: Value| json!({"type": "object", "properties": properties});
    let with = |mut schema: Value, key: &str, value: Value| {
        schema[key] = value;
        schema
    };
    let variant = |op: &str, other: &str| {
        let properties = json!({"op": {"const": op}, other: string});
        with(object(properties), "required", json!(["op", other]))
    };
    let ops = json!({"anyOf": [{"const": "a"}, {"const": "b"}]});
    let definitions = json!({"P": object(json!({"a": string}))});
    let cases = [
        (json!({}), object(json!({}))),
        (
            json!({"type": "array"}),
            with(
                object(json!({"input": {"type": "array", "items": {}}})),
                "required",
                json!(["input"]),
            ),
        ),
        (
            json!({"oneOf": [variant("a", "x"), variant("b", "y")]}),
            with(
                object(json!({"op": ops, "x": string, "y": string})),
                "required",
                json!(["op"]),
            ),
        ),
        (
            json!({"$ref": "#/$defs/P", "$defs": definitions}),
            with(object(json!({"a": string})), "$defs", definitions),
        ),
        (
            json!({"type": "dict", "required": null, "properties": {
                "type": "str",
                "b": {"type": "any", "required": true, "description": null, "default": null},
                "c": {"$ref": "#/$defs/Gone", "exclusiveMinimum": true},
                "d": {"type": "array", "items": [string]},
            }}),
            object(json!({
                "type": string, "b": {"default": null}, "c": {},
                "d": {"type": "array", "items": {}, "prefixItems": [string]},
            })),
        ),
        (
            json!({"properties": {"a b": string, "a_b": string}, "required": ["a b", "a b"]}),
            with(
                object(json!({"a_b": string, "a_b_": string})),
                "required",
                json!(["a_b_"]),
            ),
        ),
    ];
    let steps = cases.iter().map(|(schema, _)| schema).enumerate();
    let steps = steps.map(|(index, schema)| json!(["tool", format!("t{index}"), schema]));
    let host = fixture.load(steps.collect()).await;
    for (tool, (_, offered)) in host.tools().iter().zip(&cases) {
        assert_eq!(tool.schema().parameters.as_value(), offered);
    }

    let echo = json!([[["done", "=$input"]]]);
    let wrapped = fixture.call(&host, "t1", json!({"input": {"polls": echo}}));
    assert_says(wrapped.await.unwrap_err(), &[r#"root: {"polls":"#, "array"]);
    let incomplete = fixture.call(&host, "t2", json!({"op": "a", "y": "", "polls": echo}));
    assert_says(
        incomplete.await.unwrap_err(),
        &["Validation failed", "oneOf"],
    );
    let whole = fixture.call(&host, "t2", json!({"op": "a", "x": "", "polls": echo}));
    assert!(whole.await.unwrap().starts_with(r#"={"op":"a""#));
    let renamed = fixture.call(&host, "t5", json!({"a_b_": "x", "polls": echo}));
    assert_says(renamed.await.unwrap(), &[r#""a b":"x""#]);
}

async fn odd_results_reach_the_model_as_text(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let half_an_emoji = r#"{"content":[{"type":"text","text":"full \ud83d"}],"isError":true}"#;
    let unexplained = "the tool failed without saying why";
    for (output, expected) in [
        (json!({"content": [], "rows": [1]}), Ok(r#"{"rows":[1]}"#)),
        (
            json!({"content": " ", "details": 1}),
            Ok(r#"{"details":1}"#),
        ),
        (json!({"content": "text", "rows": [1]}), Ok("text")),
        (json!({"content": ["", "a", "\n", null]}), Ok("a")),
        (json!({"content": [{"text": ""}]}), Ok("(no output)")),
        (json!({"addedToolNames": ["x"]}), Ok("(no output)")),
        (json!(half_an_emoji), Err("full \u{fffd}")),
        (json!({"isError": true}), Err(unexplained)),
        (
            json!({"content": [], "code": 7, "isError": true}),
            Err(r#"{"code":7}"#),
        ),
    ] {
        let got = give(&*host.tools()[0], output.clone()).await;
        assert_eq!(got.as_deref().map_err(String::as_str), expected, "{output}");
    }
    let blank = fixture.poll(&host, "polled", json!([["fail", " "]])).await;
    assert_eq!(blank.unwrap_err(), unexplained);

    let deep = format!(r#"{{"details":{}1{}}}"#, "[".repeat(125), "]".repeat(125));
    let (tool, arguments) = (&host.tools()[0], json!({"polls": [[["done", deep]]]}));
    let result = tool.execute("1", arguments, Default::default(), Arc::new(drop));
    assert!(result.await.unwrap().details.is_string());
}

fn images(data: &[&str]) -> Value {
    let block = |data| json!({"type": "image", "data": data, "mimeType": "image/jpg"});
    json!({"content": data.iter().map(block).collect::<Value>()})
}

async fn images_are_normalised_or_explained(fixture: &Fixture) {
    let tool = fixture.load_tools().await.tools().remove(0);
    let show = async |data: &[&str]| give(&*tool, images(data)).await.unwrap();
    let in_lines = format!("{}\r\n{}", &PNG[..76], &PNG[76..]);
    let url_safe = PNG.replace('+', "-").replace('=', "");
    let data_url = format!("data:image/png;base64,{PNG}");
    for data in [PNG, &in_lines, &url_safe, &data_url] {
        assert_eq!(show(&[data]).await, format!("<image/png {PNG}>"));
    }
    assert_eq!(show(&[GIF]).await, format!("<image/gif {GIF}>"));
    for (data, why) in [
        ("", "it has no data"),
        ("no screen!", "not base64, and begins \"no screen!\""),
        (&STANDARD.encode("<svg xmlns='x'></svg>"), "not PNG, JPEG"),
        (&PNG[..60], "cut short"),
    ] {
        assert_says(show(&[data]).await, &["[image left out: ", why]);
    }
    let many = show(&[GIF; 21]).await;
    assert_eq!(many.matches("<image/gif").count(), 20);
    assert_says(many, &["at most 20 images"]);
}

async fn a_large_image_is_saved_unless_the_host_scales_it(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let mut wide = STANDARD.decode(PNG).unwrap();
    wide[16..20].copy_from_slice(&8001_u32.to_be_bytes());
    let result = images(&[&STANDARD.encode(&wide)]);
    let text = give(&*host.tools()[0], result.clone()).await.unwrap();
    assert_says(&text, &["8001x1 pixels"]);
    assert_eq!(saved_file(&text), wide);

    let (tool, keepalive) = (
        &snapshot(&host).tools()[0].clone(),
        host.plugin_set().keepalive(),
    );
    let as_in_rpi = PluginToolAdapter::new(tool.tool.clone(), tool.handle(), keepalive);
    assert_says(give(&as_in_rpi, result).await.unwrap(), &["<image/png "]);
}

async fn huge_output_is_truncated_and_saved(fixture: &Fixture) {
    let host = fixture.load_tools().await;
    let fits = give(&*host.tools()[0], json!({"$fill": MIB})).await;
    assert_eq!(fits.unwrap().len(), MIB);

    let whole = format!("a{}z", "語".repeat(MIB / 2));
    let in_blocks = json!({"content": vec!["x".repeat(1023); 2048]});
    for (step, saved) in [
        (json!(["done", whole]), whole.clone()),
        (json!(["fail", whole]), whole.clone()),
        (
            json!(["done", {"content": whole, "isError": true}]),
            whole.clone(),
        ),
        (
            json!(["done", in_blocks]),
            vec!["x".repeat(1023); 2048].join("\n"),
        ),
    ] {
        let (Ok(text) | Err(text)) = fixture.poll(&host, "polled", json!([step])).await;
        assert!(text.len() < 64 << 10);
        assert!(text.starts_with(&saved[..4]) && text.ends_with(&saved[saved.len() - 4..]));
        assert!(saved_file(&text) == saved.as_bytes());
    }
    let steps = json!([["partial", whole], ["done", "end"]]);
    fixture.poll(&host, "polled", steps).await.unwrap();
    let update = fixture.journal.starting_with("update ").remove(0);
    assert!(update.len() < 64 << 10 && !update.contains("in the file"));
}

async fn a_final_message_is_normalised(fixture: &Fixture) {
    let host = fixture.load(json!([["stream", "s"]])).await;
    let reply = async |message: String| -> AssistantMessage {
        let stream = request(&host, json!([["out", message]]), &Default::default()).await;
        stream.result().await.unwrap()
    };
    let call = |id: &str, name: &str, arguments: Value| json!({"type": "toolCall", "id": id, "name": name, "arguments": arguments});
    let content = json!([
        {"type": "text", "text": " "},
        {"type": "thinking", "thinking": "x", "redacted": true},
        {"type": "text", "text": "HALF"},
        call("1", "a b", json!("")),
        call("1", "t", json!(r#"{"a":1}"#)),
        call("", "t", Value::Null),
    ]);
    let mut message = final_message(content, "tooluse");
    message["usage"]["input"] = (-5).into();
    let message = reply(message.to_string().replace("HALF", r"\ud83d")).await;
    use Content::ToolCall;
    let [text, ToolCall(a), ToolCall(b), ToolCall(c)] = &message.content[..] else {
        panic!("{message:?}")
    };
    assert_eq!((text, message.usage.input), (&Content::text("\u{fffd}"), 0));
    assert_eq!((&*a.id, &*a.name), ("1", "a_b"));
    assert!(b.id.starts_with("call_") && c.id.starts_with("call_") && b.id != c.id);
    let arguments = json!([a.arguments, b.arguments, c.arguments]);
    assert_eq!(arguments, json!([{}, {"a": 1}, {}]));

    let broken = final_message(json!([call("1", "t", json!("{\"a\":"))]), "tooluse");
    let message = reply(broken.to_string()).await;
    assert_eq!(message.stop_reason, StopReason::Stop);
    assert_says(Content::text_only(&message.content, ""), &["`t` left out"]);

    let mut failure = final_message(json!([]), "error");
    let unexplained = reply(failure.to_string()).await.error_message;
    assert_says(unexplained.unwrap(), &["without saying why"]);
    failure["errorMessage"] = "é".repeat(100_000).into();
    assert!(
        reply(failure.to_string())
            .await
            .error_message
            .unwrap()
            .len()
            < 33_000
    );
}

async fn a_pair_of_surrogates_may_be_split_between_deltas(fixture: &Fixture) {
    let host = fixture.load(json!([["stream", "s"]])).await;
    let deltas = [r"a\ud83d", r"\ude00b\\ud83d", r"\ude00\ud83d", "c"];
    let steps = deltas.map(|text| {
        json!([
            "emit",
            format!(r#"{{"type":"text_delta","delta":"{text}"}}"#)
        ])
    });
    let events = collect(request(&host, json!(steps), &Default::default()).await).await;
    let streamed = &events[events.len() - 2].partial().content;
    assert_eq!(*streamed, [Content::text("a😀b\\ud83d\u{fffd}\u{fffd}c")]);
}

async fn an_endless_stream_is_ended(fixture: &Fixture) {
    let host = fixture.load(json!([["stream", "s"]])).await;
    let chunk = json!({"type": "thinking_delta", "delta": "x".repeat(MIB)});
    for (steps, limit) in [
        (
            json!([["repeat", 33, [["emit", chunk]]], "await_cancel"]),
            "32 MiB",
        ),
        (json!([["out", {"$fill": 16 * MIB + 1}]]), "16 MiB"),
    ] {
        let stream = request(&host, steps, &Default::default()).await;
        let message = stream.result().await.unwrap();
        assert_says(message.error_message.unwrap(), &["limit of", limit]);
    }
}
