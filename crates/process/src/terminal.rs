//! Prints to standard error, unless that would spoil a full-screen interface.

use std::io::{self, IsTerminal, Write};

use rpi_ext_base::printable;

use crate::system;

/// Prints `line` as text, unless standard error is a terminal that this process has put in raw mode.
pub fn print_unless_full_screen(line: &str) {
    let stderr = io::stderr();
    if !(stderr.is_terminal() && system::has_raw_terminal()) {
        let _ = (&stderr).write_all(format!("{}\n", printable(line)).as_bytes());
    }
}
