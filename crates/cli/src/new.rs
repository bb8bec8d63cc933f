use std::path::PathBuf;

use anyhow::Result;
use clap::Args;

use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  rpi-ext new greeter
  rpi-ext new plugins/greeter";

/// Create a plugin crate with one working tool
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct New {
    /// The crate's name, and its folder
    name: PathBuf,
}

impl New {
    pub(crate) fn run(self) -> Result<()> {
        rpi_ext_packages::scaffold(&self.name)?;
        terminal::result(&format!("created {}", self.name.display()));
        terminal::progress(r#"run `rpi-ext dev` in that folder, then type: hello {"name":"Ada"}"#);
        Ok(())
    }
}
