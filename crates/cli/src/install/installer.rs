//! Carrying out several installs or updates, where one failure does not stop the others.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use rpi_ext_config::plugin_name;
use rpi_ext_packages::{Fetched, Install, Outcome, Package, Store};
use rpi_extensions::{Discovery, LoadCause, NullDiagnostics, SavedSettings};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::grants::{self, Agreement, Consent};
use crate::{session, signals, terminal};

/// One plugin to install or update.
pub(crate) struct Job {
    /// Its name in messages, until its manifest has been read.
    pub(crate) label: String,
    /// The install, or the reason why there can be none.
    pub(crate) install: Result<Install>,
}

/// A plugin that has passed every check that needs no build.
struct Build {
    fetched: Fetched,
    /// Its sandbox, if it gets one.
    agreement: Option<Agreement>,
    is_enabled: bool,
}

pub(crate) struct Installer {
    store: Store,
    settings: SavedSettings,
    /// Whether every plugin gets a sandbox, and not only those that the settings give one.
    sandbox_all: bool,
    consent: Consent,
    /// What to say after the name and version of a package that is left as it is.
    unchanged: &'static str,
    interrupted: CancellationToken,
    runtime: Handle,
}

impl Installer {
    pub(crate) fn new(consent: Consent, unchanged: &'static str) -> Result<Self> {
        let discovery = Discovery::from_env()?;
        Ok(Self {
            store: Store::new(discovery.agent_dir()),
            settings: SavedSettings::read(SavedSettings::path_in(discovery.agent_dir())),
            sandbox_all: false,
            consent,
            unchanged,
            interrupted: signals::stopping(),
            runtime: Handle::current(),
        })
    }

    pub(crate) fn sandbox_all(mut self, sandbox_all: bool) -> Self {
        self.sandbox_all = sandbox_all;
        self
    }

    /// Runs all the jobs, and fails at the end if any of them did.
    pub(crate) async fn run(self, jobs: Vec<Job>) -> Result<()> {
        self.store.check_usable()?;
        // A signal ends Cargo. We wait for that, so that the build folder is removed.
        tokio::task::spawn_blocking(move || self.run_blocking(jobs)).await?
    }

    /// Fetches and checks every job before the first build, so that refusals come at once.
    fn run_blocking(&self, jobs: Vec<Job>) -> Result<()> {
        let (total, mut failed, mut builds) = (jobs.len(), Vec::new(), Vec::new());
        let mut settle = |label: String, result: Result<()>| match result {
            _ if self.interrupted.is_cancelled() => bail!("cancelled"),
            Err(error) if total > 1 => {
                terminal::error(&format!("{label}: {error:#}"));
                failed.push(label);
                Ok(())
            }
            result => result,
        };
        for Job { label, install } in jobs {
            let prepared = install.and_then(|install| self.prepare(&label, install));
            settle(label, prepared.map(|build| builds.extend(build)))?;
        }
        let count = builds.len();
        for (index, build) in builds.into_iter().enumerate() {
            let plugin = build.fetched.plugin();
            let (name, version) = (plugin.name(), plugin.version());
            terminal::progress(&format!(
                "building {name} {version} ({} of {count})",
                index + 1
            ));
            settle(name.into(), self.build(build))?;
        }
        if failed.is_empty() {
            return Ok(());
        }
        bail!("{} of {total} failed: {}", failed.len(), failed.join(", "))
    }

    /// Fetches a plugin and settles its sandbox. Gives `None` if it needs no build.
    fn prepare(&self, label: &str, install: Install) -> Result<Option<Build>> {
        terminal::progress(&format!("looking up {label}"));
        let is_confined = self.sandbox_all || self.has_saved_sandbox(label, &install)?;
        let mut fetched = install.confined(is_confined).fetch()?;
        let installed = fetched.satisfied_by(&self.store)?;
        if let Some(package) = installed.clone().filter(|_| !self.sandbox_all) {
            self.report(&Outcome::AlreadyInstalled(package));
            return Ok(None);
        }

        // Settings go by the library's name. The old name counts too, so that a plugin cannot
        // leave its sandbox by taking a new one.
        let (name, library) = (
            fetched.plugin().name(),
            Path::new(fetched.plugin().library_name()),
        );
        let old_library = self
            .installed_library(name)
            .unwrap_or_else(|| library.into());
        let (old, new) = (
            self.settings.config_of(&old_library)?,
            self.settings.config_of(library)?,
        );
        if plugin_name::of(&old_library) != plugin_name::of(library) {
            terminal::warning(&format!(
                "{name} renames its library to {}; of its settings, only a sandbox carries over",
                library.display()
            ));
        }
        let sandbox = match old.sandbox.or(new.sandbox) {
            None if self.sandbox_all => {
                Some(grants::sandbox_if_enabled(self.settings.path(), library)?)
            }
            saved => saved,
        };
        let mut agreement = None;
        if let Some(sandbox) = sandbox {
            fetched.confine()?;
            let ask = |question: &str| self.ask(question);
            agreement = Some(Agreement::reach(
                fetched.plugin(),
                sandbox,
                self.consent,
                ask,
            )?);
        }
        if let Some(package) = installed {
            self.save(agreement.as_ref())?;
            self.report(&Outcome::AlreadyInstalled(package));
            return Ok(None);
        }
        Ok(Some(Build {
            fetched,
            agreement,
            is_enabled: new.enabled,
        }))
    }

