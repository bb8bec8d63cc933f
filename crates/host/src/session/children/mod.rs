//! Child agents: runs that a plugin's tool starts beside the main conversation.
//!
//! A child has the session's model and active tools, an empty history, and the same approval of tool
//! calls. It ends with the tool call that started it.

mod request;
mod scoped_tool;

use std::collections::HashMap;
use std::future::ready;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use rpi_agent::tool_execution_scope::{ToolExecutionScope, invocation_signal};
use rpi_agent::{AgentContext, AgentLoopConfig, AgentMessage, AgentTool};
use rpi_ai::UserMessage;
use rpi_ext_actions::ActionResult;
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use tracing::Instrument;

pub(super) use request::RunKind;

use super::Session;
use super::args::text_at;
use super::history::{new_id, now_ms};
use super::outcome::RunOutcome;
use super::progress::Progress;
use super::run::{Conversation, Place};
use request::ChildRequest;
use scoped_tool::ScopedTool;

const MAX_CHILDREN: usize = 16;
const MAX_OUTPUT_BYTES: usize = 4 << 20;
/// One poll gives about this much text, so that no reply is huge.
const MAX_POLL_BYTES: usize = 64 << 10;
/// The tool of `rpi-subagents`. A child cannot use it, so it is not offered.
const DELEGATION_TOOL: &str = "delegate_task";

/// The children that their plugins have not disposed of.
pub(super) struct Children {
    by_id: Mutex<HashMap<String, Arc<Child>>>,
    /// A child keeps its permit until all its calls into plugins have returned.
    permits: Arc<Semaphore>,
}

struct Child {
    owner: u64,
    max_turns: Option<u64>,
    progress: Arc<Progress>,
}

impl Default for Children {
    fn default() -> Self {
        Self {
            by_id: Mutex::default(),
            permits: Arc::new(Semaphore::new(MAX_CHILDREN)),
        }
    }
}

impl Children {
    pub(super) fn remove_owner(&self, owner: u64) {
        let mut children = self.by_id.lock();
        for (_, child) in children.extract_if(|_, child| child.owner == owner) {
            child.progress.end(RunOutcome::Cancelled);
        }
    }
}

impl Session {
    pub(super) fn serve_child(
        self: &Arc<Self>,
        kind: RunKind,
        owner: u64,
        args: &Value,
    ) -> ActionResult {
        let (op, key) = (text_at(args, "op")?, kind.id_key());
        if op == "start" {
            let id = self.start_child(owner, ChildRequest::parse(kind, args)?)?;
            return Ok(json!({key: id, "sessionId": id, "status": "running"}));
        }
        let id = text_at(args, key)?;
        let child = self
            .children
            .by_id
            .lock()
            .get(id)
            .filter(|child| child.owner == owner)
            .cloned();
        let child = child.ok_or_else(|| format!("unknown {key} for this plugin"))?;
        let mut reply = match op {
            "poll" => child.poll(),
            "cancel" => json!({"status": "cancelled"}),
            "dispose" => {
                self.children.by_id.lock().remove(id);
                json!({"status": "disposed"})
            }
            _ => return Err(format!("unknown child op `{op}`")),
        };
        if op != "poll" {
            child.progress.end(RunOutcome::Cancelled);
        }
        reply[key] = id.into();
        Ok(reply)
    }

