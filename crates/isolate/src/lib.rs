//! Runs an rpi plugin in a child process, so that its crash is not the host's.
//!
//! The worker loads the plugin with the ordinary loader, and the host registers stand-ins for all
//! that it offers. This contains faults. The worker has the user's rights, unless its load options
//! name a sandbox.
//!
//! ```
//! use std::sync::Arc;
//! use rpi_ext_isolate::{Isolation, serve_if_worker};
//! use rpi_ext_loader::{Loader, Sources};
//!
//! // First in `main`, to be your own worker. Otherwise `rpi-ext` is looked for.
//! serve_if_worker();
//! let loader = Loader::default().backend(Arc::new(Isolation::all()));
//! let session = loader.session(&Sources::new().optional_dir("plugins"));
//! ```
#![forbid(unsafe_code)]

mod confinable;
mod host;
mod isolation;
mod options;
mod policy;
mod wire;
mod worker;

pub use isolation::Isolation;
use options::WorkerOptions;

/// Makes this program the worker for the plugins that it isolates. Call it first in `main`.
///
/// In a process that was started as a worker, it never returns.
pub fn serve_if_worker() {
    match std::env::args_os().nth(1) {
        Some(argument) if argument == wire::WORKER_ARGUMENT => worker::serve(),
        _ => {
            host::program::become_host_if_meant();
            host::program::offer_this_program();
        }
    }
}
