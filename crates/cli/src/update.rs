//! `rpi-ext outdated` and `rpi-ext update`.

use anyhow::{Result, anyhow, ensure};
use clap::Args;
use rpi_ext_packages::{Cargo, Install, Package, Source, Store};

use crate::install::grants::Consent;
use crate::install::installer::{Installer, Job, version_at, version_of};
use crate::install::{CargoFlags, store};
use crate::uninstall::not_installed;
use crate::{names, signals, terminal};

const OUTDATED_EXAMPLES: &str = "\
Examples:
  rpi-ext outdated
  rpi-ext outdated rpi-todo";

const UPDATE_EXAMPLES: &str = "\
Examples:
  rpi-ext update
  rpi-ext update rpi-todo rpi-lens";

/// Show the installed plugins that have a newer version where they came from
#[derive(Args)]
#[command(after_help = OUTDATED_EXAMPLES)]
pub(crate) struct Outdated {
    #[command(flatten)]
    selection: Selection,
}

/// Install newer builds of the installed plugins, from where each came
#[derive(Args)]
#[command(after_help = UPDATE_EXAMPLES)]
pub(crate) struct Update {
    #[command(flatten)]
    consent: Consent,
    #[command(flatten)]
    selection: Selection,
}

#[derive(Args)]
struct Selection {
    /// Only these plugins, by any name that `list` shows
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    #[command(flatten)]
    cargo: CargoFlags,
}

impl Selection {
    /// The named packages. With no names, it gives all that we can update and warns of the others.
    fn packages(&self, store: &Store) -> Result<Vec<Package>> {
        if self.names.is_empty() {
            let mut all = store.packages()?;
            if all.is_empty() {
                terminal::progress("no package is installed");
            }
            let warn = |error: &_| terminal::warning(&format!("skipped: {error}"));
            all.retain(|package| Source::of(package).inspect_err(warn).is_ok());
            return Ok(all);
        }
        let mut named = Vec::new();
        for name in &self.names {
            let Some(package) = store.find(names::in_store(store, name))? else {
                return Err(anyhow!(not_installed(name, store)?));
            };
            if !named.contains(&package) {
                named.push(package);
            }
        }
        Ok(named)
    }
}

impl Update {
    pub(crate) async fn run(self) -> Result<()> {
        let (store, cargo) = (store()?, self.selection.cargo.cargo().release(true));
        let packages = self.selection.packages(&store)?.into_iter();
        let jobs = packages.map(|package| Job {
            install: Install::update(&package, cargo.clone()).map_err(Into::into),
            label: package.name,
        });
        Installer::new(self.consent, "is up to date")?
            .run(jobs.collect())
            .await
    }
}

impl Outdated {
    pub(crate) async fn run(self) -> Result<()> {
        let packages = self.selection.packages(&store()?)?;
        let cargo = self.selection.cargo.cargo().show_output(false);
        let (total, mut outdated, mut failed) = (packages.len(), 0, 0);
        for package in packages {
            terminal::progress(&format!("looking up {}", package.name));
            let (installed, cargo) = (package.clone(), cargo.clone());
            let newer =
                tokio::task::spawn_blocking(move || newer_version(&installed, cargo)).await?;
            // A signal ends Cargo or git. We wait for that, so that the download is removed.
            ensure!(!signals::stopping().is_cancelled(), "cancelled");
            match newer {
                Ok(None) => {}
                Ok(Some(newer)) => {
                    outdated += 1;
                    let installed = version_of(&package);
                    terminal::result(&format!("{} {installed} -> {newer}", package.name));
                }
                Err(error) => {
                    failed += 1;
                    terminal::error(&format!("{}: {error:#}", package.name));
                }
            }
        }
        ensure!(failed == 0, "{failed} of {total} could not be looked up");
        match (total, outdated) {
            (0, _) => {}
            (_, 0) => terminal::progress("no newer version was found"),
            _ => terminal::progress("run `rpi-ext update` to install the newer versions"),
        }
        Ok(())
    }
}

/// The version that an update would install, if it is newer. Nothing is built.
fn newer_version(installed: &Package, cargo: Cargo) -> Result<Option<String>> {
    let fetched = Install::update(installed, cargo)?.fetch()?;
    let version = version_at(&fetched.plugin().version().to_string(), fetched.commit());
    Ok(fetched.is_newer_than(installed).then_some(version))
}
