//! What a [`Child`](crate::Child) does to its own process.

use std::ffi::OsStr;
use std::fs::File;
use std::process::{self, Command};
use std::{env, io};

use crate::{Channel, system};

/// Takes the channel to the parent, and leaves an empty standard input in its place.
///
/// # Errors
/// If standard input cannot be replaced.
pub fn take_channel() -> io::Result<Channel> {
    system::take_stdin()
}

/// This process and all that it starts, once it [leads](lead_tree) them.
#[derive(Debug, Clone, Copy)]
pub struct Tree(());

/// Makes this process the root of a tree that can be killed as a whole. The terminal's Ctrl-C no
/// longer reaches it.
///
/// # Errors
/// If a shell started it as a job, whose other processes are not ours to kill.
pub fn lead_tree() -> io::Result<Tree> {
    system::lead_tree().map(|()| Tree(()))
}

impl Tree {
    /// Kills the descendants, and then this process.
    pub fn kill(self) {
        system::kill_tree(process::id());
    }
}

/// The process that started this one.
#[derive(Debug)]
pub struct Parent(u32);

/// Prepares this process to outlive its parent for just long enough to clean up, even if it is
/// stopped or printing at the time. It also drops the signal settings that it inherited.
///
/// Call it on the main thread, before any other is started.
pub fn follow_parent() -> Parent {
    Parent(system::follow_parent())
}

impl Parent {
    /// Whether it is still running.
    pub fn is_alive(&self) -> bool {
        system::is_parent_alive(self.0)
    }
}

/// Opens a file that serves only to be closed when descriptors run out.
pub fn spare_file() -> Option<File> {
    system::null_device().ok()
}

/// Runs `command` in place of this process. It returns only if that cannot be started.
pub fn replace_with(command: &mut Command) -> io::Error {
    system::replace_process(command)
}

/// Ends this process without running any exit handler.
pub fn exit_at_once(code: i32) -> ! {
    system::exit_at_once(code)
}

/// The ids of the other processes in the tree that this one leads. Only Linux lists them.
pub fn descendants() -> impl Iterator<Item = u32> {
    system::descendants(process::id())
}

/// Keeps a crash of this process from leaving a core file.
///
/// # Errors
/// If the system refuses.
pub fn disable_core_dumps() -> io::Result<()> {
    system::disable_core_dumps()
}

/// Sets the variable `name`, or removes it if `value` is `None`.
///
/// This is only for a worker process. C code that reads the environment on another thread at that
/// moment may crash it.
pub fn set_variable(name: &str, value: Option<&OsStr>) {
    // SAFETY: Rust code reads the environment under the same lock, so this races only with a
    // plugin's thread. The ABI has plugins read the session id while `rpi` sets it, so in process
    // they run the same race. In a worker, the worst outcome is a crash that the host contains.
    unsafe {
        match value {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}
