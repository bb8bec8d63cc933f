//! The actions that the embedder serves, as tasks on its runtime.

use std::sync::mpsc;

use rpi_agent::tool_execution_scope::with_invocation_signal;
use rpi_plugin_sdk::RuntimeActionId as Action;
use serde_json::Value;

use crate::invoke::Caller;
use crate::{ActionReply, ActionResult, clock, wait};

const WOULD_DEADLOCK: &str = "this action needs the host's current-thread runtime, whose only \
    thread is waiting for this very call; call the plugin from a blocking thread, or use a \
    multi-thread runtime";
const NO_PARENT_CALL: &str =
    "ChildAgent requires a live parent tool invocation; recursive child agents are not allowed";
const NOT_A_COMMAND: &str = "SideQuestion requires a plugin command, not a tool invocation";

/// `speaks_for_call`: the caller is in a tool callback, or has shown the call's key.
pub(crate) fn run(
    caller: Caller,
    speaks_for_call: bool,
    action: Action,
    args: Value,
) -> ActionReply {
    let runtime = caller.owner.bridge.runtime.clone();
    if clock::stalled_runtime() == Some(runtime.id()) {
        return ActionReply::failure(WOULD_DEADLOCK);
    }
    let (answer, answered) = mpsc::sync_channel(1);
    runtime.spawn(async move {
        let result = serve(&caller, speaks_for_call, action, args).await;
        drop(caller);
        let _ = answer.send(result);
    });
    clock::in_action(|| wait::off_worker(|| answered.recv()))
        .map_or(ActionReply::UNANSWERED, ActionReply::from)
}

async fn serve(
    caller: &Caller,
    speaks_for_call: bool,
    action: Action,
    args: Value,
) -> ActionResult {
    let Caller { owner, call } = caller;
    let host = &owner.bridge.host;
    match action {
        Action::SendMessage => host.send_message(args).await,
        Action::SendUserMessage => host.send_user_message(args).await,
        Action::AppendEntry => host.append_entry(args).await,
        Action::SetSessionName => host.set_session_name(args).await,
        Action::GetActiveTools => host.get_active_tools(args).await,
        Action::SetActiveTools => host.set_active_tools(args).await,
        Action::SetModel => host.set_model(args).await,
        Action::GetThinkingLevel => host.get_thinking_level(args).await,
        Action::SetThinkingLevel => host.set_thinking_level(args).await,
        Action::Compact => host.compact(args).await,
        Action::GetSystemPrompt => host.get_system_prompt(args).await,
        Action::NewSession => host.new_session(args).await,
        Action::Fork => host.fork(args).await,
        Action::NavigateTree => host.navigate_tree(args).await,
        Action::SwitchSession => host.switch_session(args).await,
        Action::GetCliFlag => host.get_cli_flag(args).await,
        Action::GetSessionBranch => host.get_session_branch(args).await,
        Action::Reload => match &owner.bridge.reload {
            Some(reload) => {
                reload().await;
                Ok(Value::Null)
            }
            None => host.reload(args).await,
        },
        Action::GetExecutionContext => {
            let mut result = host.get_execution_context(args).await?;
            let context = call.as_ref().and_then(|call| call.context.as_ref());
            if let (Value::Object(result), Some(Value::Object(context))) = (&mut result, context) {
                result.extend(context.clone());
            }
            Ok(result)
        }
        Action::ChildAgent => {
            let winds_down = matches!(args["op"].as_str(), Some("poll" | "cancel" | "dispose"));
            let parent = call
                .as_ref()
                .filter(|call| speaks_for_call && !call.is_child)
                .filter(|call| winds_down || !call.signal.is_cancelled())
                .ok_or(NO_PARENT_CALL)?;
            with_invocation_signal(parent.signal.clone(), host.child_agent(owner.id, args)).await
        }
        Action::SideQuestion if call.is_some() => Err(NOT_A_COMMAND.into()),
        Action::SideQuestion => {
            let sink = owner.side_question_sink();
            host.side_question(owner.id, args, sink).await
        }
        Action::UiDialog
        | Action::SetStatus
        | Action::SetEditorText
        | Action::StdioLifecycle
        | Action::UiComponent => unreachable!("the bridge serves {action:?} itself"),
    }
}
