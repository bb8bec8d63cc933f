//! The host side of `rpi`'s plugin system: loads `cdylib` plugins, and bridges their tools, events
//! and providers into [`rpi_agent`] and [`rpi_ai`].
//!
//! Embedders start with an [`AgentSession`], or with an [`ExtensionHost`] if they run the agent loop
//! themselves. The free functions and the adapters are the parts of those, which `rpi` puts
//! together in its own way.
//!
//! ```no_run
//! use rpi_extensions::{Discovery, ExtensionHost, ModelChoice};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let host = ExtensionHost::builder().discover(Discovery::from_env()?).load().await;
//! let session = host.agent(ModelChoice::FirstAvailable).start().await?;
//! println!("{}", session.prompt("Count to three").await?);
//! session.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! # The names, by job
//!
//! | To | Use |
//! |---|---|
//! | Run an agent | [`AgentSession`], [`AgentSessionBuilder`], [`ModelChoice`], [`SessionEvent`], [`RunReport`], [`Dialog`], [`Entry`], [`SessionError`] |
//! | Load plugins for a loop of your own | [`ExtensionHost`], [`ExtensionHostBuilder`], [`Discovery`], [`LoadReport`], [`Veto`] |
//! | Say how they run | [`Isolation`], [`Sandbox`], [`Grant`], [`MemoryLimit`]; the outcome is a [`Plan`] |
//! | Learn what went wrong | [`PluginDiagnostics`], [`Notice`], [`PluginHealth`], [`PluginLog`], [`PluginLoadError`], [`CallError`] |
//! | See what they offer | [`PluginSet`], [`RegistrySnapshot`], and the records from [`ExtensionTool`] to [`RegisteredShortcut`] |
//! | Serve their actions | [`RuntimeActionHost`], [`MemoryHost`], [`ActionBridge`], [`UiDialogMailbox`], [`ExtensionStatusMailbox`] |
//! | Test without a library | [`FakePlugin`], [`FakeHost`] |
//! | Put the parts together as `rpi` does | [`load_session_mixed`], [`PluginToolAdapter`], [`ExtensionEmitter`], [`PluggableProvider`], [`ExtensionProviderHooks`], [`dispatch_data_event`], [`request_oauth`] |
#![forbid(unsafe_code)]

pub use rpi_ext_actions::{
    Action, ActionBridge, ActionReply, ActionResult, EditorTextEdit, EditorTextMailbox,
    EditorTextMode, ExtensionPanel, ExtensionStatusMailbox, MemoryHost, PanelAnchor,
    PanelHighlight, PanelHighlightColor, PanelLayout, ReloadFn, ReloadMailbox, RuntimeActionHost,
    ServedAction, SessionContext, SideQuestionSink, StdioLifecycle, UiDialogMailbox,
    UiDialogRequest, UnsupportedHost, reload_callback_from_mailbox,
};
pub use rpi_ext_base::printable;
pub use rpi_ext_config::{
    Choices, Discovery, DiscoveryError, Grant, GrantError, Limits, MemoryLimit, MemoryLimitError,
    Notice, Origin, Place, Plan, Sandbox, Severity, Sources,
};
pub use rpi_ext_events::{
    DiscoveredResources, ExtensionEmitter, TeeEmitter, Veto, dispatch_data_event,
    dispatch_data_event_claiming, dispatch_empty_event, dispatch_lifecycle_event,
    dispatch_tool_call_event, emit_before_agent_start, emit_resources_discover, event_log_path,
};
#[cfg(feature = "sessions")]
pub use rpi_ext_host::{
    AgentSession, AgentSessionBuilder, Answer, CommandReply, Dialog, DialogOption, Entry,
    EntryKind, FailureKind, FileProblem, ModelChoice, Run, RunFailure, RunOutcome, RunReport,
    SessionError, SessionEvent, ToolReply,
};
pub use rpi_ext_host::{
    ExtensionHost, ExtensionHostBuilder, FakeHost, FakePlugin, LogEntry, LogKind, LogReader,
    PluginLog, UnknownPlugin, load_dir, load_one, load_session, load_session_mixed,
};
pub use rpi_ext_isolate::{Isolation, serve_if_worker};
pub use rpi_ext_loader::{Backend, Loader};
pub use rpi_ext_providers::{
    ExtensionProviderHooks, OAuthActionResponse, OAuthCredential, OAuthExtensionError,
    OAuthProviderInfo, OAuthResponseKind, PluggableProvider, list_oauth_providers, request_oauth,
    request_oauth_until,
};
pub use rpi_ext_registry::seam::Fault;
pub use rpi_ext_registry::{
    CallError, CallSite, CallUnderWay, Callback, Clash, Completion, EntryView, EventKind,
    ExtensionRegistry, ExtensionSession, ExtensionTool, LoadCause, LoadReport, LoadedPlugin,
    NullDiagnostics, Plugin, PluginDiagnostics, PluginHealth, PluginKeepalive, PluginLoadError,
    PluginSet, PluginSummary, PluginToolHandle, ProviderManifest, RegisteredCommand,
    RegisteredFlag, RegisteredHandler, RegisteredOAuthProvider, RegisteredProvider,
    RegisteredRenderer, RegisteredRendererKind, RegisteredShortcut, Registration, RegistrationKind,
    RegistrySnapshot, Rejection, RunState, ToolPromptMetadata, host_free_string, merge_registries,
};
pub use rpi_ext_tools::{PluginToolAdapter, ToolCallContext};
