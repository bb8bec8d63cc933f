//! What the commands that change the store share: building, trying, asking, reporting and logging.

use std::io;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rpi_ext_config::plugin_name;
use rpi_ext_packages::{Fetched, Outcome, Package, Store};
use rpi_extensions::{Discovery, Isolation, LoadCause, NullDiagnostics, PluginLog};
use tokio::runtime::Handle;

use super::transfer::Transfer;
use super::values::Values;
use crate::{session, signals, terminal};

/// A plugin that has passed every check that needs no build.
pub(crate) struct Build {
    pub(crate) fetched: Fetched,
    pub(crate) transfer: Transfer,
}

pub(crate) struct Installer {
    pub(crate) store: Store,
    runtime: Handle,
}

/// The failures among several jobs, one of which does not stop the others.
pub(crate) struct Failures {
    total: usize,
    labels: Vec<String>,
}

impl Failures {
    pub(crate) fn among(total: usize) -> Self {
        let labels = Vec::new();
        Self { total, labels }
    }

    /// Notes the result of a job. It is an error if there is no other job, or the user has cancelled.
    pub(crate) fn settle<T>(&mut self, label: &str, result: Result<T>) -> Result<Option<T>> {
        ensure!(!signals::stopping().is_cancelled(), "cancelled");
        match result {
            Err(error) if self.total > 1 => {
                terminal::error(&format!("{label}: {error:#}"));
                self.labels.push(label.into());
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Fails if any job did.
    pub(crate) fn end(self) -> Result<()> {
        let (count, labels) = (self.labels.len(), self.labels.join(", "));
        ensure!(count == 0, "{count} of {} failed: {labels}", self.total);
        Ok(())
    }
}

impl Installer {
    /// Runs `work` on a thread that may block.
    pub(crate) async fn run(work: impl FnOnce(&Self) -> Result<()> + Send + 'static) -> Result<()> {
        let installer = Self {
            store: super::store()?,
            runtime: Handle::current(),
        };
        // A signal ends Cargo. We wait for that, so that the build folder is removed.
        tokio::task::spawn_blocking(move || work(&installer)).await?
    }

    /// Asks a question whose answer is no, unless the user types `y`.
    pub(crate) fn ask(&self, question: &str) -> bool {
        self.ask_with_default(question, false)
    }

    /// Asks a question whose answer is `default` if the user only presses Enter.
    pub(crate) fn ask_with_default(&self, question: &str, default: bool) -> bool {
        let choices = if default { "Y/n" } else { "y/N" };
        terminal::progress(&format!("{question} [{choices}]"));
        let answer = self.runtime.spawn_blocking(|| io::stdin().lines().next());
        let stopping = signals::stopping();
        match self.runtime.block_on(stopping.run_until_cancelled(answer)) {
            Some(Ok(Some(Ok(line)))) if line.trim().is_empty() => default,
            Some(Ok(Some(Ok(line)))) => matches!(&*line.trim().to_lowercase(), "y" | "yes"),
            _ => false,
        }
    }

    /// Builds and installs, and gives the package if it turns out to be installed already.
    pub(crate) fn build(&self, build: Build, step: (usize, usize)) -> Result<Option<Package>> {
        let Build {
            mut fetched,
            transfer,
        } = build;
        let (plugin, (index, count)) = (fetched.plugin(), step);
        let (name, version) = (plugin.name(), plugin.version());
        terminal::progress(&format!(
            "building {name} {version} ({} of {count})",
            index + 1
        ));
        if transfer.wanted.is_sandboxed() {
            fetched.confine()?;
        }
        fetched.keep_old_grants(transfer.before.sandbox_grants());

        let mut has_begun = false;
        let mut verify = |library: &Path| {
            if transfer.wanted.switch("enabled") == Some(false) {
                terminal::warning("it is disabled, so it is installed without a trial load");
            } else {
                let trial = try_loading(library, &transfer.wanted);
                self.runtime.block_on(signals::unless_stopped(trial))??;
            }
            // A sandbox is saved before the library is in place, so that it never runs without.
            transfer.begin().inspect(|()| has_begun = true)
        };
        let verify = |library: &Path| verify(library).map_err(|error| format!("{error:#}"));
        match fetched.install(&self.store, verify) {
            Ok(Outcome::Installed { package, replaced }) => {
                self.report("installed", &package, replaced.as_ref());
                transfer.finish().map(|()| None)
            }
            Ok(Outcome::AlreadyInstalled(package)) => transfer.around(|| Ok(Some(package))),
            Err(error) => {
                has_begun.then(|| transfer.undo());
                Err(error.into())
            }
        }
    }

    /// Prints and logs that `package` is now in the store.
    pub(crate) fn report(&self, verb: &str, package: &Package, replaced: Option<&Package>) {
        let mut text = format!("{verb} {} {}", package.name, version_of(package));
        if let Some(old) = replaced {
            text += &format!(", replacing {}", version_of(old));
            if old.origin() != package.origin() {
                text += &format!(" of {}", old.origin());
            }
        }
        terminal::result(&text);
        let library = self.store.library_of(package);
        self.log(&library, &format!("{text}; it is {}", package.origin()));
    }

    pub(crate) fn log(&self, library: &str, text: &str) {
        let log = PluginLog::for_agent_dir(self.store.agent_dir());
        log.note_change(&plugin_name::of(library.as_ref()), text);
    }
}

/// The package's version as [`version_at`] shows it.
pub(crate) fn version_of(package: &Package) -> String {
    version_at(&package.version, package.commit())
}

/// A version, with the start of its commit if it is from git.
pub(crate) fn version_at(version: &impl ToString, commit: Option<&str>) -> String {
    match commit {
        Some(commit) => format!("{} ({commit:.8})", version.to_string()),
        None => version.to_string(),
    }
}

/// Loads the library in a worker, and fails if `rpi` could not load it with `settings` either.
async fn try_loading(library: &Path, settings: &Values) -> Result<()> {
    terminal::progress("checking that it loads");
    // The trial obeys a settings file of its own, in the temporary folder of the library.
    let (folder, mut settings) = (library.with_file_name("agent"), settings.clone());
    settings.0.remove("isolate");
    settings.try_in(&folder, &library.to_string_lossy())?;
    let discovery = Discovery::new(".", folder).local_only(true);
    let builder = session::builder(Isolation::all()).diagnostics(Arc::new(NullDiagnostics));
    let host = builder
        .discover(discovery)
        .log(None)
        .file(library)
        .load()
        .await;
    let report = host.report();
    host.shutdown().await;
    for rejection in report.loaded.iter().flat_map(|plugin| &plugin.rejections) {
        terminal::warning(&format!("a registration was rejected: {rejection}"));
    }
    match report.failed.first() {
        None => Ok(()),
        // Owning stdio is no fault in `rpi`, which loads the plugin in its own process.
        Some(failure) if failure.cause == LoadCause::OwnsStdio && !settings.is_sandboxed() => {
            Ok(())
        }
        Some(failure) => bail!("{}; {}", failure.cause, failure.remedy()),
    }
}
