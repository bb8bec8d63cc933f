//! All that is printed. Text from plugins stays text, and a closed pipe is no panic.

use std::io::{self, IsTerminal, Write};

use anstyle::{AnsiColor, Style};
use rpi_extensions::{PluginDiagnostics, printable};

const DIM: Style = Style::new().dimmed();

/// A result, with no line end added. A pipe gets it unchanged.
pub(crate) fn write_result(text: &str) {
    let mut stdout = io::stdout().lock();
    let text = if stdout.is_terminal() {
        printable(text)
    } else {
        text.into()
    };
    let _ = stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush());
}

pub(crate) fn result(text: &str) {
    write_result(&format!("{text}\n"));
}

pub(crate) fn progress(text: &str) {
    let _ = writeln!(anstream::stderr(), "{DIM}{}{DIM:#}", printable(text));
}

pub(crate) fn warning(text: &str) {
    labelled("warning", AnsiColor::Yellow, text);
}

pub(crate) fn error(text: &str) {
    labelled("error", AnsiColor::Red, text);
}

fn labelled(label: &str, colour: AnsiColor, text: &str) {
    let style = colour.on_default().bold();
    let _ = writeln!(
        anstream::stderr(),
        "{style}{label}:{style:#} {}",
        printable(text)
    );
}

/// Prints the host's warnings.
pub(crate) struct Warnings;

impl PluginDiagnostics for Warnings {
    fn warn(&self, message: &str) {
        warning(message);
    }

    fn unsupported(&self, message: &str) {
        warning(message);
    }
}
