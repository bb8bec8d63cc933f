//! Starts, confines, watches and kills a child process.
//!
//! The parent holds a [`Child`], which talks over a [`Channel`] and prints to an [`Output`]. One
//! thread reads from all children, and calls a [`Listener`] for each. The child sets itself up with
//! the functions in [`current`].
//!
//! What differs between systems is in the module `system`, which so far only Unix has.

#[cfg(unix)]
mod child;
#[cfg(unix)]
pub mod current;
#[cfg(unix)]
mod listener;
#[cfg(unix)]
mod output;
mod sandbox;
#[cfg(unix)]
mod shortage;
#[cfg(unix)]
pub mod signals;
#[cfg(unix)]
#[path = "unix/mod.rs"]
mod system;

pub use sandbox::{Confined, Confinement, SandboxError, sandbox_support};
#[cfg(unix)]
pub use {
    child::{Child, Exit},
    listener::{Flow, LISTENER_TICK, Listener, Resume, listen},
    output::Output,
    shortage::Shortage,
    system::{Attachment, AttachmentReader, Channel, Program},
};
