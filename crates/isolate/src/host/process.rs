//! Starts a worker's process, and describes how it ended.

use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use rpi_ext_actions::SessionContext;
use rpi_ext_loader::CachedLibrary;
use rpi_ext_process::{Channel, Child, Output, Program};
use rpi_plugin_sdk::SESSION_ID_ENV;

use super::program;
use crate::WorkerOptions;
use crate::policy::Policy;
use crate::wire::{VERSION, WORKER_ARGUMENT};

const QUOTED_LINES: usize = 10;

/// What every worker of one plugin is started from.
#[derive(Debug)]
pub(super) struct Launch {
    pub(super) options: WorkerOptions,
    pub(super) program: Arc<Program>,
    /// The absolute path of the plugin's file.
    pub(super) path: PathBuf,
    /// A copy of the build that was loaded, which later changes to the file do not affect.
    pub(super) library: CachedLibrary,
}

/// Starts a worker in the directory and with the session id of `context`. `channel` becomes its end
/// of the control channel.
pub(super) fn spawn(
    launch: &Launch,
    plugin: &str,
    context: &SessionContext,
    policy: &Policy,
    channel: Channel,
) -> io::Result<Child> {
    let program = launch.program.executable();
    let mut command = Command::new(program);
    // The plugin's name is there for people who read `ps`.
    command.args([WORKER_ARGUMENT, plugin, &VERSION]);
    let variables = launch.options.variables.iter().cloned();
    command.envs(variables.filter(|(name, _)| policy.allows_variable(name)));
    // An embedder may name a project that is not on this machine.
    if let Some(directory) = context.cwd().filter(|directory| directory.is_dir()) {
        command.current_dir(&directory).env("PWD", directory);
    }
    match context.session_id() {
        Some(id) => command.env(SESSION_ID_ENV, id),
        None => command.env_remove(SESSION_ID_ENV),
    };
    program::name_host(&mut command, &launch.program);
    // Otherwise the worker would run a copy in its `TMPDIR`, which another plugin may be able to write.
    let readable = Vec::from_iter(launch.library.path().into_iter().chain([program]));
    let confined = policy.confine(&mut command, &readable)?;
    let worker = Child::spawn(command, channel, output(launch, plugin)?)?;
    confined
        .into_iter()
        .for_each(|confined| worker.keep(confined));
    Ok(worker)
}

/// Logs what a worker prints under its plugin's name.
fn output(launch: &Launch, plugin: &str) -> io::Result<Output> {
    let (plugin, on_output) = (plugin.to_owned(), launch.options.on_output.clone());
    Output::new(move |line| {
        tracing::info!(plugin, "{line}");
        on_output.iter().for_each(|receive| receive(&plugin, line));
    })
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
