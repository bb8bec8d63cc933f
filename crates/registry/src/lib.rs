//! What rpi plugins offer, as safe values.
//!
//! A backend fills an [`ExtensionRegistry`] with implementations of the [`seam`] traits. The
//! bridges read a [`RegistrySnapshot`] of it and never learn whether a plugin is in this process.
//! Each callback owns its [`Plugin`]: holding a tool, a command or a snapshot is enough to call it.
//!
//! ```
//! use rpi_ext_registry::ExtensionSession;
//!
//! fn run_command(session: &ExtensionSession, name: &str) -> Option<String> {
//!     let command = session.snapshot()?.command(name)?;
//!     Some(match command.call("") {
//!         Ok(output) => output.to_string(),
//!         Err(error) => error.to_string(),
//!     })
//! }
//! assert_eq!(run_command(&ExtensionSession::none(), "todos"), None);
//! ```
#![deny(unsafe_code)]

mod call;
mod declaration;
mod diagnostics;
mod interactive;
mod keyed;
mod load_error;
mod plugin;
mod records;
mod registry;
mod report;
pub mod seam;
mod session;
#[allow(unsafe_code)]
mod shim;
mod snapshot;
mod tool;
pub mod watch;

pub use call::{CallError, CallSite, CallUnderWay, Callback, Overdue};
pub use declaration::ProviderManifest;
pub use diagnostics::{Alert, NullDiagnostics, PluginDiagnostics, Reporter, printable};
pub use load_error::{LoadCause, PluginLoadError};
pub use plugin::{Plugin, PluginSettings, shut_down_all};
pub use records::{
    ProviderBackend, ProviderCallback, RegisteredCommand, RegisteredFlag, RegisteredHandler,
    RegisteredOAuthProvider, RegisteredProvider, RegisteredRenderer, RegisteredRendererKind,
    RegisteredShortcut, StreamingCallback,
};
pub use registry::{ExtensionRegistry, MAX_REGISTRATIONS, Rejection};
pub use report::{Clash, LoadReport, PluginSummary, Registration, RegistrationKind};
pub use session::{ExtensionSession, LoadedPlugin, PluginKeepalive, merge_registries};
pub use shim::host_free_string;
pub use snapshot::RegistrySnapshot;
pub use tool::{ExtensionTool, PluginToolHandle, ToolCall, ToolPromptMetadata};
