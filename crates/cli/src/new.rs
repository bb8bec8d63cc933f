//! `rpi-ext new`: creates a plugin crate.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use rpi_ext_packages::Example;

use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  rpi-ext new greeter
  rpi-ext new plugins/greeter --with command,guard,provider";

/// Create a plugin crate with one working tool and a test
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct New {
    /// The crate's name, and its folder
    name: PathBuf,
    /// Add an example of each of these, with commas between
    #[arg(long, value_name = "KINDS", value_delimiter = ',', value_parser = example())]
    with: Vec<Example>,
}

impl New {
    pub(crate) fn run(self) -> Result<()> {
        rpi_ext_packages::scaffold_with(&self.name, &self.with)?;
        terminal::result(&format!("created {}", self.name.display()));
        terminal::progress(r#"run `rpi-ext dev` in that folder, then type: hello {"name":"Ada"}"#);
        Ok(())
    }
}

fn example() -> impl TypedValueParser<Value = Example> {
    let all = || Example::ALL.iter().copied();
    PossibleValuesParser::new(all().map(Example::name))
        .try_map(move |name| all().find(|it| it.name() == name).ok_or("no such example"))
}
