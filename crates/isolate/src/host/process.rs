//! Starting a worker's process, and quoting what it printed.

use std::io;
use std::process::Command;

use rpi_ext_process::{Channel, Child, Output};

use super::Launch;
use crate::wire::WORKER_ARGUMENT;

const QUOTED_LINES: usize = 10;

/// Logs what a worker prints under its plugin's name.
pub(super) fn output(launch: &Launch, plugin: &str) -> io::Result<Output> {
    let (plugin, on_output) = (plugin.to_owned(), launch.options.on_output.clone());
    Output::new(move |line| {
        tracing::info!(plugin, "{line}");
        on_output.iter().for_each(|receive| receive(&plugin, line));
    })
}

pub(super) fn spawn(
    launch: &Launch,
    plugin: &str,
    channel: Channel,
    output: Output,
) -> io::Result<Child> {
    let mut command = Command::new(&launch.program);
    // The name is for people who read `ps`.
    command.args([WORKER_ARGUMENT, plugin]);
    Child::spawn(command, channel, output)
}

/// The last lines of a dead worker, in a form to append to a sentence.
pub(super) fn output_tail(worker: &Child) -> String {
    let lines = worker.output_tail();
    if lines.is_empty() {
        return String::new();
    }
    let quoted = &lines[lines.len().saturating_sub(QUOTED_LINES)..];
    format!("; its last output:\n  {}", quoted.join("\n  "))
}
