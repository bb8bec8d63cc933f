//! Lets plugins see each provider request, and change its system prompt and options.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ai::{
    AssistantMessage, Content, Context, ContextPatch, Message, Model, ProviderHooks,
    SimpleStreamOptions, SimpleStreamOptionsPatch, UserContent, UserMessage,
};
use rpi_ext_actions::SessionContext;
use rpi_ext_base::credentials::{mask_urls, mask_values};
use rpi_ext_events::{
    dispatch_data_event, dispatch_for_patches, emit_before_agent_start, notify_handlers,
    run_before_agent_start,
};
use rpi_ext_registry::seam::Payload;
use rpi_ext_registry::{PluginKeepalive, PluginSet, RegistrySnapshot};
use rpi_plugin_sdk::{EventTag, HOST_NAME};
use serde::Serialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::patch::{Patch, difference};
use crate::request::{Messages, millis};
use crate::to_json;

const HOOK_TAGS: [EventTag; 4] = [
    EventTag::BeforeAgentStart,
    EventTag::BeforeProviderRequest,
    EventTag::BeforeProviderHeaders,
    EventTag::AfterProviderResponse,
];

/// Lets plugins see each provider request, replace its system prompt and patch its options.
///
/// A `BeforeProviderRequest` or `BeforeProviderHeaders` handler patches by calling
/// `dispatch_event` with an event of the same tag. Handlers see neither the API key nor
/// credential headers.
#[derive(Debug)]
pub struct ExtensionProviderHooks {
    snapshot: Arc<RegistrySnapshot>,
    session: SessionContext,
    /// This is `false` if the host calls `before_agent_start` itself.
    detects_prompts: bool,
    /// A run makes many requests for one prompt, and the hooks run only for the first of them.
    last_transform: Mutex<Option<Transform>>,
    last_announced: Mutex<Option<SeenPrompt>>,
    _keepalive: Arc<PluginKeepalive>,
}

/// What the `before_agent_start` hooks made of a system prompt.
#[derive(Debug)]
struct Transform {
    prompt: SeenPrompt,
    original: Option<String>,
    replacement: Option<String>,
}

/// The last user message of a request, kept to tell whether the next request has a new one.
#[derive(Debug)]
struct SeenPrompt {
    message: UserMessage,
    /// How many user messages have its timestamp. This tells a prompt from its repetition.
    count: usize,
}

impl SeenPrompt {
    fn new(prompt: &UserMessage, context: &Context) -> Self {
        let (message, count) = (prompt.clone(), Self::count(prompt, context));
        Self { message, count }
    }

    fn is(&self, prompt: &UserMessage, context: &Context) -> bool {
        self.message == *prompt && self.count == Self::count(prompt, context)
    }

    fn count(prompt: &UserMessage, context: &Context) -> usize {
        let prompts = user_messages(context);
        prompts.filter(|p| p.timestamp == prompt.timestamp).count()
    }
}

impl ExtensionProviderHooks {
    /// The hooks of the plugins in `session`, or `None` if no plugin has any.
    pub fn from_session(session: &PluginSet) -> Option<Self> {
        let snapshot = session.snapshot_arc()?;
        let has_handlers = HOOK_TAGS
            .iter()
            .any(|&tag| !snapshot.handlers_for(tag).is_empty());
        (has_handlers || !snapshot.before_agent_start().is_empty()).then(|| Self {
            snapshot,
            session: session.context().clone(),
            detects_prompts: true,
            last_transform: Mutex::default(),
            last_announced: Mutex::default(),
            _keepalive: session.keepalive(),
        })
    }

    /// Limits the [`ProviderHooks`] to the events of each request. The host then calls
    /// [`before_agent_start`](Self::before_agent_start) itself, once for each prompt.
    #[must_use]
    pub fn requests_only(self) -> Self {
        Self {
            detects_prompts: false,
            ..self
        }
    }

    /// Passes `system_prompt` through the `before_agent_start` hooks, then sends the event
    /// `BeforeAgentStart`. It returns the new system prompt, or `None` if no hook gave one.
    ///
    /// Dropping the future abandons the plugin call that is running.
    pub async fn before_agent_start(
        &self,
        prompt: &UserMessage,
        system_prompt: Option<&str>,
    ) -> Option<String> {
        let input = self.prompt_json(prompt, system_prompt);
        let replacement = run_before_agent_start(&input, &self.snapshot).await;
        let data = self.prompt_json(prompt, replacement.as_deref().or(system_prompt));
        let (tag, payload) = (EventTag::BeforeAgentStart, Payload::Json(data));
        notify_handlers(&self.snapshot, tag, payload).await;
        replacement
    }

    /// The input of the `before_agent_start` hooks, and the content of that event.
    fn prompt_json(&self, prompt: &UserMessage, system_prompt: Option<&str>) -> String {
        let (text, images) = match &prompt.content {
            UserContent::Text(text) => (text.clone(), 0),
            UserContent::Blocks(blocks) => {
                let images = blocks.iter().filter(|b| matches!(b, Content::Image(_)));
                (Content::text_only(blocks, "\n"), images.count())
            }
        };
        to_json(&json!({
            "prompt": text,
            "imageCount": images,
            "systemPrompt": system_prompt,
            "sessionId": self.session.session_id(),
            "host": {"name": HOST_NAME, "version": env!("CARGO_PKG_VERSION")},
        }))
    }

