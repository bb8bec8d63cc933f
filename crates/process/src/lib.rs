//! Starts, confines, watches and kills a child process.
//!
//! The parent holds a [`Child`], which talks over a [`Channel`] and prints to an [`Output`]. A
//! [`Listener`] gets what a child sends unasked. The child sets itself up with the functions in
//! [`current`].
//!
//! What differs between systems is in the folders `unix` and `windows`, which offer the same names.
//!
//! This crate is internal to `rpi-extensions`, and any release may change it.

mod before_main;
mod child;
pub mod current;
mod listener;
mod output;
mod sandbox;
#[cfg(unix)]
pub mod signals;
#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;
pub mod terminal;

use std::fs::File;

pub use before_main::is_in_main_program;
pub use child::{Child, Exit};
pub use listener::{Flow, LISTENER_TICK, Listener, Resume, listen};
pub use output::Output;
pub use sandbox::{
    Confined, Confinement, SandboxError, sandbox_support, try_sandbox, why_never_granted,
};
pub use system::{AttachmentReader, Channel, Program, reopen_read_only};

/// Something open that can be sent to a child.
#[derive(Debug, Clone, Copy)]
pub enum Attachment<'a> {
    /// A file. The child can do with it what the sender can.
    File(&'a File),
    /// One end of another channel.
    Channel(&'a Channel),
}
