//! A worker as the operating system sees it.

use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command};

use parking_lot::Mutex;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::output::Output;
use crate::options::OnOutput;
use crate::process_tree;
use crate::wire::WORKER_ARGUMENT;

pub(super) struct Process {
    /// `None` once it is reaped.
    child: Mutex<Option<Child>>,
    pub(super) output: Output,
}

impl Process {
    /// `descriptor socket` becomes its standard input.
    pub(super) fn spawn(
        program: &Path,
        plugin: &str,
        fd_socket: UnixStream,
        (printed, printing): (PipeReader, PipeWriter),
        on_output: Option<OnOutput>,
    ) -> io::Result<Self> {
        let output = Output::follow(printed, plugin.to_owned(), on_output)?;
        let child = Command::new(program)
            // The name is for people who read `ps`.
            .args([WORKER_ARGUMENT, plugin])
            .stdin(OwnedFd::from(fd_socket))
            .stdout(printing.try_clone()?)
            .stderr(printing)
            .spawn()?;
        Ok(Self {
            child: Mutex::new(Some(child)),
            output,
        })
    }

    /// Its sockets may not tell: a fork of it holds them too.
    pub(super) fn has_exited(&self) -> bool {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let is_running =
            |child: &Child| matches!(waitid(WaitId::Pid(Pid::from_child(child)), peek), Ok(None));
        !self.child.lock().as_ref().is_some_and(is_running)
    }

    /// Kills it and its descendants, and says how it ended. A death under way keeps its cause.
    pub(super) fn reap(&self) -> String {
        let child = self.child.lock().take();
        let status = child.and_then(|mut child| {
            let _ = child.kill();
            process_tree::kill(Pid::from_child(&child));
            child.wait().ok()
        });
        match status {
            Some(status) if status.signal().is_some() => format!("crashed ({status})"),
            Some(status) => format!("exited with code {}", status.code().unwrap_or_default()),
            None => "ended".into(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.reap();
    }
}