    fn start_child(self: &Arc<Self>, owner: u64, request: ChildRequest) -> Result<String, String> {
        let parent = invocation_signal().ok_or("a child needs a tool call to belong to")?;
        let model = self.model().map_err(|error| error.to_string())?;
        let tools = self.tools_for_child(request.tools)?;
        let progress = Arc::new(Progress::new(parent.child_token(), MAX_OUTPUT_BYTES));
        let (id, max_turns) = (new_id(), request.max_turns);
        let permit = {
            let mut children = self.children.by_id.lock();
            let permit = Arc::clone(&self.children.permits).try_acquire_owned().ok();
            let permit = permit.filter(|_| children.len() < MAX_CHILDREN);
            let permit = permit.ok_or_else(|| {
                format!("{MAX_CHILDREN} children exist already; dispose of finished ones")
            })?;
            children.insert(
                id.clone(),
                Arc::new(Child {
                    owner,
                    max_turns,
                    progress: Arc::clone(&progress),
                }),
            );
            permit
        };

        let mut config = self.loop_config(model, &progress.signal);
        config.session_id = Some(id.clone());
        let counted = Arc::clone(&progress);
        config.should_stop_after_turn = Some(Arc::new(move |_| {
            Box::pin(ready(
                max_turns.is_some_and(|max| counted.state.lock().turns >= max),
            ))
        }));
        let names: Vec<_> = tools
            .iter()
            .map(|tool| tool.schema().name.clone())
            .collect();
        let scope = Arc::new(ToolExecutionScope::with_context(json!({
            "model": {"id": config.model.id, "provider": config.model.provider, "api": config.model.api},
            "thinkingLevel": config.thinking_level,
            "tools": names,
            "childAgent": false,
        })));
        let scoped = |tool| {
            Arc::new(ScopedTool {
                tool,
                scope: Arc::clone(&scope),
            }) as _
        };
        let context = AgentContext {
            system_prompt: self.system_prompt_for(&names),
            messages: Vec::new(),
            tools: tools.into_iter().map(scoped).collect(),
        };
        let (this, prompt) = (
            Arc::clone(self),
            UserMessage::new(request.prompt, now_ms()).into(),
        );
        let run = async move {
            scope
                .run(this.run_aside(prompt, context, config, &progress, request.timeout))
                .await;
            scope.wait_idle().await;
            drop(permit);
        };
        self.runtime.spawn(run.in_current_span());
        Ok(id)
    }

    fn tools_for_child(
        &self,
        wanted: Option<Vec<String>>,
    ) -> Result<Vec<Arc<dyn AgentTool>>, String> {
        let (active, mut tools) = (self.active_tool_names(), self.tools());
        tools.retain(|tool| {
            tool.schema().name != DELEGATION_TOOL && active.contains(&tool.schema().name)
        });
        if let Some(wanted) = wanted {
            if let Some(name) = wanted
                .iter()
                .find(|name| tools.iter().all(|tool| tool.schema().name != **name))
            {
                return Err(format!(
                    "a child may have only active tools that do not delegate, and not `{name}`"
                ));
            }
            tools.retain(|tool| wanted.contains(&tool.schema().name));
        }
        Ok(tools)
    }

    /// Runs the agent loop outside the main conversation, and leaves its outcome in `progress`.
    pub(super) async fn run_aside(
        self: &Arc<Self>,
        prompt: AgentMessage,
        context: AgentContext,
        config: AgentLoopConfig,
        progress: &Arc<Progress>,
        timeout: Duration,
    ) {
        let run = self.converse(Conversation {
            place: Place::Aside,
            prompt: vec![prompt],
            context,
            config,
            listener: progress.clone(),
        });
        let run = tokio::time::timeout(timeout, AssertUnwindSafe(run).catch_unwind());
        progress.end(match progress.signal.run_until_cancelled(run).await {
            Some(Ok(Ok(outcome))) => outcome,
            Some(Ok(Err(_))) => RunOutcome::failed("the run panicked"),
            Some(Err(_)) => RunOutcome::failed(format!("the run timed out after {timeout:?}")),
            None => RunOutcome::Cancelled,
        });
    }
}

impl Child {
    /// The text since the last poll. The outcome is given only once all the text has been.
    fn poll(&self) -> Value {
        let mut state = self.progress.state.lock();
        let (mut deltas, mut bytes) = (Vec::new(), 0);
        while bytes < MAX_POLL_BYTES
            && let Some(delta) = state.deltas.pop_front()
        {
            bytes += delta.len();
            deltas.push(delta);
        }
        let mut reply = json!({"status": "running", "deltas": deltas, "turns": state.turns, "result": null, "error": null});
        match state.outcome.as_ref().filter(|_| state.deltas.is_empty()) {
            None => {}
            Some(RunOutcome::Cancelled) => {
                (reply["status"], reply["error"]) = ("failed".into(), "child cancelled".into())
            }
            Some(outcome) => {
                let mut result = outcome.to_json(None);
                result["turns"] = state.turns.into();
                result["turnLimited"] = self.max_turns.is_some_and(|max| state.turns >= max).into();
                (reply["status"], reply["result"]) = ("done".into(), result);
            }
        }
        reply
    }
}
