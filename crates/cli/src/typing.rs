//! Reads a line of any length from a terminal.
//!
//! The system's own line editing drops what goes beyond a few thousand bytes, so it is turned off
//! while a line is read. A line editor would lose the lines that are typed ahead.

use std::io::{self, Read, Write};

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};

use crate::terminal;

/// The system keeps this much of a line that is typed while nobody reads.
const SYSTEM_LIMIT: usize = if cfg!(target_os = "linux") {
    4095
} else {
    1023
};

/// The terminal passes on each key without showing it, until this is dropped.
pub(crate) struct KeyMode(Termios);

impl KeyMode {
    /// Gives `None` unless both standard input and standard error are a terminal.
    pub(crate) fn enter() -> Option<Self> {
        let saved = termios::tcgetattr(io::stdin()).ok();
        let saved = saved.filter(|_| termios::isatty(io::stderr()))?;
        let mut mode = saved.clone();
        mode.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
        mode.special_codes[SpecialCodeIndex::VMIN] = 1;
        mode.special_codes[SpecialCodeIndex::VTIME] = 0;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &mode).ok()?;
        Some(Self(saved))
    }
}

impl Drop for KeyMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Reads up to a line feed, the end of the input or `max_bytes`, and shows what is typed.
pub(crate) fn read_line(max_bytes: usize) -> io::Result<Vec<u8>> {
    let typed_ahead = rustix::io::ioctl_fionread(io::stdin()).unwrap_or(0);
    let mut line = Vec::new();
    for key in io::stdin().lock().bytes() {
        match key? {
            // Ctrl-D, which arrives as zero if it was typed ahead.
            0 | 4 if line.is_empty() => break,
            0 | 4 => {}
            // Backspace, Ctrl-U and Ctrl-W.
            8 | 127 => erase(&mut line, |typed| {
                typed.char_indices().last().map(|it| it.0)
            }),
            21 => erase(&mut line, |_| None),
            23 => erase(&mut line, |typed| Some(typed.trim_end().rfind(' ')? + 1)),
            key => {
                let is_shown = key >= b' ' || key == b'\n' || key == b'\t';
                let _ = io::stderr().write_all(&[if is_shown { key } else { b'?' }]);
                line.push(key);
            }
        }
        if line.ends_with(b"\n") || line.len() >= max_bytes {
            break;
        }
    }
    if typed_ahead >= SYSTEM_LIMIT as u64 && line.len() > SYSTEM_LIMIT {
        terminal::error("that line is too long to be typed ahead; paste it again at the prompt");
        return read_line(max_bytes);
    }
    Ok(line)
}

/// `keep` tells how many bytes of the line stay, if any do.
fn erase(line: &mut Vec<u8>, keep: impl FnOnce(&str) -> Option<usize>) {
    let mut typed = String::from_utf8_lossy(line).into_owned();
    let erased = typed.split_off(keep(&typed).unwrap_or(0));
    let columns = unicode_width::UnicodeWidthStr::width(erased.as_str());
    let _ = io::stderr().write_all("\x08 \x08".repeat(columns).as_bytes());
    *line = typed.into_bytes();
}
