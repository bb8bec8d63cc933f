//! A child process, as its parent sees it.

use std::process::{self, Command, ExitStatus};
use std::{fmt, io};

use parking_lot::Mutex;

use crate::{Channel, Output, system};

/// A running program and its descendants. Dropping it kills them all.
///
/// The descendants are found only if the program calls [`lead_tree`](crate::current::lead_tree).
#[derive(Debug)]
pub struct Child {
    /// `None` once it is reaped.
    process: Mutex<Option<process::Child>>,
    output: Output,
}

impl Child {
    /// Starts `command`, which prints to `output`. It gets `channel` as its standard input, from
    /// where it takes it with [`take_channel`](crate::current::take_channel).
    ///
    /// # Errors
    /// If the system cannot start it.
    pub fn spawn(mut command: Command, channel: Channel, mut output: Output) -> io::Result<Self> {
        let printing = output.take_writer()?;
        command
            .stdin(system::as_stdin(channel))
            .stdout(printing.try_clone()?)
            .stderr(printing);
        Ok(Self {
            process: Mutex::new(Some(command.spawn()?)),
            output,
        })
    }

    /// Whether it has ended. Its channel may still be open then, because a fork holds it too.
    pub fn has_exited(&self) -> bool {
        self.process.lock().as_ref().is_none_or(system::has_exited)
    }

    /// Kills it and its descendants, and waits for it. If it was already dying, that cause is kept.
    ///
    /// Only the first call learns how it ended.
    pub fn kill(&self) -> Exit {
        let process = self.process.lock().take();
        let status = process.and_then(|mut process| {
            let _ = process.kill();
            system::kill_tree(process.id());
            process.wait().ok()
        });
        status.map_or(Exit::Unknown, |status| {
            status.code().map_or(Exit::Crashed(status), Exit::Code)
        })
    }

    /// The last lines that it printed, without backtraces. Call this after it has ended, since it
    /// waits briefly for the end of the output.
    pub fn output_tail(&self) -> Vec<String> {
        self.output.tail()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

/// How a [`Child`] ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// It exited with this code.
    Code(i32),
    /// The system or another process ended it.
    Crashed(ExitStatus),
    /// Its status had been collected already.
    Unknown,
}

/// Completes a sentence that starts with "it".
impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Code(code) => write!(f, "exited with code {code}"),
            Self::Crashed(status) => write!(f, "crashed ({status})"),
            Self::Unknown => f.write_str("ended"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn shell(script: &str) -> (Child, Channel) {
        let (ours, theirs) = Channel::pair().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        let output = Output::new(|_| {}).unwrap();
        (Child::spawn(command, theirs, output).unwrap(), ours)
    }

    #[test]
    fn a_child_that_exits_leaves_its_code_and_its_last_lines() {
        let (child, _channel) = shell("seq 1000; echo '  7: frame'; echo last >&2; exit 3");
        while !child.has_exited() {
            std::thread::yield_now();
        }
        assert_eq!(child.kill(), Exit::Code(3));
        assert_eq!(child.kill(), Exit::Unknown);
        let tail = child.output_tail();
        assert!(tail.len() < 100 && tail.ends_with(&["1000".into(), "last".into()]));
    }

    #[test]
    fn dropping_a_child_kills_it() {
        let (child, mut channel) = shell("exec sleep 600");
        assert!(!child.has_exited());
        drop(child);
        assert_eq!(channel.read(&mut [0]).unwrap(), 0);
    }
}
