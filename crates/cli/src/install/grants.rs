//! Agreeing on a sandboxed plugin's grants before it is built, and saving them.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use rpi_ext_config::{SettingsEditor, SettingsTable};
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
    /// The file name of the plugin's new library, which its settings go by.
    library: PathBuf,
}

/// The sandbox that the settings file at `path` would give `library` with `sandbox = true`.
pub(super) fn sandbox_if_enabled(path: &Path, library: &Path) -> Result<Sandbox> {
    if !path.exists() {
        return Ok(Sandbox::new());
    }
    let mut unsaved = SettingsEditor::open(path)?;
    unsaved.set(SettingsTable::Plugin(library), "sandbox", "true")?;
    Ok(unsaved
        .settings()
        .config_of(library)?
        .sandbox
        .unwrap_or_default())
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
            library: plugin.library_name().into(),
        })
    }

    /// Writes the sandbox into the settings file at `path`, unless that says the same already.
    /// Tells whether it wrote.
    pub(super) fn save(&self, path: &Path) -> Result<bool> {
        let (mut editor, table) = (
            SettingsEditor::open(path)?,
            SettingsTable::Plugin(&self.library),
        );
        if editor.settings().config_of(&self.library)?.sandbox.as_ref() == Some(&self.sandbox) {
            return Ok(false);
        }
        editor.set(table, "sandbox", "true")?;
        editor.set_grants(table, self.sandbox.grants())?;
        if let Some(limit) = self.sandbox.memory_limit() {
            editor.set(table, "memory", &limit.to_string())?;
        }
        editor.save()?;
        Ok(true)
    }
}
