//! The agent loop's settings, by which changes to the session take effect within a run.

use std::future::ready;
use std::mem;
use std::sync::Arc;

use rpi_agent::{
    AgentContext, AgentLoopConfig, AgentLoopTurnUpdate, BeforeToolCall, BeforeToolCallResult,
    GetSteeringMessages, StreamFn,
};
use rpi_ai::{AssistantMessageEventStream, Context, Model, SimpleStreamOptions, ThinkingLevel};
use tokio_util::sync::CancellationToken;

use crate::host::{Request, failed_stream};
use crate::session::Session;
use crate::session::history::for_model;
use crate::session::state::{ActiveRun, Pending, State};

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
            thinking_level: self.thinking_level(),
            signal: signal.clone(),
            ..self.plugins().loop_config(model)
        }
    }

    pub(super) fn main_config(
        self: &Arc<Self>,
        model: Model,
        signal: &CancellationToken,
    ) -> AgentLoopConfig {
        let (for_turn, for_stop) = (Arc::clone(self), Arc::clone(self));
        AgentLoopConfig {
            before_tool_call: Some(self.approval_of_offered_tools()),
            get_steering_messages: Some(self.drain(|state| &mut state.steering)),
            get_follow_up_messages: Some(self.drain(|state| &mut state.follow_ups)),
            prepare_next_turn: Some(Arc::new(move |turn| {
                Box::pin(ready(for_turn.next_context(turn.context)))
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

    /// The loop knows every tool, so this blocks those that the last request did not offer.
    fn approval_of_offered_tools(self: &Arc<Self>) -> BeforeToolCall {
        let (this, ask_plugins) = (Arc::clone(self), self.plugins().approval());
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
                return ask_plugins(call, signal);
            }
            let reason = Some(format!(
                "the tool `{name}` is not active; use only the tools on offer"
            ));
            Box::pin(ready(Some(BeforeToolCallResult {
                block: true,
                reason,
                terminate: false,
                args: None,
            })))
        })
    }

    fn drain(self: &Arc<Self>, queue: fn(&mut State) -> &mut Vec<Pending>) -> GetSteeringMessages {
        let this = Arc::clone(self);
        Arc::new(move || {
            let mut state = this.state.lock();
            let waiting = mem::take(queue(&mut state));
            Box::pin(ready(state.hand_to_loop(waiting)))
        })
    }

    /// A new context for the loop, if plugins have added messages or a reload has changed the tools.
    fn next_context(&self, current: &AgentContext) -> Option<AgentLoopTurnUpdate> {
        let added = self.add_after_turn(&mut self.state.lock());
        let tools = self.tools();
        let has_same_tools = tools
            .iter()
            .map(|tool| tool.schema())
            .eq(current.tools.iter().map(|tool| tool.schema()));
        if added.is_empty() && has_same_tools {
            return None;
        }
        let messages = [&current.messages[..], &added].concat();
        self.announce_messages(added);
        let context = Some(AgentContext {
            system_prompt: String::new(),
            messages,
            tools,
        });
        Some(AgentLoopTurnUpdate {
            context,
            ..Default::default()
        })
    }

    /// Sends each request with the model, level, tools and system prompt of that moment. The loop
    /// itself would keep those of the run's start.
    pub(super) fn main_stream_fn(self: &Arc<Self>) -> StreamFn {
        let this = Arc::clone(self);
        Arc::new(move |first_model, context, options| {
            let (active, mut context) = (this.active_tool_names(), context.clone());
            context.tools.retain(|tool| active.contains(&tool.name));
            context.system_prompt =
                Some(this.current_system_prompt()).filter(|text| !text.is_empty());
            let mut state = this.state.lock();
            if let Some(run) = &mut state.active_run {
                run.offered_tools = active;
            }
            let reasoning =
                Some(state.thinking_level()).filter(|level| *level != ThinkingLevel::Off);
            let model = state.model.clone().unwrap_or_else(|| first_model.clone());
            drop(state);
            this.send_request(
                model,
                context,
                SimpleStreamOptions {
                    reasoning,
                    ..options.clone()
                },
            )
        })
    }

    /// Sends each request as the loop made it, for child agents and side questions.
    pub(in crate::session) fn plain_stream_fn(self: &Arc<Self>) -> StreamFn {
        let this = Arc::clone(self);
        Arc::new(move |model, context, options| {
            this.send_request(model.clone(), context.clone(), options.clone())
        })
    }

    fn send_request(
        &self,
        model: Model,
        context: Context,
        mut options: SimpleStreamOptions,
    ) -> AssistantMessageEventStream {
        options.api_key = match self.api_key(&model) {
            Ok(key) => key,
            Err(error) => return failed_stream(&model, error.to_string()),
        };
        if let Some(adjust) = &self.options.on_request {
            adjust(&model, &mut options);
        }
        let own = self.own_provider(&model.provider);
        self.plugins().send_request(
            own,
            Request {
                model,
                context,
                options,
            },
        )
    }

    /// The system prompt that the next request of the main conversation would have.
    pub(in crate::session) fn current_system_prompt(&self) -> String {
        let replaced = self
            .state
            .lock()
            .active_run
            .as_ref()
            .and_then(|run| run.system_prompt.clone());
        replaced.unwrap_or_else(|| self.system_prompt_for(&self.active_tool_names()))
    }
}
