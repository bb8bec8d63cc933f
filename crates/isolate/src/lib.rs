//! Runs an rpi plugin in a child process, so that its crash is not the host's.
//!
//! The worker loads the plugin with the ordinary loader, and the host registers stand-ins for all
//! that it offers. This contains faults. The worker has the user's rights, unless its plan has a
//! sandbox. Any program that links this crate is its own worker.
//!
//! ```
//! use std::sync::Arc;
//! use rpi_ext_isolate::Isolation;
//! use rpi_ext_loader::{Loader, Sources};
//!
//! let loader = Loader::default().backend(Arc::new(Isolation::all()));
//! let session = loader.session(&Sources::new().optional_dir("plugins"));
//! ```
//!
//! This crate is internal to `rpi-extensions`, and any release may change it.
#![forbid(unsafe_code)]

mod entry;
mod host;
mod isolation;
mod options;
mod policy;
mod wire;
mod worker;

pub use entry::{IDENTIFY_VARIABLE, IDENTITY, mark_as_rpi, on_path, serve_if_worker};
pub use isolation::Isolation;
use options::WorkerOptions;
