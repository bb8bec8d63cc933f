//! A tool's output as an [`AgentToolResult`]. Whatever its shape, none of it is dropped.

use rpi_agent::{AgentToolResult, TextContentOrImage};
use rpi_ai::ImageContent;
use serde_json::{Map, Value};

const RESULT_KEYS: [&str; 6] = [
    "content",
    "details",
    "terminate",
    "usage",
    "addedToolNames",
    "added_tool_names",
];

/// The final result. `isError` makes its text the error.
pub(crate) fn finished(output: &str) -> Result<AgentToolResult, String> {
    let (result, is_error) = parse(output);
    if !is_error {
        return Ok(result);
    }
    let message = texts(&result.content).collect::<Vec<_>>().join("\n");
    Err(if message.is_empty() {
        output.to_owned()
    } else {
        message
    })
}

pub(crate) fn texts(content: &[TextContentOrImage]) -> impl Iterator<Item = &str> {
    content.iter().filter_map(|block| match block {
        TextContentOrImage::Text(text) => Some(text.text.as_str()),
        TextContentOrImage::Image(_) => None,
    })
}

pub(crate) fn content(blocks: Vec<Value>) -> Vec<TextContentOrImage> {
    blocks.into_iter().map(block).collect()
}

pub(crate) fn partial(output: &str) -> AgentToolResult {
    parse(output).0
}

fn parse(output: &str) -> (AgentToolResult, bool) {
    match serde_json::from_str(output) {
        Ok(Value::Object(fields)) => {
            let is_error = ["isError", "is_error"]
                .iter()
                .any(|k| fields.get(*k) == Some(&true.into()));
            let is_result =
                fields.is_empty() || RESULT_KEYS.iter().any(|k| fields.contains_key(*k));
            let result = if is_result {
                from_fields(fields)
            } else {
                AgentToolResult::text(output)
            };
            (result, is_error)
        }
        Ok(Value::String(text)) => (AgentToolResult::text(text), false),
        Ok(Value::Null) => Default::default(),
        _ if output.is_empty() => Default::default(),
        _ => (AgentToolResult::text(output), false),
    }
}

fn from_fields(mut fields: Map<String, Value>) -> AgentToolResult {
    let mut take = |key| fields.swap_remove(key);
    let added = take("addedToolNames").or_else(|| take("added_tool_names"));
    let added = added
        .as_ref()
        .and_then(Value::as_array)
        .into_iter()
        .flatten();
    AgentToolResult {
        content: match take("content") {
            None | Some(Value::Null) => Vec::new(),
            Some(Value::Array(blocks)) => blocks.into_iter().map(block).collect(),
            Some(only) => vec![block(only)],
        },
        details: take("details").unwrap_or_default(),
        usage: take("usage").and_then(|usage| serde_json::from_value(usage).ok()),
        added_tool_names: added.filter_map(Value::as_str).map(str::to_owned).collect(),
        terminate: take("terminate") == Some(true.into()),
    }
}

fn block(mut block: Value) -> TextContentOrImage {
    let is_image = block["type"] == "image";
    let mut take = |key| match block.get_mut(key) {
        Some(Value::String(text)) => Some(std::mem::take(text)),
        _ => None,
    };
    if is_image {
        let mime_type = take("mimeType").or_else(|| take("mime_type"));
        return TextContentOrImage::Image(ImageContent {
            kind: Default::default(),
            data: take("data").unwrap_or_default(),
            mime_type: mime_type.unwrap_or_else(|| "image/png".into()),
        });
    }
    TextContentOrImage::text(take("text").unwrap_or_else(|| match block {
        Value::String(text) => text,
        other => other.to_string(),
    }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn text_reaches_the_model_in_every_wrapping(text in "x\\PC{0,40}", shape in 0..6usize) {
            let wrappings = [
                json!(text),
                json!({"content": text}),
                json!({"content": [text]}),
                json!({"content": {"text": text}}),
                json!({"content": [{"type": "text", "text": text}]}),
            ];
            let output = wrappings.get(shape).map_or(text.clone(), Value::to_string);
            prop_assert_eq!(finished(&output).unwrap().content, [TextContentOrImage::text(text)]);
        }

        #[test]
        fn a_cut_result_is_kept_as_text(cut in 1..60usize) {
            let output = &r#"{"content":[{"type":"text","text":"hello"}],"details":{"a":[1,2]}}"#[..cut];
            prop_assert_eq!(finished(output).unwrap().content, [TextContentOrImage::text(output)]);
        }
    }
}
