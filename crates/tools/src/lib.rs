//! Runs the tools of rpi plugins as [`rpi_agent::AgentTool`]s.
//!
//! Plugin code runs on the blocking threads of the current Tokio runtime, which needs its timers
//! enabled. It never runs on an async worker. A call that has nothing to do holds no thread.
//!
//! ```
//! use std::sync::Arc;
//! use rpi_agent::AgentTool;
//! use rpi_ext_registry::PluginSet;
//! use rpi_ext_tools::{PluginToolAdapter, ToolCallContext};
//!
//! let plugins = PluginSet::none();
//! let context = ToolCallContext::new("/path/to/project");
//! let tools: Vec<Arc<dyn AgentTool>> = PluginToolAdapter::from_session(&plugins, &context);
//! assert!(tools.is_empty());
//! ```
//!
//! Apart from `PluginToolAdapter` and `ToolCallContext`, this crate is internal to `rpi-extensions`,
//! and any release may change it.
#![forbid(unsafe_code)]

mod adapter;
mod context;
mod driver;
mod inbox;
mod job;
mod output;
mod pause;
mod threads;
mod transform;
mod updates;

pub use adapter::PluginToolAdapter;
pub use context::ToolCallContext;
pub use output::envelope::is_failure_envelope;
pub use output::normalise_image;
pub use transform::{CalledTool, transform_blocked, transform_result};
