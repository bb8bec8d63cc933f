//! A child process, which gets its channel as its standard input.

use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};
use std::{io, thread};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::Channel;
use super::tree::{has_running_descendant, kill_tree};

/// A killed process can linger, as when it waits for a lost network drive or has a traced thread.
/// After this long, a thread of its own waits for it.
const REAP_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug)]
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn spawn(mut command: Command, channel: Channel) -> io::Result<Self> {
        command.stdin(OwnedFd::from(channel.0)).spawn().map(Self)
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id()
    }

    /// Leaves the child unreaped, so that its id still names its tree.
    pub(crate) fn has_exited(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        !matches!(
            waitid(WaitId::Pid(Pid::from_child(&self.0)), peek),
            Ok(None)
        )
    }

    /// A zombie does not count, since an `init` that reaps nothing would leave it there for good.
    pub(crate) fn has_descendants(&self) -> bool {
        has_running_descendant(self.id())
    }

    /// Kills its descendants, and the child too if it `is_running`. Then it reaps the child.
    pub(crate) fn end(mut self, is_running: bool) -> io::Result<ExitStatus> {
        if is_running {
            let _ = self.0.kill();
        }
        kill_tree(self.id());
        let (deadline, mut pause) = (Instant::now() + REAP_LIMIT, Duration::from_micros(20));
        while Instant::now() < deadline {
            if let Some(status) = self.0.try_wait()? {
                return Ok(status);
            }
            thread::sleep(pause);
            pause += pause / 4;
        }
        let _ = thread::Builder::new().spawn(move || self.0.wait());
        Ok(ExitStatus::from_raw(libc::SIGKILL))
    }
}

/// Whether `status` is what [`Process::end`] causes.
pub(crate) fn is_kill(status: ExitStatus) -> bool {
    status.signal() == Some(libc::SIGKILL)
}

/// The signal that ended the process, if one did.
pub(crate) fn crash_cause(status: ExitStatus) -> Option<String> {
    status.code().is_none().then(|| status.to_string())
}
