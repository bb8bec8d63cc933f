//! Carrying out several installs or updates, where one failure does not stop the others.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail};
use rpi_ext_packages::{Fetched, Install, Outcome, Package, Store};
use rpi_extensions::{LoadCause, NullDiagnostics};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::session::{self, Session};
use crate::{signals, terminal};

/// One plugin to install or update.
pub(crate) struct Job {
    /// Its name in messages, until its manifest has been read.
    pub(crate) label: String,
    /// The install, or the reason why there can be none.
    pub(crate) install: Result<Install>,
}

pub(crate) struct Installer {
    store: Store,
    /// What to say after the name and version of a package that is left as it is.
    unchanged: &'static str,
    interrupted: CancellationToken,
    runtime: Handle,
}

impl Installer {
    pub(crate) fn new(store: Store, unchanged: &'static str) -> Self {
        Self {
            store,
            unchanged,
            interrupted: signals::stopping(),
            runtime: Handle::current(),
        }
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
        for (index, fetched) in builds.into_iter().enumerate() {
            let (name, version) = (fetched.plugin().name(), fetched.plugin().version());
            terminal::progress(&format!(
                "building {name} {version} ({} of {count})",
                index + 1
            ));
            settle(name.into(), self.build(fetched))?;
        }
        if failed.is_empty() {
            return Ok(());
        }
        bail!("{} of {total} failed: {}", failed.len(), failed.join(", "))
    }

    /// Gives the fetched plugin if it has to be built.
    fn prepare(&self, label: &str, install: Install) -> Result<Option<Fetched>> {
        terminal::progress(&format!("looking up {label}"));
        let fetched = install.fetch()?;
        let Some(package) = fetched.satisfied_by(&self.store)? else {
            return Ok(Some(fetched));
        };
        self.report(&Outcome::AlreadyInstalled(package));
        Ok(None)
    }

    fn build(&self, fetched: Fetched) -> Result<()> {
        let outcome = fetched.install(&self.store, |library| {
            let trial = self.interrupted.run_until_cancelled(try_loading(library));
            let verdict = self.runtime.block_on(trial);
            let verdict = verdict.unwrap_or_else(|| Err(anyhow!("cancelled")));
            verdict.map_err(|error| error.to_string())
        })?;
        self.report(&outcome);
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
async fn try_loading(library: &Path) -> Result<()> {
    terminal::progress("checking that it loads");
    let builder = session::builder(false).diagnostics(Arc::new(NullDiagnostics));
    let host = Session::load(builder.file(library)).await?.host;
    let report = host.report();
    host.shutdown().await;
    for rejection in report.loaded.iter().flat_map(|plugin| &plugin.rejections) {
        terminal::warning(&format!("a registration was rejected: {rejection}"));
    }
    match report.failed.first().map(|failure| &failure.cause) {
        // Owning stdio is no fault in `rpi`, which loads the plugin in its own process.
        None | Some(LoadCause::OwnsStdio) => Ok(()),
        Some(cause) => bail!("{cause}; {}", cause.remedy()),
    }
}
