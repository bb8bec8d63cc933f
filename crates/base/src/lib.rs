//! Plumbing that the other crates share. Nothing here loads or calls a plugin.
#![forbid(unsafe_code)]

mod agent_dir;
mod background;
pub mod backoff;
pub mod file_lock;
mod handles;
pub mod plugin_name;
mod sandbox;
mod stopwatch;
pub mod store_layout;
mod text;
pub mod wait;

pub use agent_dir::AgentDir;
pub use background::{in_background, is_short_of_threads, retry_background_jobs};
pub use handles::HandleTable;
pub use sandbox::{Grant, GrantError, MemoryLimit, MemoryLimitError, Sandbox};
pub use stopwatch::Stopwatch;
pub use text::printable;
