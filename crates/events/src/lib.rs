//! Delivers agent events to rpi plugins.
//!
//! Handlers are called in priority order, and never on the caller's thread, so the caller can go
//! on when one is stuck. A handler past its limit is reported, and skipped until it returns. Only
//! time in which it could run counts: runtime actions and a suspension of the process do not.
//!
//! Handlers run one at a time, with two exceptions. Later events are delivered while a handler
//! waits in a long runtime action, and while a handler that the host has stopped waiting for is
//! still running.
//!
//! ```
//! use std::sync::Arc;
//! use rpi_agent::{AgentEmitter, CollectorEmitter};
//! use rpi_ext_events::{ExtensionEmitter, TeeEmitter};
//! use rpi_ext_registry::PluginSet;
//!
//! let plugins = PluginSet::none();
//! let mut emitters: Vec<Arc<dyn AgentEmitter>> = vec![Arc::new(CollectorEmitter::default())];
//! if let Some(snapshot) = plugins.snapshot_arc() {
//!     emitters.push(Arc::new(ExtensionEmitter::new(snapshot, plugins.keepalive())));
//! }
//! let for_the_agent_loop = TeeEmitter::new(emitters);
//! ```
//!
//! This crate is internal to `rpi-extensions`, and any release may change it.
#![forbid(unsafe_code)]

mod approval;
mod blocking;
mod emitter;
mod hooks;
mod lifecycle;
mod log;
mod outcome;
mod tee;
mod translate;

pub use approval::dispatch_tool_call_event;
pub use blocking::{
    dispatch_data_event, dispatch_data_event_claiming, dispatch_empty_event, dispatch_for_patches,
};
pub use emitter::ExtensionEmitter;
pub use hooks::{
    DiscoveredResources, emit_before_agent_start, emit_resources_discover, run_before_agent_start,
};
pub use lifecycle::{Veto, dispatch_lifecycle_event, find_veto, notify_handlers};
pub use log::event_log_path;
pub use tee::TeeEmitter;
