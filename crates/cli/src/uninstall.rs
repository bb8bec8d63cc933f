//! `rpi-ext uninstall`.

use anyhow::Result;
use clap::Args;
use rpi_ext_config::plugin_name;
use rpi_ext_packages::Store;
use rpi_extensions::SavedSettings;

use crate::install::store;
use crate::{names, terminal};

const EXAMPLES: &str = "\
Examples:
  rpi-ext uninstall rpi-todo";

/// Remove a plugin that rpi-ext or rpi installed
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Uninstall {
    /// The plugin, by any name that `list` shows
    name: String,
}

impl Uninstall {
    pub(crate) fn run(self) -> Result<()> {
        let store = store()?;
        let removal = store.uninstall(names::in_store(&store, &self.name))?;
        let settings = SavedSettings::from_env();
        if let Some(file) = removal
            .libraries
            .iter()
            .find(|file| settings.requires_by_name(file.as_ref()))
        {
            let name = plugin_name::quoted(&plugin_name::of(file.as_ref()));
            terminal::warning(&format!(
                "{name} is required, so every tool call is blocked while it is missing; to go \
                 without it, run `rpi-ext set {name} required false`"
            ));
        }
        if let Some(package) = removal.package {
            terminal::result(&format!("uninstalled {} {}", package.name, package.version));
        } else if !removal.libraries.is_empty() {
            terminal::result(&format!("removed {}", removal.libraries.join(", ")));
        } else {
            terminal::warning(&not_installed(&self.name, &store)?);
        }
        Ok(())
    }
}

/// The message for a name that fits no package. It lists the packages that there are.
pub(crate) fn not_installed(name: &str, store: &Store) -> Result<String> {
    let names: Vec<_> = store.packages()?.into_iter().map(|p| p.name).collect();
    Ok(match names.join(", ").as_str() {
        "" => format!("{name} is not installed, and nothing else is"),
        names => format!("{name} is not installed; these are: {names}"),
    })
}
