//! One record for each kind of registration but tools.

use std::ffi::c_void;
use std::fmt;
use std::sync::Arc;

use rpi_plugin_sdk::{CommandHandlerFn, FreeStringFn, RenderFn};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use crate::seam::{Batch, ChunkSink, Event, EventHandler, PatchSink, Reply, StreamCallback};
use crate::shim::Shim;
use crate::shim::call_shim;
use crate::ui_callback::UiCallback;
use crate::{CallError, CallSite, Callback, EventKind, ProviderManifest, host_free_string};

/// A slash command.
#[derive(Debug, Clone)]
pub struct RegisteredCommand {
    /// The command's name, as the plugin gave it.
    pub name: String,
    /// The command's help text.
    pub description: String,
    /// For `rpi`, which calls it with [`user_data`](Self::user_data) and frees the output with
    /// [`host_free_string`]. Prefer [`call`](Self::call).
    pub handler: CommandHandlerFn,
    /// The last argument of [`handler`](Self::handler).
    pub user_data: *mut c_void,
    shim: Arc<Shim>,
}

impl RegisteredCommand {
    pub(crate) fn new(name: &str, description: &str, callback: Callback) -> Self {
        let shim = Arc::new(Shim::new(UiCallback::command(callback)));
        Self {
            name: name.to_owned(),
            description: description.to_owned(),
            handler: call_shim,
            user_data: shim.user_data(),
            shim,
        }
    }

    /// Runs it with the text that the user typed after its name. Blocks for up to six times the
    /// handler limit, plus its time in runtime actions.
    ///
    /// # Errors
    /// If it fails or answers with something other than JSON.
    pub fn call(&self, args: &str) -> Result<Value, CallError> {
        let input = json!({"args": args, "command": self.name}).to_string();
        self.callback().parse(self.shim.target.call(input)?)
    }

    /// The callback that runs the command, with its plugin.
    pub fn callback(&self) -> &Callback {
        &self.shim.target.callback
    }
}

/// What a renderer draws.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum RegisteredRendererKind {
    /// Custom messages.
    Message,
    /// Markdown, which it rewrites before it is drawn.
    Markdown,
    /// Custom session entries.
    Entry,
}

/// A renderer or Markdown transformer.
#[derive(Debug, Clone)]
pub struct RegisteredRenderer {
    /// The renderer's name.
    pub name: String,
    /// What the renderer draws.
    pub kind: RegisteredRendererKind,
    /// For `rpi`, which calls it with [`user_data`](Self::user_data). Prefer
    /// [`render`](Self::render).
    pub render_fn: RenderFn,
    /// Frees the output of [`render_fn`](Self::render_fn).
    pub plugin_free_string: FreeStringFn,
    /// The last argument of [`render_fn`](Self::render_fn).
    pub user_data: *mut c_void,
    shim: Arc<Shim>,
}

impl RegisteredRenderer {
    pub(crate) fn new(kind: RegisteredRendererKind, name: &str, callback: Callback) -> Self {
        let shim = Arc::new(Shim::new(match kind {
            RegisteredRendererKind::Entry => UiCallback::entry_renderer(callback),
            _ => UiCallback::renderer(callback),
        }));
        Self {
            name: name.to_owned(),
            kind,
            render_fn: call_shim,
            plugin_free_string: host_free_string,
            user_data: shim.user_data(),
            shim,
        }
    }

    /// Runs it. Blocks for up to a fifth of the handler limit; after that it fails at once until
    /// that call returns.
    ///
    /// # Errors
    /// If it declines the input with a nonzero status, or answers with something other than JSON.
    pub fn render(&self, input: &Value) -> Result<Value, CallError> {
        let input = input.to_string();
        self.callback().parse(self.shim.target.call(input)?)
    }

    /// The callback that renders, with its plugin.
    pub fn callback(&self) -> &Callback {
        &self.shim.target.callback
    }
}

/// A command-line flag that a plugin reads.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegisteredFlag {
    /// The name of its plugin.
    pub plugin: String,
    /// The flag's name, without dashes.
    pub name: String,
    /// The flag's help text.
    pub description: String,
}

/// A key that a plugin wants `Input` events for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct RegisteredShortcut {
    /// The name of its plugin.
    pub plugin: String,
    /// The key.
    pub key: String,
    /// The shortcut's help text.
    pub description: String,
}

