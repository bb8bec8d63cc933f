//! Lets plugins rewrite the result of any tool before the model sees it.

use rpi_agent::{AfterToolCallResult, AgentToolResult, TextContentOrImage};
use rpi_ext_actions::ActionClock;
use rpi_ext_registry::seam::Fault;
use rpi_ext_registry::{Callback, RegistrySnapshot};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::job::Outcome;
use crate::output::{self, LargeImages};

/// A tool call as the model made it.
#[derive(Debug, Clone, Copy)]
pub struct CalledTool<'a> {
    /// The model's id for the call.
    pub id: &'a str,
    /// The tool's name.
    pub name: &'a str,
    /// The model's arguments.
    pub arguments: &'a Value,
}

/// Passes a finished call's result through the plugins' transforms, in registration order.
///
/// It returns what an `after_tool_call` hook should, or `None` if nothing changed. A transform may
/// be a redactor, so if one crashes or is stuck, or the snapshot is stale, the result is withheld
/// and replaced by an error that says why. The same goes for a slow one once `cancelled` has fired.
pub async fn transform_result(
    snapshot: &RegistrySnapshot,
    call: CalledTool<'_>,
    result: &AgentToolResult,
    is_error: bool,
    cancelled: &CancellationToken,
) -> Option<AfterToolCallResult> {
    let images = LargeImages::Replaced;
    run_transforms(snapshot, call, result, is_error, images, cancelled).await
}

/// Applies the transforms to what a plugin's own tool gave, for a host that has no hook for it.
pub(crate) async fn transform_outcome(
    snapshot: &RegistrySnapshot,
    call: CalledTool<'_>,
    outcome: Outcome,
    images: LargeImages,
    cancelled: &CancellationToken,
) -> Outcome {
    let mut is_error = outcome.is_err();
    let mut result = outcome.unwrap_or_else(AgentToolResult::text);
    let changes = run_transforms(snapshot, call, &result, is_error, images, cancelled).await;
    if let Some(changes) = changes {
        result.content = changes.content.unwrap_or(result.content);
        result.details = changes.details.unwrap_or(result.details);
        is_error = changes.is_error.unwrap_or(is_error);
    }
    match is_error {
        true => Err(output::joined_text(&result.content)),
        false => Ok(result),
    }
}

async fn run_transforms(
    snapshot: &RegistrySnapshot,
    call: CalledTool<'_>,
    result: &AgentToolResult,
    is_error: bool,
    images: LargeImages,
    cancelled: &CancellationToken,
) -> Option<AfterToolCallResult> {
    let mut changes = AfterToolCallResult::default();
    for transform in snapshot.result_transforms() {
        let content = changes.content.as_ref().unwrap_or(&result.content);
        let input = json!({
            "toolCallId": call.id,
            "toolName": call.name,
            "input": call.arguments,
            "content": content.iter().map(block_json).collect::<Value>(),
            "details": changes.details.as_ref().unwrap_or(&result.details),
            "isError": is_error,
        });
        let mut answer = match ask(snapshot, transform, input.to_string(), cancelled).await {
            Ok(Value::Object(answer)) => answer,
            Ok(_) => continue,
            Err(why) => return Some(withheld(call.name, &why)),
        };
        if let Some(Value::Array(blocks)) = answer.swap_remove("content") {
            let mut content = output::content(blocks, images);
            // APIs refuse an error that has no content.
            if is_error && content.is_empty() {
                content.push(TextContentOrImage::text(output::error(String::new())));
            }
            changes.content = Some(content);
        }
        changes.details = answer
            .swap_remove("details")
            .map(output::storable)
            .or(changes.details);
    }
    (changes.content.is_some() || changes.details.is_some()).then_some(changes)
}

/// Passes the `reason` for which a call was blocked through the transforms, and gives the reason
/// that the model is told.
pub async fn transform_blocked(
    snapshot: &RegistrySnapshot,
    call: CalledTool<'_>,
    reason: String,
    cancelled: &CancellationToken,
) -> String {
    let result = AgentToolResult {
        details: json!({"blocked": true}),
        ..AgentToolResult::text(&reason)
    };
    let changes = transform_result(snapshot, call, &result, true, cancelled).await;
    let Some(content) = changes.and_then(|changes| changes.content) else {
        return reason;
    };
    let first_text = output::texts(&content).find(|text| !text.is_empty());
    first_text.map_or_else(|| format!("tool `{}` is blocked", call.name), str::to_owned)
}

/// Gives the transform's output, which is `null` if it has no opinion, or why there is none.
async fn ask(
    snapshot: &RegistrySnapshot,
    transform: &Callback,
    input: String,
    cancelled: &CancellationToken,
) -> Result<Value, String> {
    let (site, plugin) = (transform.site(), transform.site().plugin());
    let limit = plugin.handler_limit();
    let cannot = |fault: &Fault| format!("plugin `{}` has to see it, and {fault}", plugin.name());
    if !snapshot.is_active() {
        return Err("the plugins were reloaded during the call".into());
    }
    if site.is_overdue() {
        return Err(cannot(&Fault::Stuck(limit)));
    }
    let answer = transform.start(input, ActionClock::default()).wait(limit);
    let given_up = async {
        cancelled.cancelled().await;
        tokio::time::sleep(plugin.limits().grace).await;
    };
    let answer = tokio::select! {
        answer = answer => answer,
        () = given_up => return Err("the run was cancelled before the plugins had seen it".into()),
    };
    let has_replied = matches!(answer, Ok(Ok(_)));
    match transform
        .json_of(answer, limit)
        .map_err(|error| error.fault)
    {
        Ok(output) => Ok(output),
        Err(Fault::Status { .. }) => Ok(Value::Null),
        Err(fault) if has_replied => {
            site.warn_skipped(&fault);
            Ok(Value::Null)
        }
        Err(fault) => Err(cannot(&fault)),
    }
}

fn withheld(tool: &str, why: &str) -> AfterToolCallResult {
    let text = format!("tool `{tool}` has run, but its result is withheld: {why}");
    AfterToolCallResult {
        content: Some(vec![TextContentOrImage::text(text)]),
        details: Some(Value::Null),
        is_error: Some(true),
        ..AfterToolCallResult::default()
    }
}

fn block_json(block: &TextContentOrImage) -> Value {
    match block {
        TextContentOrImage::Text(text) => json!({"type": "text", "text": text.text}),
        TextContentOrImage::Image(image) => {
            json!({"type": "image", "data": image.data, "mimeType": image.mime_type})
        }
    }
}