    /// The last user message of `context`, unless the host announces its prompts itself.
    fn last_prompt<'a>(&self, context: &'a Context) -> Option<&'a UserMessage> {
        self.detects_prompts
            .then(|| user_messages(context).next_back())?
    }

    /// Sends `BeforeAgentStart` if the last prompt of `context` is a new one.
    fn announce_prompt(&self, context: &Context, cancelled: &CancellationToken) {
        let tag = EventTag::BeforeAgentStart;
        let is_wanted = !self.snapshot.handlers_for(tag).is_empty();
        let Some(prompt) = self.last_prompt(context).filter(|_| is_wanted) else {
            return;
        };
        let mut last = self.last_announced.lock();
        if !last.as_ref().is_some_and(|last| last.is(prompt, context)) {
            *last = Some(SeenPrompt::new(prompt, context));
            drop(last);
            let data = self.prompt_json(prompt, context.system_prompt.as_deref());
            // This event takes no patches. The function is used because it can be cancelled.
            dispatch_for_patches(&self.snapshot, tag, || data, |_| Ok(()), cancelled);
        }
    }

    /// Sends the event `tag` and applies its handlers' patches. It returns whether there were any.
    fn patch(
        &self,
        tag: EventTag,
        options: &mut SimpleStreamOptions,
        data: impl FnOnce(&SimpleStreamOptions) -> String,
    ) -> bool {
        let (data, cancelled) = (|| data(options), &options.signal);
        let patches = dispatch_for_patches(&self.snapshot, tag, data, Patch::parse, cancelled);
        patches.iter().for_each(|patch| patch.apply(options));
        !patches.is_empty()
    }
}

impl ProviderHooks for ExtensionProviderHooks {
    fn transform_context(&self, _: &Model, context: &Context) -> Option<ContextPatch> {
        let has_hooks = !self.snapshot.before_agent_start().is_empty();
        let prompt = self.last_prompt(context).filter(|_| has_hooks)?;
        let original = &context.system_prompt;
        let known = self.last_transform.lock().as_ref().and_then(|last| {
            let is_same = last.original == *original || last.replacement == *original;
            (is_same && last.prompt.is(prompt, context)).then(|| last.replacement.clone())
        });
        let system_prompt = known.unwrap_or_else(|| {
            let input = self.prompt_json(prompt, original.as_deref());
            let replacement = emit_before_agent_start(&input, &self.snapshot);
            *self.last_transform.lock() = Some(Transform {
                prompt: SeenPrompt::new(prompt, context),
                original: original.clone(),
                replacement: replacement.clone(),
            });
            replacement
        });
        system_prompt
            .is_some()
            .then_some(ContextPatch { system_prompt })
    }

    fn before_request(
        &self,
        model: &Model,
        context: &Context,
        original: &SimpleStreamOptions,
    ) -> Option<SimpleStreamOptionsPatch> {
        self.announce_prompt(context, &original.signal);
        let mut options = original.clone();
        let by_request = self.patch(EventTag::BeforeProviderRequest, &mut options, |options| {
            to_json(&ObservedRequest::of(model, context, options))
        });
        let by_headers = self.patch(EventTag::BeforeProviderHeaders, &mut options, |options| {
            json!({"headers": options.headers.as_ref().map(mask_values)}).to_string()
        });
        (by_request || by_headers).then(|| difference(original, &options))
    }

    fn after_response(&self, _: &Model, message: &AssistantMessage) {
        let tag = EventTag::AfterProviderResponse;
        if !self.snapshot.handlers_for(tag).is_empty() {
            dispatch_data_event(&self.snapshot, tag, &to_json(message));
        }
    }
}

fn user_messages(context: &Context) -> impl DoubleEndedIterator<Item = &UserMessage> {
    context.messages.iter().filter_map(|message| match message {
        Message::User(prompt) => Some(prompt),
        _ => None,
    })
}

/// The content of `BeforeProviderRequest`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ObservedRequest<'a> {
    model: &'a str,
    provider: &'a str,
    base_url: Cow<'a, str>,
    reasoning: bool,
    pricing_available: bool,
    /// This is always `null`, because handlers must not see the key.
    api_key: (),
    timeout_ms: Option<u64>,
    stream_idle_timeout_ms: Option<u64>,
    headers: Option<BTreeMap<String, String>>,
    metadata: Option<BTreeMap<String, String>>,
    max_tokens: Option<u64>,
    temperature: Option<f64>,
    messages: Messages<'a>,
}

impl<'a> ObservedRequest<'a> {
    fn of(model: &'a Model, context: &'a Context, options: &'a SimpleStreamOptions) -> Self {
        Self {
            model: &model.id,
            provider: &model.provider,
            base_url: mask_urls(&model.base_url),
            reasoning: model.reasoning,
            pricing_available: model.has_pricing(),
            api_key: (),
            timeout_ms: millis(options.timeout),
            stream_idle_timeout_ms: millis(options.stream_idle_timeout),
            headers: options.headers.as_ref().map(mask_values),
            metadata: options.metadata.as_ref().map(mask_values),
            max_tokens: options.max_tokens,
            temperature: options.temperature,
            messages: Messages(&context.messages),
        }
    }
}
