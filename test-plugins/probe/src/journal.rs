//! Talks to the test: one connection for each line, which the test closes to let the probe go on.

use std::io::{Read, Write};
use std::net::Shutdown;
#[cfg(windows)]
use std::net::TcpStream as Stream;
#[cfg(unix)]
use std::os::unix::net::UnixStream as Stream;

pub(crate) fn note(text: &str) {
    say("note", text);
}

pub(crate) fn wait(gate: &str) {
    say("wait", gate);
}

pub(crate) fn violation(what: &str) {
    note(&format!("violation: {what}"));
}

/// Once the test is over, nothing is heard and every gate is open.
fn say(verb: &str, text: &str) {
    if let Some(Ok(mut test)) = crate::SETUP["journal"].as_str().map(Stream::connect) {
        let _ = test.write_all(format!("{verb} {text}").as_bytes());
        let _ = test.shutdown(Shutdown::Write);
        let _ = test.read_to_end(&mut Vec::new());
    }
}
