//! What the host lets one plugin's workers do. A worker runs the plugin's code, so these checks are
//! made in the host, on whatever the worker sends.

mod registrations;

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::{env, io};

use parking_lot::Mutex;
use rpi_ext_actions::{Action, ActionReply, invoke_as};
use rpi_ext_config::{Grant, Sandbox};
use rpi_ext_loader::copy_folder;
use rpi_ext_process::{Confined, Confinement, sandbox_support};
use rpi_ext_registry::{LoadCause, Plugin, Reporter};
use serde_json::Value;

/// The rules of one plugin instance. They are fixed when it loads, and bind each of its workers.
#[derive(Debug)]
pub(crate) struct Policy {
    /// The plugin's handle in the host, or 0.
    handle: usize,
    reporter: Reporter,
    sandbox: Option<(Sandbox, Confinement)>,
    /// What the user has been told was refused.
    reported: Mutex<HashSet<String>>,
}

impl Policy {
    /// Resolves the plugin's grants against its project, and warns of those that are dropped.
    pub(crate) fn new(plugin: &Plugin) -> Result<Self, LoadCause> {
        let confined = |sandbox: &Sandbox| {
            sandbox_support().map_err(|error| LoadCause::NoSandbox(error.to_string()))?;
            let project = plugin.context().cwd();
            let mut confinement =
                Confinement::for_plugin(sandbox, project.as_deref(), copy_folder().as_slice());
            // The system's temporary folder may be `noexec`, and this variable is the remedy.
            if let Some(folder) = env::var_os("RPI_EXT_COPY_DIR").filter(|it| !it.is_empty()) {
                confinement = confinement.temp_in(folder);
            }
            for warning in confinement.warnings() {
                plugin.reporter().warn(warning);
            }
            Ok((sandbox.clone(), confinement))
        };
        Ok(Self {
            handle: plugin.actions().map_or(0, |actions| actions.handle()),
            reporter: plugin.reporter().clone(),
            sandbox: plugin.sandbox().map(confined).transpose()?,
            reported: Mutex::default(),
        })
    }

    /// Confines the worker that `command` starts, if the plugin is sandboxed. It may read `files`.
    pub(crate) fn confine(
        &self,
        command: &mut Command,
        files: &[&Path],
    ) -> io::Result<Option<Confined>> {
        let Some((_, confinement)) = &self.sandbox else {
            return Ok(None);
        };
        let confinement = files.iter().fold(confinement.clone(), Confinement::read);
        let confined = confinement.apply(command)?;
        command.env("RPI_EXT_COPY_DIR", confined.temp_dir());
        Ok(Some(confined))
    }

    /// Whether the plugin may see the environment variable `name`.
    pub(crate) fn allows_variable(&self, name: &OsStr) -> bool {
        (self.sandbox.as_ref()).is_none_or(|(sandbox, _)| sandbox.allows_variable(name))
    }

    /// A descriptor of `library` that only reads, if the plugin is sandboxed. Other instances run
    /// the same file.
    pub(crate) fn reopen(&self, library: &File) -> io::Result<Option<File>> {
        let reopen = |_| rpi_ext_process::reopen_read_only(library);
        self.sandbox.as_ref().map(reopen).transpose()
    }

    /// Serves an action. The handles of other plugins count as expired.
    pub(crate) fn invoke(&self, handle: usize, id: u32, args: &[u8]) -> ActionReply {
        let permit = |action: Action, args: &Value| {
            if action.steers(args) {
                self.require(&Grant::Steer, &format!("the action {action:?}"))
            } else if action == Action::SetStatus && is_hosts_status(args) {
                self.require(&Grant::Steer, "setting a status of the host")
            } else {
                Ok(())
            }
        };
        invoke_as(self.handle, handle, id, args, &permit)
    }

    /// Whether the host takes a patch of a model request from the plugin.
    pub(crate) fn permits_patch(&self) -> bool {
        self.require(&Grant::Steer, "a patch of a request").is_ok()
    }

    /// Refuses `what` unless the plugin has `grant`. A plugin may ignore the refusal, so the user is
    /// told as well, but only once.
    fn require(&self, grant: &Grant, what: &str) -> Result<(), String> {
        let Some(refusal) = self.refusal(grant, what) else {
            return Ok(());
        };
        if self.reported.lock().insert(what.to_owned()) {
            self.reporter.warn(&refusal);
        }
        Err(format!("the plugin {refusal}"))
    }

    /// If the plugin lacks `grant`, a sentence to follow its name that says how to allow `what`.
    fn refusal(&self, grant: &Grant, what: &str) -> Option<String> {
        let (sandbox, _) = self.sandbox.as_ref()?;
        (!sandbox.allows(grant)).then(|| {
            let (name, argument) = (self.reporter.plugin(), grant.to_string());
            let words = shlex::try_join([name, &argument]).unwrap_or_default();
            format!(
                "is sandboxed, and {what} needs the grant `{grant}`; if you trust it with that, \
                 run `rpi-ext allow {words}`"
            )
        })
    }
}

/// The host shows failed loads and crashes, those of other plugins too, under these keys.
fn is_hosts_status(args: &Value) -> bool {
    let key = args["key"].as_str().unwrap_or_default().trim();
    key.split(':').next() == Some("extensions")
}
