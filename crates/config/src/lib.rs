//! Decides which rpi plugins load, and how each of them runs. It runs none of them.
#![forbid(unsafe_code)]

mod agent_dir;
pub mod plugin_name;
mod sandbox;
pub mod store_layout;

pub use agent_dir::AgentDir;
pub use sandbox::{Grant, GrantError, MemoryLimit, MemoryLimitError, Sandbox};
