//! Agreeing on a sandboxed plugin's grants before it is built.

use anyhow::{Result, bail};
use clap::Args;
use rpi_ext_config::Grant;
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
            let lines: String = new.iter().map(|grant| format!("\n  {grant}")).collect();
            let version = plugin.version();
            terminal::warning(&format!("{name} {version} asks for these grants:{lines}"));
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
