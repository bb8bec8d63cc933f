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
/// be a redactor, so if one crashes, is stuck or gives a malformed answer, or the snapshot is stale,
/// the result is withheld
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
    if snapshot.result_transforms().is_empty() {
        return None;
    }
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
        let Answer { content, details } =
            match ask(snapshot, transform, input.to_string(), cancelled).await {
                Ok(answer) => answer,
                Err(why) => return Some(withheld(call.name, &why)),
            };
        changes.content = content.map(output::blocks).or(changes.content);
        changes.details = details.map(output::storable).or(changes.details);
    }
    // This comes last, so that the file of an oversized result holds only what the transforms left.
    let content = changes
        .content
        .take()
        .unwrap_or_else(|| result.content.clone());
    let mut content = output::for_model(content, images);
    // APIs refuse an error that has no content.
    if is_error && content.is_empty() {
        content.push(TextContentOrImage::text(output::error(String::new())));
    }
    changes.content = Some(content).filter(|it| *it != result.content);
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

/// What a transform changes. By default, nothing.
#[derive(Default)]
struct Answer {
    content: Option<Vec<Value>>,
    details: Option<Value>,
}

impl Answer {
    /// An answer of any other shape was meant to change something, and nothing says what.
    fn of(output: Value) -> Option<Self> {
        let Value::Object(mut fields) = output else {
            return output.is_null().then(Self::default);
        };
        let details = fields.swap_remove("details");
        let content = match fields.swap_remove("content") {
            Some(Value::Array(blocks)) => Some(blocks),
            None | Some(Value::Null) if details.is_some() || fields.is_empty() => None,
            _ => return None,
        };
        Some(Self { content, details })
    }
}

/// Gives the transform's answer, or why there is none.
async fn ask(
    snapshot: &RegistrySnapshot,
    transform: &Callback,
    input: String,
    cancelled: &CancellationToken,
) -> Result<Answer, String> {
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
    let odd = || {
        Fault::Misbehaved(
            "answered with something other than a list in `content`, or `details`".into(),
        )
    };
    let answer = match transform
        .json_of(answer, limit)
        .map_err(|error| error.fault)
    {
        Ok(output) => Answer::of(output).ok_or_else(odd),
        Err(Fault::Status { .. }) => Ok(Answer::default()),
        Err(fault) => Err(fault),
    };
    if let Err(fault @ Fault::Misbehaved(_)) = &answer {
        plugin
            .reporter()
            .warn(&format!("had a result withheld: it {fault}"));
    }
    answer.map_err(|fault| cannot(&fault))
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
