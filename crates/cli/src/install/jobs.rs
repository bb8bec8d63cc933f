//! Carrying out several installs or updates, where one failure does not stop the others.

use std::io::{self, IsTerminal};
use std::path::Path;

use anyhow::{Result, ensure};
use rpi_ext_config::SavedSettings;
use rpi_ext_packages::{Install, Package, Sandbox};

use super::grants::{Agreement, Consent};
use super::installer::{Build, Failures, Installer, version_of};
use super::transfer::{Transfer, settings_path};
use crate::{signals, terminal};

/// One plugin to install or update.
pub(crate) struct Job {
    /// Its name in messages, until its manifest has been read.
    pub(crate) label: String,
    /// The install, if it needs one, or the reason why there can be none.
    pub(crate) install: Result<Option<Install>>,
}

/// How to carry out the jobs.
pub(crate) struct Jobs<'a> {
    pub(crate) installer: &'a Installer,
    /// Whether every plugin gets a sandbox, and not only those that the settings give one.
    pub(crate) sandbox_all: bool,
    pub(crate) consent: Consent,
    /// What to say after the name and version of a package that is left as it is.
    pub(crate) unchanged: &'static str,
}

impl Jobs<'_> {
    /// Fetches and checks every job before the first build, so that refusals come at once.
    pub(crate) fn run(&self, jobs: Vec<Job>) -> Result<()> {
        self.installer.store.check_usable()?;
        let (mut failures, mut builds) = (Failures::among(jobs.len()), Vec::new());
        for Job { label, install } in jobs {
            let prepared =
                install.and_then(|it| it.map_or(Ok(None), |it| self.prepare(&label, it)));
            builds.extend(failures.settle(&label, prepared)?.flatten());
        }
        let count = builds.len();
        for (index, build) in builds.into_iter().enumerate() {
            let name = build.fetched.plugin().name().to_owned();
            let built = self.installer.build(build, (index, count));
            if let Some(Some(package)) = failures.settle(&name, built)? {
                self.report_unchanged(&package);
            }
        }
        failures.end()
    }

    /// Fetches a plugin and settles its settings. Gives `None` if it needs no build.
    fn prepare(&self, label: &str, install: Install) -> Result<Option<Build>> {
        let (installer, store) = (self.installer, &self.installer.store);
        terminal::progress(&format!("looking up {label}"));
        let is_confined = self.sandbox_all || self.has_saved_sandbox(label, &install)?;
        let mut fetched = install.confined(is_confined).fetch()?;
        let installed = fetched.satisfied_by(store)?;
        if let Some(package) = installed.as_ref().filter(|_| !self.sandbox_all) {
            self.report_unchanged(package);
            return Ok(None);
        }

        let package = installed.clone().unwrap_or_else(|| fetched.package());
        let mut transfer = Transfer::arrival(store, &package)?;
        if let Some((owner, settings)) = transfer.withheld() {
            let origin = package.origin();
            terminal::warning(&format!(
                "these settings are for {owner}, and not for {origin}: {settings}"
            ));
            // An answer in a pipe is meant for the question about grants.
            if io::stdin().is_terminal() && installer.ask("Give them to it too?") {
                transfer.inherit();
            }
        }
        for key in transfer.unclaimed() {
            let (name, setting) = (&package.name, transfer.wanted.describe(&key));
            terminal::warning(&format!(
                "{name} gets {setting} from a table that was there before it"
            ));
        }
        let is_new = store.find(&package.name)?.is_none();
        let (plugin, saved) = (fetched.plugin(), transfer.wanted.switch("sandbox"));
        let ask = |question: &str| installer.ask_with_default(question, true);
        let first_grants = match saved {
            None | Some(false) if self.sandbox_all => Some(self.consent.known_grants(plugin, ask)),
            None if is_new => self.consent.offer_sandbox(plugin, ask)?,
            _ => None,
        };
        // A signal ends a question as a no would, and must not lead to a build without a sandbox.
        ensure!(signals::cause().is_none(), "cancelled");
        if first_grants.is_some() {
            transfer.wanted.set_sandbox(None);
        }
        if let Some(sandbox) = transfer.wanted.sandbox() {
            let sandbox = first_grants
                .into_iter()
                .flatten()
                .fold(sandbox, Sandbox::allow);
            fetched.confine()?;
            let ask = |question: &str| installer.ask(question);
            let agreed = Agreement::reach(fetched.plugin(), sandbox, self.consent, ask)?.sandbox;
            let grants = agreed.grants().iter().map(ToString::to_string);
            transfer.wanted.set_sandbox(Some(grants.collect()));
        }
        if installed.is_some() {
            transfer.around(|| Ok(()))?;
            self.report_unchanged(&package);
            return Ok(None);
        }
        Ok(Some(Build { fetched, transfer }))
    }

    /// Whether the settings sandbox the plugin, as far as its name is known before it is fetched.
    fn has_saved_sandbox(&self, label: &str, install: &Install) -> Result<bool> {
        let store = &self.installer.store;
        let installed = store.find(label).ok().flatten();
        let known = (installed.map(|package| store.library_of(&package).into()))
            .or_else(|| install.local_library());
        // A signal may have ended that lookup, and would not reach a Cargo that starts after it.
        ensure!(signals::cause().is_none(), "cancelled");
        let settings = SavedSettings::read(settings_path(store));
        let config = settings.config_of(known.as_deref().unwrap_or(Path::new(label)))?;
        Ok(config.sandbox.is_some())
    }

    pub(crate) fn report_unchanged(&self, package: &Package) {
        let (name, version) = (&package.name, version_of(package));
        terminal::result(&format!("{name} {version} {}", self.unchanged));
    }
}