    /// Whether the settings sandbox the plugin, as far as its name is known before it is fetched.
    fn has_saved_sandbox(&self, label: &str, install: &Install) -> Result<bool> {
        let known = self
            .installed_library(label)
            .or_else(|| install.local_library())
            .unwrap_or_else(|| label.into());
        // A signal may have ended that lookup, and would not reach a Cargo that starts after it.
        if signals::cause().is_some() {
            bail!("cancelled");
        }
        Ok(self.settings.config_of(&known)?.sandbox.is_some())
    }

    /// The file name of the library that the package `name` has now.
    fn installed_library(&self, name: &str) -> Option<PathBuf> {
        let package = self.store.find(name).ok()??;
        package.artifacts.first().map(PathBuf::from)
    }

    /// Asks a question whose answer is no, unless the user types `y`.
    fn ask(&self, question: &str) -> bool {
        terminal::progress(&format!("{question} [y/N]"));
        let answer = self.runtime.spawn_blocking(|| io::stdin().lines().next());
        match self
            .runtime
            .block_on(self.interrupted.run_until_cancelled(answer))
        {
            Some(Ok(Some(Ok(line)))) => matches!(&*line.trim().to_lowercase(), "y" | "yes"),
            _ => false,
        }
    }

    fn build(&self, build: Build) -> Result<()> {
        let agreement = build.agreement.as_ref();
        let verify = |library: &Path| {
            if build.is_enabled {
                let trial = try_loading(library, agreement);
                self.runtime.block_on(signals::unless_stopped(trial))??;
            } else {
                terminal::warning("it is disabled, so it is installed without a trial load");
            }
            // The sandbox is saved before the library is in place, so that it never runs without.
            self.save(agreement)
        };
        let verify = |library: &Path| verify(library).map_err(|error| format!("{error:#}"));
        let outcome = build.fetched.install(&self.store, verify)?;
        if let Outcome::AlreadyInstalled(_) = outcome {
            self.save(agreement)?;
        }
        self.report(&outcome);
        Ok(())
    }

    fn save(&self, agreement: Option<&Agreement>) -> Result<()> {
        let Some(agreement) = agreement else {
            return Ok(());
        };
        self.store.create()?;
        let (path, sandbox) = (self.settings.path(), &agreement.sandbox);
        if agreement.save(path)? {
            terminal::progress(&format!(
                "saved its sandbox in {}: {sandbox}",
                path.display()
            ));
        }
        Ok(())
    }

    fn report(&self, outcome: &Outcome) {
        terminal::result(&match outcome {
            Outcome::Installed { package, replaced } => {
                let old = replaced.as_ref().map(version_of);
                let old = old.map(|old| format!(", replacing {old}"));
                let new = version_of(package);
                format!(
                    "installed {} {new}{}",
                    package.name,
                    old.unwrap_or_default()
                )
            }
            Outcome::AlreadyInstalled(package) => {
                format!(
                    "{} {} {}",
                    package.name,
                    version_of(package),
                    self.unchanged
                )
            }
        });
    }
}

/// The package's version as [`version_at`] shows it.
pub(crate) fn version_of(package: &Package) -> String {
    version_at(&package.version, package.commit())
}

/// A version, with the start of its commit if it is from git.
pub(crate) fn version_at(version: &str, commit: Option<&str>) -> String {
    match commit {
        Some(commit) => format!("{version} ({commit:.8})"),
        None => version.into(),
    }
}

/// Loads the library in a worker, and fails if `rpi` could not load it either.
async fn try_loading(library: &Path, agreement: Option<&Agreement>) -> Result<()> {
    terminal::progress("checking that it loads");
    let mut builder =
        session::builder(rpi_extensions::Isolation::all()).diagnostics(Arc::new(NullDiagnostics));
    if let Some(agreement) = agreement {
        // The trial obeys a settings file of its own, in the temporary folder of the library.
        let folder = library.with_file_name("agent");
        agreement.save(&SavedSettings::path_in(&folder))?;
        let discovery = Discovery::new(".", folder).local_only(true);
        builder = builder.discover(discovery).log(None);
    } else {
        builder = builder.ignore_user_settings();
    }
    let host = builder.file(library).load().await;
    let report = host.report();
    host.shutdown().await;
    for rejection in report.loaded.iter().flat_map(|plugin| &plugin.rejections) {
        terminal::warning(&format!("a registration was rejected: {rejection}"));
    }
    match report.failed.first() {
        None => Ok(()),
        // Owning stdio is no fault in `rpi`, which loads the plugin in its own process.
        Some(failure) if failure.cause == LoadCause::OwnsStdio && agreement.is_none() => Ok(()),
        Some(failure) => bail!("{}; {}", failure.cause, failure.remedy()),
    }
}
