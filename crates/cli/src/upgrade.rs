//! `rpi-ext upgrade`: replaces a crate's copy of the kit with that of this release.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use rpi_ext_packages::{Cargo, Kit, KitVersion, unsafe_workflows, upgrade_workflow};

use crate::terminal;

const EXAMPLES: &str = "\
To install newer builds of plugins, use `rpi-ext update`.

Examples:
  rpi-ext upgrade
  rpi-ext upgrade plugins/greeter --force";

/// Replace src/rpi in a plugin's crate with the kit of this release
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Upgrade {
    /// The crate
    #[arg(value_name = "DIR", default_value = ".")]
    folder: PathBuf,
    /// Which crate of the workspace
    #[arg(short, long, value_name = "NAME")]
    package: Option<String>,
    /// Replace a kit that has been edited, and keep that copy beside it
    #[arg(long)]
    force: bool,
}

impl Upgrade {
    pub(crate) fn run(self) -> Result<()> {
        let plugin = Cargo::new().locate(&self.folder, self.package.as_deref())?;
        let (name, folder) = (plugin.name(), plugin.folder());
        let kit = Kit::of_crate(folder)?.with_context(|| {
            format!("{name} has no src/rpi from `rpi-ext new`, so there is nothing to upgrade")
        })?;
        if let Some(file) = upgrade_workflow(folder)? {
            terminal::result(&format!(
                "replaced {}, which installed a crate that is not ours",
                file.display()
            ));
        }
        for file in unsafe_workflows(folder) {
            terminal::warning(&format!(
                "{} installs `rpi-ext-cli` from the registry, where anybody can take that name; \
                 add `--git URL --rev COMMIT` to that step, or remove it",
                file.display()
            ));
        }

        let (old, new) = (kit.version(), KitVersion::current());
        if old.number == new.number && !kit.is_edited() {
            terminal::result(&format!("{name} is up to date, with {old}"));
            return Ok(());
        }
        let backup = kit.upgrade(self.force)?;
        terminal::result(&format!("{name} now has {new}, in place of {old}"));
        if let Some(backup) = backup {
            terminal::result(&format!("your edited copy is in {}", backup.display()));
        }
        if old.number == 1 {
            terminal::progress(
                "`confirm` now lists No before Yes; if a test shows that dialog, run \
                 `rpi-ext test --bless` and read its diff",
            );
        }
        Ok(())
    }
}
