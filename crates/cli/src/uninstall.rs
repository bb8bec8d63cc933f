use anyhow::Result;
use clap::Args;

use crate::install::store;
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  rpi-ext uninstall rpi-todo";

/// Remove a plugin that rpi-ext or rpi installed
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Uninstall {
    /// The crate's name, as `list` shows it
    name: String,
}

impl Uninstall {
    pub(crate) fn run(self) -> Result<()> {
        let store = store()?;
        let removal = store.uninstall(&self.name)?;
        if let Some(package) = removal.package {
            terminal::result(&format!("uninstalled {} {}", package.name, package.version));
        } else if !removal.libraries.is_empty() {
            terminal::result(&format!("removed {}", removal.libraries.join(", ")));
        } else {
            let names: Vec<_> = store.packages()?.into_iter().map(|p| p.name).collect();
            terminal::warning(&match names.join(", ").as_str() {
                "" => format!("{} is not installed, and nothing else is", self.name),
                names => format!("{} is not installed; these are: {names}", self.name),
            });
        }
        Ok(())
    }
}
