//! Runs the tools of rpi plugins as [`rpi_agent::AgentTool`]s.
//!
//! Plugin code runs only on the blocking threads of the ambient Tokio runtime, which needs its
//! timers enabled. A call that has nothing to do holds no thread.
//!
//! ```
//! use std::sync::Arc;
//! use rpi_agent::AgentTool;
//! use rpi_ext_registry::PluginSet;
//! use rpi_ext_tools::{PluginToolAdapter, ToolCallContext};
//!
//! let session = PluginSet::none();
//! let context = ToolCallContext::new("/path/to/project");
//! let tools: Vec<Arc<dyn AgentTool>> = PluginToolAdapter::from_session(&session, &context);
//! assert!(tools.is_empty());
//! ```
#![forbid(unsafe_code)]

mod adapter;
mod context;
mod driver;
mod inbox;
mod job;
mod pace;
mod result;
mod round;
mod transform;
mod updates;

pub use adapter::PluginToolAdapter;
pub use context::ToolCallContext;
pub use transform::{CalledTool, transform_blocked, transform_result};
