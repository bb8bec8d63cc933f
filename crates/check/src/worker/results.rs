//! Checks the shape of a tool's answers. This host normalises a wrong shape, but other hosts drop it.

use rpi_ext_registry::CallError;
use rpi_ext_registry::seam::Fault;
use serde_json::Value;

use crate::report::{Outcome, excerpt};

const SHAPE: &str =
    r#"answer {"content": [{"type": "text", "text": "…"}]}, with other data under "details""#;

pub(super) fn result(output: &str, outcome: &mut Outcome) {
    let result = serde_json::from_str(output).unwrap_or(Value::Null);
    if let Some(flaw) = flaw(&result) {
        let problem = format!("its result {flaw}, so some hosts show the model nothing of it");
        outcome.fail(format!("{problem}: {}", excerpt(output)), SHAPE);
    } else if result["content"].as_array().is_none_or(Vec::is_empty) {
        outcome.warn(
            "its result has no content, so the model learns nothing",
            SHAPE,
        );
    }
    if result["isError"] == true || result["is_error"] == true {
        outcome.warn(
            "its result has `isError`, which some hosts ignore and report as success",
            "report a failure with `StepResult::err`",
        );
    }
}

/// Judges the result of a tool whose schema announces an envelope. The host reads that strictly.
pub(super) fn envelope(output: &str, outcome: &mut Outcome) {
    match rpi_ext_tools::is_failure_envelope(output) {
        Ok(false) => {}
        Ok(true) => error(output, outcome),
        Err(why) => outcome.fail(
            format!(
                "its schema announces a result envelope, but {why}: {}",
                excerpt(output)
            ),
            r#"answer {"$rpiToolResult": 1, "isError": false, "result": {"content": [blocks], "details": null, "terminate": false}}"#,
        ),
    }
}

pub(super) fn error(message: &str, outcome: &mut Outcome) {
    if message.trim().is_empty() {
        outcome.fail(
            "it failed with an empty message",
            "tell the model what went wrong",
        );
    } else if tells_of_panic(message) {
        outcome.panicked(&format!("it answered {}", excerpt(message)));
    } else {
        outcome.warn(
            format!(
                "it answered with an error, so no result was seen: {}",
                excerpt(message)
            ),
            "call it with arguments that succeed",
        );
    }
}

/// Whether an error is a caught panic. A plugin with a panic hook of its own may print nothing.
pub(super) fn tells_of_panic(message: &str) -> bool {
    // A tool that runs Rust programs may quote their panics on later lines.
    let first_line = message.lines().next().unwrap_or_default();
    first_line.contains("panicked") && !first_line.starts_with("thread '")
}

pub(super) fn progress(output: &str, outcome: &mut Outcome) {
    if !output.is_empty()
        && let Some(flaw) = flaw(&serde_json::from_str(output).unwrap_or_default())
    {
        outcome.warn(
            format!("a partial result {flaw}, so some hosts do not show it"),
            SHAPE,
        );
    }
}

/// Says what is wrong with the shape of `result`, if anything is.
pub(super) fn flaw(result: &Value) -> Option<&'static str> {
    const KEYS: [&str; 5] = [
        "details",
        "terminate",
        "usage",
        "addedToolNames",
        "added_tool_names",
    ];
    let Value::Object(fields) = result else {
        return Some("is no JSON object");
    };
    match &result["content"] {
        Value::Array(blocks) => blocks
            .iter()
            .find_map(|block| match block["type"] == "image" {
                true => (!block["data"].is_string()).then_some("has an image without `data`"),
                false => (!block["text"].is_string()).then_some("has a block without `text`"),
            }),
        Value::Null if fields.is_empty() || KEYS.iter().any(|key| fields.contains_key(*key)) => {
            None
        }
        Value::Null => Some("has no `content`"),
        _ => Some("has a `content` that is no array"),
    }
}

/// Why a call gave no answer, told to the plugin's author.
pub(super) fn fault(error: &CallError) -> String {
    match &error.fault {
        Fault::Misbehaved(what) => format!("it {what}"),
        Fault::Status { status, output } if !output.is_empty() => {
            format!("it returned status {status}: {}", excerpt(output))
        }
        other => format!("it {other}"),
    }
}
