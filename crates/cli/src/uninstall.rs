//! `rpi-ext uninstall`.

use anyhow::Result;
use clap::Args;
use rpi_ext_config::{SavedSettings, plugin_name};
use rpi_ext_packages::Store;

use crate::install::installer::Installer;
use crate::install::transfer::Transfer;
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
    pub(crate) async fn run(self) -> Result<()> {
        Installer::run(move |installer| remove(installer, &self.name)).await
    }
}

/// Removes the plugin that the user means by `typed`, and takes what loosens out of its settings.
pub(crate) fn remove(installer: &Installer, typed: &str) -> Result<()> {
    let (store, name) = (&installer.store, names::in_store(&installer.store, typed));
    let planned = store.plan_removal(name)?;
    let package = planned.package.as_ref();
    let library = package.map(|package| store.library_of(package));
    let Some(library) = library.or(planned.libraries.first().cloned()) else {
        terminal::warning(&not_installed(typed, store)?);
        return Ok(());
    };
    let transfer = Transfer::departure(store, &library, package);
    // Settings that cannot be written must not keep a plugin installed. The store has then noted
    // whose they are.
    let is_withheld = transfer.begin().inspect_err(|error| {
        terminal::warning(&format!("its settings stay as they are: {error:#}"));
    });
    let removal = store.uninstall(name).inspect_err(|_| transfer.undo())?;
    let text = match removal.package {
        Some(package) => format!("uninstalled {} {}", package.name, package.version),
        None => format!("removed {}", removal.libraries.join(", ")),
    };
    terminal::result(&text);
    installer.log(&library, &text);
    if SavedSettings::from_env().requires_by_name(library.as_ref()) {
        let name = plugin_name::quoted(&plugin_name::of(library.as_ref()));
        terminal::warning(&format!(
            "{name} is required, so every tool call is blocked while it is missing; to go without \
             it, run `rpi-ext set {name} required false`"
        ));
    }
    is_withheld.map_or(Ok(()), |()| transfer.finish())
}

/// The message for a name that fits no package. It lists the packages that there are.
pub(crate) fn not_installed(name: &str, store: &Store) -> Result<String> {
    let names: Vec<_> = store.packages()?.into_iter().map(|p| p.name).collect();
    Ok(match names.join(", ").as_str() {
        "" => format!("{name} is not installed, and nothing else is"),
        names => format!("{name} is not installed; these are: {names}"),
    })
}
