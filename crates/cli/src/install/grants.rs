//! Agreeing on a sandboxed plugin's grants before it is built.

use std::io::{self, IsTerminal};

use anyhow::{Result, bail};
use clap::Args;
use rpi_ext_config::{Grant, Notice, advise_grants, known_grants};
use rpi_ext_packages::{PluginCrate, Sandbox};

use crate::terminal;

/// The answer, given in advance, to a request for more grants.
#[derive(Args, Clone, Copy)]
pub(crate) struct Consent {
    /// Give a sandboxed plugin the grants that it asks for, without asking
    #[arg(short, long)]
    yes: bool,
    /// Install a sandboxed plugin with only the grants that it has now
    #[arg(long, conflicts_with = "yes")]
    keep_grants: bool,
}

impl Consent {
    /// Offers a user at a terminal to sandbox a new plugin whose grants are stated or known. Gives
    /// those grants if the user agrees.
    pub(super) fn offer_sandbox(
        self,
        plugin: &PluginCrate,
        ask: impl FnOnce(&str) -> bool,
    ) -> Result<Option<Vec<Grant>>> {
        if !self.is_left_to_the_user() || rpi_ext_process::sandbox_support().is_err() {
            return Ok(None);
        }
        let grants = match plugin.states_grants() {
            true => Some(plugin.requested_grants()?),
            false => known_grants(plugin.name()),
        };
        Ok(grants.filter(|grants| {
            let (name, needs) = (plugin.name(), listed(grants));
            ask(&format!(
                "{name} can run in a sandbox, with {needs}\nSandbox it?"
            ))
        }))
    }

    /// The grants for the first sandbox of a published plugin that states none, as far as the user
    /// agrees. A script that has not said yes is only told of them.
    pub(super) fn known_grants(
        self,
        plugin: &PluginCrate,
        ask: impl FnOnce(&str) -> bool,
    ) -> Vec<Grant> {
        let name = plugin.name();
        let known = known_grants(name).filter(|it| !it.is_empty() && !plugin.states_grants());
        let is_agreed = |grants: &Vec<Grant>| {
            if self.is_left_to_the_user() {
                let needs = listed(grants);
                return ask(&format!("{name} is known to need {needs}\nAllow them?"));
            } else if !self.yes {
                let notice = Notice::new(format!("{name} is known to need grants"));
                terminal::warning(&advise_grants(notice, name, grants.clone()).to_string());
            }
            self.yes
        };
        known.filter(is_agreed).unwrap_or_default()
    }

    fn is_left_to_the_user(self) -> bool {
        !self.yes && !self.keep_grants && io::stdin().is_terminal() && io::stderr().is_terminal()
    }
}

fn listed(grants: &[Grant]) -> String {
    let lines: String = grants.iter().map(|grant| format!("\n  {grant}")).collect();
    match grants.is_empty() {
        true => "no grants.".into(),
        false => format!("these grants:{lines}"),
    }
}

/// The sandbox in which a plugin is to be installed.
pub(super) struct Agreement {
    pub(super) sandbox: Sandbox,
}

/// Refuses the grants that can apply in no project.
pub(crate) fn check(grants: &[Grant]) -> Result<()> {
    for grant in grants {
        if let Some(why) = rpi_ext_process::why_never_granted(grant) {
            bail!("`{grant}` can never apply, so nothing was changed: {why}");
        }
    }
    Ok(())
}

impl Agreement {
    /// Shows the grants that `plugin` asks for beyond those of `sandbox`, and adds them if the user
    /// agrees. `ask` puts a question to the user.
    pub(super) fn reach(
        plugin: &PluginCrate,
        sandbox: Sandbox,
        consent: Consent,
        ask: impl FnOnce(&str) -> bool,
    ) -> Result<Self> {
        let (name, mut new) = (plugin.name(), plugin.requested_grants()?);
        new.retain(|grant| !sandbox.allows(grant));

        if !new.is_empty() {
            let version = plugin.version();
            terminal::warning(&format!("{name} {version} asks for {}", listed(&new)));
            if consent.keep_grants {
                new.clear();
            } else if !consent.yes && !ask("Allow them?") {
                bail!(
                    "the grants were not allowed, so nothing was changed; pass --yes to allow \
                     them, or --keep-grants to install {name} without them"
                );
            }
        }
        Ok(Self {
            sandbox: new.into_iter().fold(sandbox, Sandbox::allow),
        })
    }
}
