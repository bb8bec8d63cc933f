//! The host side of `rpi`'s plugin system: loads `cdylib` plugins, and bridges their tools, events
//! and providers into [`rpi_agent`] and [`rpi_ai`].
//!
//! Embedders start with [`ExtensionHost`]. The free functions and the adapters are the parts that
//! it is made of, which `rpi` puts together itself.
//!
//! ```no_run
//! use rpi_agent::{AgentContext, run_agent_loop};
//! use rpi_ai::UserMessage;
//! use rpi_extensions::{Discovery, ExtensionHost};
//!
//! # #[tokio::main]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let host = ExtensionHost::builder().discover(Discovery::from_env()?).load().await;
//! host.start().await?;
//! let model = host.models().pop().ok_or("no plugin offers a model")?;
//! let context = AgentContext { tools: host.tools(), ..Default::default() };
//! let prompt = vec![UserMessage::new("Count to three", 0).into()];
//! let (config, stream) = (host.loop_config(model), host.stream_fn(vec![]));
//! let messages = run_agent_loop(prompt, context, config, host.emitter(), stream).await?;
//! host.shutdown().await;
//! # Ok(())
//! # }
//! ```
#![forbid(unsafe_code)]

pub use rpi_ext_actions::{
    ActionBridge, ActionResult, EditorTextEdit, EditorTextMailbox, EditorTextMode, ExtensionPanel,
    ExtensionStatusMailbox, MemoryHost, PanelAnchor, PanelHighlight, PanelHighlightColor,
    PanelLayout, ReloadFn, ReloadMailbox, RuntimeActionHost, SessionContext, SideQuestionSink,
    StdioLifecycle, UiDialogMailbox, UiDialogRequest, UnsupportedHost,
    reload_callback_from_mailbox,
};
pub use rpi_ext_base::{Grant, GrantError, MemoryLimit, MemoryLimitError, Sandbox};
pub use rpi_ext_events::{
    DiscoveredResources, ExtensionEmitter, TeeEmitter, Veto, dispatch_data_event,
    dispatch_data_event_claiming, dispatch_empty_event, dispatch_lifecycle_event,
    dispatch_tool_call_event, emit_before_agent_start, emit_resources_discover, event_log_path,
    find_veto,
};
pub use rpi_ext_host::{
    ExtensionHost, ExtensionHostBuilder, LogEntry, LogKind, PluginLog, load_dir, load_one,
    load_session, load_session_mixed,
};
pub use rpi_ext_isolate::{Isolation, serve_if_worker};
pub use rpi_ext_loader::{
    Backend, Discovery, DiscoveryError, Loader, Origin, PluginConfig, SavedSettings,
    SettingsEditor, SettingsError, SettingsTable, Sources,
};
pub use rpi_ext_providers::{
    ExtensionProviderHooks, OAuthActionResponse, OAuthCredential, OAuthExtensionError,
    OAuthProviderInfo, OAuthResponseKind, PluggableProvider, list_oauth_providers, request_oauth,
};
#[expect(deprecated)]
pub use rpi_ext_registry::PluginSettings;
pub use rpi_ext_registry::seam::{self, Fault};
pub use rpi_ext_registry::{
    CallError, CallSite, CallUnderWay, Callback, Clash, ExtensionRegistry, ExtensionSession,
    ExtensionTool, Limits, LoadCause, LoadOptions, LoadReport, LoadedPlugin, NullDiagnostics,
    Plugin, PluginDiagnostics, PluginKeepalive, PluginLoadError, PluginSet, PluginSummary,
    PluginToolHandle, ProviderManifest, RegisteredCommand, RegisteredFlag, RegisteredHandler,
    RegisteredOAuthProvider, RegisteredProvider, RegisteredRenderer, RegisteredRendererKind,
    RegisteredShortcut, Registration, RegistrationKind, RegistrySnapshot, Rejection, Reporter,
    Requirements, ToolPromptMetadata, WorkerSettings, host_free_string, merge_registries,
    printable,
};
pub use rpi_ext_tools::{PluginToolAdapter, ToolCallContext};
