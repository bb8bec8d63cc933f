use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ai::{
    AssistantMessage, Content, Context, ContextPatch, Message, Model, ProviderHooks,
    SimpleStreamOptions, SimpleStreamOptionsPatch, UserContent, UserMessage,
};
use rpi_ext_actions::SessionContext;
use rpi_ext_events::{dispatch_data_event, dispatch_for_patches, emit_before_agent_start};
use rpi_ext_registry::{PluginKeepalive, PluginSet, RegistrySnapshot};
use rpi_plugin_sdk::{EventTag, HOST_NAME};
use serde::Serialize;
use serde_json::json;

use crate::patch::{Patch, difference, masked};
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
    /// A run makes many requests for one prompt, which is known by its timestamp.
    transformed: Mutex<Option<(i64, Option<String>)>>,
    announced: Mutex<Option<i64>>,
    _session: Arc<PluginKeepalive>,
}

impl ExtensionProviderHooks {
    /// `None` if no plugin of `session` takes an interest in requests.
    pub fn from_session(session: &PluginSet) -> Option<Self> {
        let snapshot = session.snapshot_arc()?;
        let has_handlers = HOOK_TAGS
            .iter()
            .any(|&tag| !snapshot.handlers_for(tag).is_empty());
        (has_handlers || !snapshot.before_agent_start().is_empty()).then(|| Self {
            snapshot,
            session: session.context().clone(),
            transformed: Mutex::default(),
            announced: Mutex::default(),
            _session: session.keepalive(),
        })
    }

    fn announce(&self, tag: EventTag, data: impl FnOnce() -> String) {
        if !self.snapshot.handlers_for(tag).is_empty() {
            dispatch_data_event(&self.snapshot, tag, &data());
        }
    }

    /// Tells whether any handler sent a patch.
    fn patch(
        &self,
        tag: EventTag,
        options: &mut SimpleStreamOptions,
        data: impl FnOnce(&SimpleStreamOptions) -> String,
    ) -> bool {
        let patches = dispatch_for_patches(&self.snapshot, tag, || data(options), Patch::parse);
        patches.iter().for_each(|patch| patch.apply(options));
        !patches.is_empty()
    }
}

impl ProviderHooks for ExtensionProviderHooks {
    fn transform_context(&self, _: &Model, context: &Context) -> Option<ContextPatch> {
        let prompt =
            last_prompt(context).filter(|_| !self.snapshot.before_agent_start().is_empty())?;
        let known = self
            .transformed
            .lock()
            .clone()
            .filter(|(at, _)| *at == prompt.timestamp);
        let system_prompt = known.map(|(_, outcome)| outcome).unwrap_or_else(|| {
            let outcome =
                emit_before_agent_start(&envelope(prompt, context, &self.session), &self.snapshot);
            *self.transformed.lock() = Some((prompt.timestamp, outcome.clone()));
            outcome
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
        if let Some(prompt) = last_prompt(context) {
            let previous = self.announced.lock().replace(prompt.timestamp);
            if previous != Some(prompt.timestamp) {
                self.announce(EventTag::BeforeAgentStart, || {
                    envelope(prompt, context, &self.session)
                });
            }
        }
        let mut options = original.clone();
        let by_request = self.patch(EventTag::BeforeProviderRequest, &mut options, |options| {
            to_json(&ObservedRequest::of(model, context, options))
        });
        let by_headers = self.patch(EventTag::BeforeProviderHeaders, &mut options, |options| {
            json!({"headers": masked(options.headers.as_ref())}).to_string()
        });
        (by_request || by_headers).then(|| difference(original, &options))
    }

    fn after_response(&self, _: &Model, message: &AssistantMessage) {
        self.announce(EventTag::AfterProviderResponse, || to_json(message));
    }
}

fn last_prompt(context: &Context) -> Option<&UserMessage> {
    context
        .messages
        .iter()
        .rev()
        .find_map(|message| match message {
            Message::User(prompt) => Some(prompt),
            _ => None,
        })
}

fn envelope(prompt: &UserMessage, context: &Context, session: &SessionContext) -> String {
    let (text, images) = match &prompt.content {
        UserContent::Text(text) => (text.clone(), 0),
        UserContent::Blocks(blocks) => {
            let images = blocks
                .iter()
                .filter(|block| matches!(block, Content::Image(_)));
            (Content::text_only(blocks, "\n"), images.count())
        }
    };
    to_json(&json!({
        "prompt": text,
        "imageCount": images,
        "systemPrompt": context.system_prompt,
        "sessionId": session.session_id(),
        "host": {"name": HOST_NAME, "version": env!("CARGO_PKG_VERSION")},
    }))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ObservedRequest<'a> {
    model: &'a str,
    provider: &'a str,
    base_url: &'a str,
    reasoning: bool,
    pricing_available: bool,
    /// Always `null`.
    api_key: (),
    timeout_ms: Option<u64>,
    stream_idle_timeout_ms: Option<u64>,
    headers: Option<BTreeMap<&'a str, &'a str>>,
    metadata: Option<&'a BTreeMap<String, String>>,
    max_tokens: Option<u64>,
    temperature: Option<f64>,
    messages: Messages<'a>,
}

impl<'a> ObservedRequest<'a> {
    fn of(model: &'a Model, context: &'a Context, options: &'a SimpleStreamOptions) -> Self {
        Self {
            model: &model.id,
            provider: &model.provider,
            base_url: &model.base_url,
            reasoning: model.reasoning,
            pricing_available: model.has_pricing(),
            api_key: (),
            timeout_ms: millis(options.timeout),
            stream_idle_timeout_ms: millis(options.stream_idle_timeout),
            headers: masked(options.headers.as_ref()),
            metadata: options.metadata.as_ref(),
            max_tokens: options.max_tokens,
            temperature: options.temperature,
            messages: Messages(&context.messages),
        }
    }
}
