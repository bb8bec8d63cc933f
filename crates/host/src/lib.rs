//! Joins rpi plugins to agents.
//!
//! An [`ExtensionHost`] loads, reloads and shuts down a set of plugins, and hands out their tools,
//! providers and hooks. The `load_*` functions are how `rpi` itself loads plugins.
#![forbid(unsafe_code)]

mod host;
mod load;
mod log;
mod logged;

pub use host::{ExtensionHost, ExtensionHostBuilder};
pub use load::{load_dir, load_one, load_session, load_session_mixed};
pub use log::{LogEntry, LogKind, PluginLog};