/// A subscription to one kind of event.
#[derive(Clone)]
pub struct RegisteredHandler {
    pub(crate) kind: EventKind,
    pub(crate) priority: i32,
    pub(crate) runs_here: bool,
    pub(crate) site: Arc<CallSite>,
    pub(crate) target: Arc<dyn EventHandler>,
}

impl RegisteredHandler {
    /// The handler's plugin, and its name in messages.
    pub fn site(&self) -> &Arc<CallSite> {
        &self.site
    }

    /// The event that it is subscribed to.
    pub fn kind(&self) -> EventKind {
        self.kind
    }

    /// False if its plugin declared other platforms only.
    pub fn runs_here(&self) -> bool {
        self.runs_here
    }

    /// Delivers `event` on this thread, and gives the handler's return code.
    ///
    /// # Errors
    /// If the plugin gave none.
    pub fn handle(
        &self,
        event: &Event,
        patches: Option<PatchSink>,
        abandoned: &CancellationToken,
    ) -> Result<i32, CallError> {
        self.site
            .call(|| self.target.handle(event, patches, abandoned))
    }

    /// See [`EventHandler::number_in_batches`].
    pub fn number_in_batches(&self) -> Option<usize> {
        self.target.number_in_batches()
    }

    /// Delivers `batch`, whose first handler this is, as [`EventHandler::handle_batch`] describes.
    ///
    /// # Errors
    /// If the plugin gave no return codes.
    pub fn handle_batch(
        &self,
        batch: &Batch<'_>,
        abandoned: &CancellationToken,
    ) -> Result<Vec<i32>, CallError> {
        let calls = || self.target.handle_batch(batch, abandoned);
        self.site.call_several(calls, Vec::len)
    }

    /// Makes `calls` on this thread, which costs less than [`handle`](Self::handle) for each. Their
    /// handlers must be of this one's plugin.
    ///
    /// # Errors
    /// If a call gave no return code. The later calls are then not made.
    pub fn handle_in_turn<'a>(
        &self,
        calls: impl Iterator<Item = (&'a Self, &'a Event)>,
        abandoned: &CancellationToken,
    ) -> Result<Vec<i32>, CallError> {
        let statuses = calls.map(|(handler, event)| handler.target.handle(event, None, abandoned));
        self.site.call_several(|| statuses.collect(), Vec::len)
    }
}

impl fmt::Debug for RegisteredHandler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.site.fmt(f)
    }
}

/// A model provider.
#[derive(Debug, Clone)]
pub struct RegisteredProvider {
    /// What models name it by.
    pub provider_id: String,
    /// As registered. Requests use their model's.
    pub base_url: String,
    /// The name of an [`rpi_ai::Api`].
    pub api_style: String,
    pub(crate) manifest: Option<ProviderManifest>,
    pub(crate) callback: ProviderCallback,
}

impl RegisteredProvider {
    /// Its models, if its plugin declared them.
    pub fn manifest(&self) -> Option<&ProviderManifest> {
        self.manifest.as_ref()
    }

    /// The means to send it a request.
    pub fn callback(&self) -> &ProviderCallback {
        &self.callback
    }

    /// The provider's plugin, and its name in messages.
    pub fn site(&self) -> &Arc<CallSite> {
        match &self.callback {
            ProviderCallback::OneShot(callback) => callback.site(),
            ProviderCallback::Streaming(callback) => &callback.site,
        }
    }
}

/// The caller's side of a provider.
#[derive(Debug, Clone)]
pub enum ProviderCallback {
    /// Answers with the whole message.
    OneShot(Callback),
    /// The provider sends chunks before its final message.
    Streaming(StreamingCallback),
}

/// A streaming provider's callback.
#[derive(Clone)]
pub struct StreamingCallback {
    pub(crate) site: Arc<CallSite>,
    pub(crate) target: Arc<dyn StreamCallback>,
}

impl StreamingCallback {
    /// Sends `request` on this thread.
    ///
    /// # Errors
    /// If the plugin gave no reply. A nonzero status is a reply.
    pub fn call(&self, request: &str, sink: Arc<dyn ChunkSink>) -> Result<Reply, CallError> {
        self.site.call(|| self.target.call(request, sink))
    }
}

impl fmt::Debug for StreamingCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.site.fmt(f)
    }
}

/// An OAuth flow.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RegisteredOAuthProvider {
    /// The provider that it signs in to.
    pub id: String,
    /// The rest of its manifest.
    pub manifest: Map<String, Value>,
    /// The callback that runs each step of the flow, with its plugin.
    pub callback: Callback,
}
