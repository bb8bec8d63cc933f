//! Finds, inspects, opens and registers rpi plugin libraries. No other crate calls a plugin's C
//! functions.
//!
//! Each load is an instance of its own, opened from a private copy, so a reload gets fresh code
//! and fresh statics. Code is never unmapped: a plugin's threads and signal handlers may outlive it.
//!
//! ```
//! use rpi_ext_loader::{Loader, Sources};
//!
//! let session = Loader::default().session(&Sources::new().file("no/such/libplugin.so"));
//! assert!(session.is_empty());
//! assert!(session.report().failed[0].to_string().contains("it cannot be read"));
//! ```
//!
//! Apart from `Loader` and `Sources`, this crate is internal to `rpi-extensions`,
//! and any release may change it.

mod abi;
mod exit;
mod in_process;
mod library;
mod loader;
mod requirements;
mod scan;
mod selection;
mod side_by_side;
mod store;
mod thread_keys;

pub use abi::{MappedLibrary, RegistrationAttempt, Relay};
pub use exit::shut_down_at_exit;
pub use in_process::load_relayed;
pub use library::{CachedLibrary, copy_folder, sweep_copies};
pub use loader::{Backend, Loader};
pub use rpi_ext_config::Sources;
