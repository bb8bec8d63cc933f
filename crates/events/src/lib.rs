//! Delivers agent events to rpi plugins.
//!
//! Handlers run one at a time, in priority order, and never on the caller's thread. That is what
//! lets the caller go on when one is stuck: a handler past its limit is reported, and skipped
//! until it returns. Time that a handler spends in runtime actions does not count.
//!
//! ```
//! use std::sync::Arc;
//! use rpi_agent::{AgentEmitter, CollectorEmitter};
//! use rpi_ext_events::{ExtensionEmitter, TeeEmitter};
//! use rpi_ext_registry::PluginSet;
//!
//! let session = PluginSet::none();
//! let mut emitters: Vec<Arc<dyn AgentEmitter>> = vec![Arc::new(CollectorEmitter::default())];
//! if let Some(snapshot) = session.snapshot_arc() {
//!     emitters.push(Arc::new(ExtensionEmitter::new(snapshot, session.keepalive())));
//! }
//! let for_the_agent_loop = TeeEmitter::new(emitters);
//! ```
#![forbid(unsafe_code)]

mod approval;
mod chain;
mod emitter;
mod lifecycle;
mod log;
mod observe;
mod tee;
mod translate;

pub use approval::dispatch_tool_call_event;
pub use chain::{DiscoveredResources, emit_before_agent_start, emit_resources_discover};
pub use emitter::ExtensionEmitter;
pub use lifecycle::{Veto, dispatch_lifecycle_event, find_veto};
pub use log::event_log_path;
pub use observe::{
    dispatch_data_event, dispatch_data_event_claiming, dispatch_empty_event, dispatch_for_patches,
};
pub use tee::TeeEmitter;
