//! Starts, confines, watches and kills a child process.
//!
//! The parent holds a [`Child`], which talks over a [`Channel`] and prints to an [`Output`]. The
//! child sets itself up with the functions in [`current`]. What differs between systems is in one
//! module for each; so far only Unix has one.

#[cfg(unix)]
mod child;
#[cfg(unix)]
pub mod current;
mod output;
mod sandbox;
#[cfg(unix)]
pub mod signals;
#[cfg(unix)]
#[path = "unix/mod.rs"]
mod system;

#[cfg(unix)]
pub use child::{Child, Exit};
pub use output::Output;
pub use sandbox::{Confined, Confinement, SandboxError, sandbox_support};
#[cfg(unix)]
pub use system::Channel;
