//! One worker, as its checker sees it.
//!
//! The verdict comes over a socket of its own. What the plugin prints goes to a pipe, and is
//! only ever quoted.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use rpi_ext_process::{Channel, Child, Exit, Output};

use crate::job::{ARGUMENT, Job, Message};
use crate::report::Outcome;
use crate::{Exercise, Status, Verdict};

const OUTPUT_BYTES: usize = 2048;
const MAX_LINE_BYTES: u64 = 16 << 20;
/// How often to look whether the worker lives. Its socket may not tell: a fork holds it too.
const PATROL: Duration = Duration::from_millis(20);
/// How long to wait for its last messages. A process that left its tree can hold the socket open.
const DRAIN_LIMIT: Duration = Duration::from_millis(500);

const REMEDY_FOR_HANG: &str =
    "return without waiting, and leave slow work to a thread; if it is only slow, raise --timeout";

/// Also tells whether the worker lived to answer.
pub(crate) fn run(library: &Path, job: &Job) -> io::Result<(Verdict, bool)> {
    let (socket, theirs) = Channel::pair()?;
    let messages = converse(socket, job)?;
    let mut command = Command::new(env::current_exe()?);
    // The name is for people who read `ps`.
    command.args([ARGUMENT, job.check.name()]).arg(library);
    let child = Child::spawn(command, theirs, Output::new(|_| {})?)?;

    let mut stage = "before the plugin was opened".to_owned();
    let limit = job.total_limit();
    let answer = await_outcome(&child, &messages, limit, &mut stage);
    let timed_out = !child.has_exited();
    let exit = child.kill();
    let answer = answer.or_else(|| drain_messages(&messages, &mut stage));

    let survived = answer.is_some();
    let outcome = answer.unwrap_or_else(|| match timed_out {
        true => Outcome::failed(
            format!("it was still {stage} after {limit:?}"),
            REMEDY_FOR_HANG,
        ),
        false => {
            let (mut outcome, problem) = (Outcome::default(), format!("{} {stage}", death(exit)));
            outcome.add(Status::Crashed, problem, job.check.remedy_for_crash());
            outcome
        }
    });
    let subject = job.subject.as_ref().map(Exercise::to_string);
    Ok((
        outcome.verdict(job.check, subject, output_tail(&child)),
        survived,
    ))
}

/// Sends `job`, and gives what comes back.
fn converse(mut socket: Channel, job: &Job) -> io::Result<Receiver<Message>> {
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
            Err(_) if child.has_exited() => break,
            Err(RecvTimeoutError::Disconnected) => thread::sleep(PATROL),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
    None
}

/// Takes what a dead worker had sent: its death can be seen before its last messages.
fn drain_messages(messages: &Receiver<Message>, stage: &mut String) -> Option<Outcome> {
    let deadline = Instant::now() + DRAIN_LIMIT;
    loop {
        let left = deadline.checked_duration_since(Instant::now())?;
        match messages.recv_timeout(left).ok()? {
            Message::Stage(next) => *stage = next,
            Message::Done(outcome) => return Some(outcome),
        }
    }
}

fn death(exit: Exit) -> String {
    match exit {
        Exit::Crashed(status) => format!("the process died ({status})"),
        other => format!("the process {other}"),
    }
}

fn output_tail(child: &Child) -> String {
    let text = child.output_tail().join("\n");
    let tail = &text.as_bytes()[text.len().saturating_sub(OUTPUT_BYTES)..];
    String::from_utf8_lossy(tail).trim().to_owned()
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
        assert!(drain_messages(&messages, &mut stage).is_none());
        assert_eq!(stage, "in its begin-shutdown hook");
    }
}
