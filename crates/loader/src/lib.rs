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

mod abi;
mod discovery;
mod exit;
mod in_process;
mod library;
mod loader;
mod rpi_files;
mod selection;
mod settings;
mod side_by_side;
mod sources;
mod store;
mod text_file;
mod thread_keys;
mod trust;
mod variables;

pub use abi::Relay;
pub use abi::{MappedLibrary, RegistrationAttempt};
pub use discovery::{Discovery, DiscoveryError};
pub use exit::shut_down_at_exit;
pub use in_process::InProcess;
pub use library::{CachedLibrary, copy_folder, snapshot_library, sweep_copies};
pub use loader::{Backend, Loader};
pub use settings::{PluginConfig, SavedSettings, SettingsEditor, SettingsError, SettingsTable};
pub use sources::{Origin, Sources};
