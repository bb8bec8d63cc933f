//! The agent loop's settings, by which changes to the session take effect within a run.

use std::future::ready;
use std::mem;
use std::sync::Arc;

use rpi_agent::{
    AgentContext, AgentLoopConfig, AgentLoopTurnUpdate, AgentMessage, BeforeToolCall,
    BeforeToolCallResult, GetSteeringMessages,
};
use rpi_ai::{Model, ThinkingLevel, UserMessage};
use tokio_util::sync::CancellationToken;

use super::add_after_turn;
use crate::host::Request;
use crate::session::Session;
use crate::session::history::withhold;
use crate::session::request::for_model;
use crate::session::state::{ActiveRun, Queue};

impl Session {
    /// The settings that the main conversation, child agents and side questions have in common.
    pub(in crate::session) fn loop_config(
        self: &Arc<Self>,
        model: Model,
        signal: &CancellationToken,
    ) -> AgentLoopConfig {
        AgentLoopConfig {
            convert_to_llm: Arc::new(|messages| Box::pin(ready(for_model(messages)))),
            convert_to_llm_incremental: None,
            before_tool_call: Some(self.approval()),
            thinking_level: self.thinking_level(),
            signal: signal.clone(),
            ..self.plugins().loop_config(model)
        }
    }

    /// The loop knows every tool. Each request gets its messages from the history, and its system
    /// prompt and active tools as they are by then.
    pub(super) fn main_context(&self) -> AgentContext {
        AgentContext {
            system_prompt: String::new(),
            messages: Vec::new(),
            tools: self.tools(),
        }
    }

    pub(super) fn main_config(
        self: &Arc<Self>,
        model: Model,
        signal: &CancellationToken,
    ) -> AgentLoopConfig {
        let [for_request, for_turn, for_stop] = [self; 3].map(Arc::clone);
        AgentLoopConfig {
            transform_context: Some(Arc::new(move |_, signal| {
                let this = Arc::clone(&for_request);
                Box::pin(async move {
                    this.compact_if_full(&signal).await;
                    this.main_messages()
                })
            })),
            before_tool_call: Some(self.approval_of_offered_tools()),
            get_steering_messages: Some(self.drain(|state| &mut state.steering)),
            get_follow_up_messages: Some(self.drain(|state| &mut state.follow_ups)),
            prepare_next_turn: Some(Arc::new(move |_| {
                for_turn.announce_messages(for_turn.change(add_after_turn));
                Box::pin(ready(Some(AgentLoopTurnUpdate {
                    context: Some(for_turn.main_context()),
                    ..Default::default()
                })))
            })),
            should_stop_after_turn: Some(Arc::new(move |_| {
                let state = for_stop.state.lock();
                Box::pin(ready(
                    state.active_run.as_ref().is_some_and(|run| run.should_stop),
                ))
            })),
            ..self.loop_config(model, signal)
        }
    }

    /// The summary, if there is one, and the messages after it.
    fn main_messages(&self) -> Vec<AgentMessage> {
        let state = &mut *self.state.lock();
        let summary = state.history.totals.summary.as_ref().map(|summary| {
            let text = format!(
                "The earlier part of this conversation has been replaced by this summary:\n\n{}",
                summary.text
            );
            UserMessage::new(text, 0).into()
        });
        let suspects = state
            .active_run
            .as_ref()
            .map_or(&[][..], |run| &run.suspects);
        let recent = state.history.recent().iter().map(|(seq, message)| {
            let mut message = message.clone();
            if suspects.contains(seq) {
                withhold(&mut message);
            }
            message
        });
        summary.into_iter().chain(recent).collect()
    }

    /// Asks the plugins. A tool then starts only once the disk has its call, so that nothing happens
    /// of which a resumed session would not know.
    fn approval(self: &Arc<Self>) -> BeforeToolCall {
        let (this, ask_plugins) = (Arc::clone(self), self.plugins().approval());
        Arc::new(move |call, signal| {
            let (this, asked) = (Arc::clone(&this), ask_plugins(call, signal));
            Box::pin(async move {
                match asked.await {
                    None => blocked(this.save_and_sync().await.err()?.to_string()),
                    refusal => refusal,
                }
            })
        })
    }

    /// This also blocks the tools that the last request did not offer.
    fn approval_of_offered_tools(self: &Arc<Self>) -> BeforeToolCall {
        let (this, approve) = (Arc::clone(self), self.approval());
        Arc::new(move |call, signal| {
            let name = &call.tool_call.name;
            let was_offered = |run: &ActiveRun| run.offered_tools.contains(name);
            if this
                .state
                .lock()
                .active_run
                .as_ref()
                .is_some_and(was_offered)
            {
                return approve(call, signal);
            }
            Box::pin(ready(blocked(format!(
                "the tool `{name}` is not active; use only the tools on offer"
            ))))
        })
    }

    fn drain(self: &Arc<Self>, queue: Queue) -> GetSteeringMessages {
        let this = Arc::clone(self);
        Arc::new(move || {
            let mut state = this.state.lock();
            let waiting = mem::take(queue(&mut state));
            Box::pin(ready(state.hand_to_loop(waiting)))
        })
    }

    /// Gives a request the model, level, tools and system prompt of this moment. The loop itself
    /// would keep those of the run's start.
    pub(super) fn bring_up_to_date(&self, request: &mut Request) {
        let (active, context) = (self.active_tool_names(), &mut request.context);
        context.tools.retain(|tool| active.contains(&tool.name));
        context.system_prompt = Some(self.current_system_prompt()).filter(|text| !text.is_empty());
        let mut state = self.state.lock();
        if let Some(run) = &mut state.active_run {
            run.offered_tools = active;
        }
        request.options.reasoning =
            Some(state.thinking_level()).filter(|level| *level != ThinkingLevel::Off);
        if let Some(model) = &state.model {
            request.model.clone_from(model);
        }
    }

    /// The system prompt that the next request of the main conversation would have.
    pub(in crate::session) fn current_system_prompt(&self) -> String {
        let replaced =
            (self.state.lock().active_run.as_ref()).and_then(|run| run.system_prompt.clone());
        replaced.unwrap_or_else(|| self.system_prompt_for(&self.active_tool_names()))
    }
}

fn blocked(reason: String) -> Option<BeforeToolCallResult> {
    Some(BeforeToolCallResult {
        block: true,
        reason: Some(reason),
        terminate: false,
        args: None,
    })
}
