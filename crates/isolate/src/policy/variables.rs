//! The variables that are named after a sandboxed plugin. One of them often switches it on.

use std::env;
use std::ffi::OsStr;
use std::process::Command;

use rpi_ext_config::{Grant, Notice, Plan, advise_grants, is_own_variable, named_after};

use super::Policy;

impl Policy {
    /// Whether the plugin may see the environment variable `name`.
    pub(crate) fn allows_variable(&self, name: &OsStr) -> bool {
        (self.sandbox.as_ref()).is_none_or(|(sandbox, _)| sandbox.allows_variable(name))
            || is_own_variable(self.reporter.plugin(), &name.to_string_lossy())
    }

    /// Sets the plugin's own variables on `command`, so that the confinement keeps them.
    pub(super) fn pass_own_variables(&self, command: &mut Command) {
        for (name, value) in env::vars_os() {
            if is_own_variable(self.reporter.plugin(), &name.to_string_lossy())
                && !command.get_envs().any(|(chosen, _)| chosen == name)
            {
                command.env(name, value);
            }
        }
    }

    /// A plugin chooses its name, so a variable such as `GITHUB_TOKEN` is not its own. But a plugin
    /// that misses one may do nothing, so the user is told.
    pub(super) fn warning_of_hidden_variables(&self, plan: &Plan) -> Option<Notice> {
        let plugin = self.reporter.plugin();
        let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        let mut hidden = Vec::from_iter(names.filter(|name| {
            named_after(plugin, name).is_some()
                && !name.starts_with("RPI_")
                && !self.allows_variable(name.as_ref())
                && !plan.variables.exposed().contains_key(name)
        }));
        hidden.sort();
        let grants = hidden.iter().flat_map(|name| format!("env:{name}").parse());
        let grants: Vec<Grant> = grants.collect();
        (!grants.is_empty()).then(|| {
            let what = format!("is sandboxed, and does not see {}", hidden.join(", "));
            advise_grants(self.reporter.about(&what), plugin, grants)
        })
    }
}
