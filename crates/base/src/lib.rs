//! Plumbing that the other crates share. Nothing here loads or calls a plugin.
//!
//! This crate is internal to `rpi-extensions`, and any release may change it.
#![forbid(unsafe_code)]

mod background;
pub mod buffer;
pub mod credentials;
pub mod elf;
pub mod file;
pub mod file_lock;
mod handles;
pub mod json;
pub mod pacing;
mod shortage;
mod stopwatch;
mod text;
pub mod wait;

pub use background::{in_background, is_short_of_threads, retry_background_jobs};
pub use handles::HandleTable;
pub use shortage::Shortage;
pub use stopwatch::Stopwatch;
pub use text::{look_alike, printable};
