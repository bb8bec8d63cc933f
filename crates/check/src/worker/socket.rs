//! What the worker tells its checker.

use std::io::Write;
use std::sync::OnceLock;

use rpi_ext_process::Channel;

use crate::job::Message;

/// The socket to the checker.
pub(super) static CHECKER: OnceLock<Channel> = OnceLock::new();

pub(super) fn send(message: &Message) {
    if let (Some(mut socket), Ok(json)) = (CHECKER.get(), serde_json::to_string(message)) {
        // A plugin may have written to this descriptor. The first line end cuts that off.
        let _ = socket.write_all(format!("\n{json}\n").as_bytes());
    }
}

/// Says where the plugin is about to be, in case it never comes back.
pub(super) fn stage(text: impl Into<String>) {
    send(&Message::Stage(text.into()));
}
