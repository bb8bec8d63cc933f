//! One worker, as its checker sees it.
//!
//! The verdict comes over a socket of its own. What the plugin prints goes to a pipe, and is
//! only ever quoted.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use parking_lot::Mutex;
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::job::{ARGUMENT, Job, Message};
use crate::report::Outcome;
use crate::{Exercise, Status, Verdict};

const OUTPUT_BYTES: usize = 2048;
const MAX_LINE_BYTES: u64 = 16 << 20;
/// How often to look whether the worker lives. Its socket may not tell: a fork holds it too.
const PATROL: Duration = Duration::from_millis(20);
/// For the last of its messages and output, which a process that left the session could hold open
/// for ever.
const DRAIN_LIMIT: Duration = Duration::from_millis(500);

const REMEDY_FOR_HANG: &str =
    "return without waiting, and leave slow work to a thread; if it is only slow, raise --timeout";

/// Also tells whether the worker lived to answer.
pub(crate) fn run(library: &Path, job: &Job) -> io::Result<(Verdict, bool)> {
    let (socket, theirs) = UnixStream::pair()?;
    let (printed, printing) = io::pipe()?;
    let output = Output::follow(printed)?;
    let messages = converse(socket, job)?;
    let mut child = Command::new(env::current_exe()?)
        // The name is for people who read `ps`.
        .args([ARGUMENT, job.check.name()])
        .arg(library)
        .stdin(OwnedFd::from(theirs))
        .stdout(printing.try_clone()?)
        .stderr(printing)
        .spawn()?;

    let mut stage = "before the plugin was opened".to_owned();
    let limit = job.total_limit();
    let answer = await_outcome(&child, &messages, limit, &mut stage);
    let timed_out = !has_exited(&child);
    let _ = child.kill();
    rpi_ext_isolate::kill_session(Pid::from_child(&child));
    let status = child.wait()?;
    let answer = answer.or_else(|| hear_out(&messages, &mut stage));

    let survived = answer.is_some();
    let outcome = answer.unwrap_or_else(|| match timed_out {
        true => Outcome::failed(
            format!("it was still {stage} after {limit:?}"),
            REMEDY_FOR_HANG,
        ),
        false => {
            let (mut outcome, problem) = (Outcome::default(), format!("{} {stage}", death(status)));
            outcome.add(Status::Crashed, problem, job.check.remedy_for_crash());
            outcome
        }
    });
    let subject = job.subject.as_ref().map(Exercise::to_string);
    Ok((
        outcome.verdict(job.check, subject, output.finish()),
        survived,
    ))
}

/// Sends `job`, and gives what comes back.
fn converse(mut socket: UnixStream, job: &Job) -> io::Result<Receiver<Message>> {
    let job = serde_json::to_string(job)?;
    let (sender, messages) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let _ = writeln!(socket, "{job}");
        let (mut socket, mut line) = (BufReader::new(socket), Vec::new());
        while let Ok(1..) = (&mut socket)
            .take(MAX_LINE_BYTES)
            .read_until(b'\n', &mut line)
        {
            // A plugin may write to a descriptor that is not its own.
            if let Ok(message) = serde_json::from_slice(&line) {
                let _ = sender.send(message);
            }
            line.clear();
        }
    })?;
    Ok(messages)
}

fn await_outcome(
    child: &Child,
    messages: &Receiver<Message>,
    limit: Duration,
    stage: &mut String,
) -> Option<Outcome> {
    let deadline = Instant::now() + limit;
    while Instant::now() < deadline {
        match messages.recv_timeout(PATROL) {
            Ok(Message::Stage(next)) => *stage = next,
            Ok(Message::Done(outcome)) => return Some(outcome),
            Err(_) if has_exited(child) => break,
            Err(RecvTimeoutError::Disconnected) => thread::sleep(PATROL),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    None
}

/// Takes what a dead worker had sent: its death can be seen before its last messages.
fn hear_out(messages: &Receiver<Message>, stage: &mut String) -> Option<Outcome> {
    let deadline = Instant::now() + DRAIN_LIMIT;
    loop {
        let left = deadline.checked_duration_since(Instant::now())?;
        match messages.recv_timeout(left).ok()? {
            Message::Stage(next) => *stage = next,
            Message::Done(outcome) => return Some(outcome),
        }
    }
}

/// Leaves it unreaped, so that its number still names its session.
fn has_exited(child: &Child) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    !matches!(waitid(WaitId::Pid(Pid::from_child(child)), peek), Ok(None))
}

fn death(status: ExitStatus) -> String {
    match status.signal() {
        Some(_) => format!("the process died ({status})"),
        None => format!(
            "the process exited with code {}",
            status.code().unwrap_or_default()
        ),
    }
}

/// The end of what a worker prints.
struct Output {
    tail: Arc<Mutex<VecDeque<u8>>>,
    ended: Receiver<()>,
}

impl Output {
    fn follow(mut printed: PipeReader) -> io::Result<Self> {
        let (tail, (end, ended)) = (Arc::new(Mutex::new(VecDeque::new())), mpsc::channel());
        let kept = Arc::clone(&tail);
        thread::Builder::new().spawn(move || {
            let mut bytes = [0; 8192];
            while let Ok(count @ 1..) = printed.read(&mut bytes) {
                let mut kept = kept.lock();
                kept.extend(&bytes[..count]);
                let excess = kept.len().saturating_sub(OUTPUT_BYTES);
                kept.drain(..excess);
            }
            drop(end);
        })?;
        Ok(Self { tail, ended })
    }

    fn finish(self) -> String {
        let _ = self.ended.recv_timeout(DRAIN_LIMIT);
        let mut tail = self.tail.lock();
        String::from_utf8_lossy(tail.make_contiguous())
            .trim()
            .to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dead_worker_was_at_the_last_stage_that_it_sent() {
        let (sender, messages) = mpsc::channel();
        for stage in ["in its registration", "in its begin-shutdown hook"] {
            sender.send(Message::Stage(stage.into())).unwrap();
        }
        drop(sender);
        let mut stage = "before the plugin was opened".to_owned();
        assert!(hear_out(&messages, &mut stage).is_none());
        assert_eq!(stage, "in its begin-shutdown hook");
    }
}
