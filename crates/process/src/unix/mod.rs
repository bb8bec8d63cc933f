//! Children on Unix.

mod tree;

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};

use rustix::process::{Pid, Resource, Rlimit, WaitId, WaitIdOptions, setrlimit, waitid};

pub(crate) use tree::{descendants, kill_tree, lead_tree};

/// One end of a two-way connection between a parent and its child. `Channel::pair` makes both.
pub type Channel = UnixStream;

pub(crate) fn as_stdin(channel: Channel) -> Stdio {
    OwnedFd::from(channel).into()
}

pub(crate) fn take_stdin() -> io::Result<Channel> {
    let channel = io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    Ok(channel.into())
}

/// Leaves the child unreaped, so that its id still names its tree.
pub(crate) fn has_exited(child: &Child) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(Pid::from_child(child)), peek), Ok(None))
}

pub(crate) fn disable_core_dumps() -> io::Result<()> {
    let none = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    Ok(setrlimit(Resource::Core, none)?)
}
