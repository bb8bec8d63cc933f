use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::builder::FalseyValueParser;
use clap::{Args, ValueHint};
use rpi_ext_packages::{Cargo, CrateSpec, Outcome, Source, Store};
use rpi_extensions::{Discovery, LoadCause, NullDiagnostics};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::session::{self, Session};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  rpi-ext install rpi-todo
  rpi-ext install rpi-todo@0.3.1 --force
  rpi-ext install --path .
  rpi-ext install greeter --path ~/my-workspace";

/// Build a plugin from the Cargo registry or a folder, and install it for rpi
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Install {
    /// The crate; with --path, which crate of the workspace
    #[arg(value_name = "NAME[@VERSION]", required_unless_present = "path")]
    name: Option<String>,
    /// Exactly this version, or the newest in a range such as ^0.3
    #[arg(short = 'V', long, conflicts_with = "path")]
    version: Option<String>,
    /// Build this local crate or workspace
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    path: Option<PathBuf>,
    /// Reinstall, downgrade, or replace a file that no package owns
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    cargo: CargoFlags,
}

#[derive(Args)]
pub(crate) struct CargoFlags {
    /// Use only crates that are in Cargo's cache
    #[arg(long, env = "RPI_OFFLINE", value_parser = FalseyValueParser::new())]
    offline: bool,
}

impl CargoFlags {
    pub(crate) fn cargo(&self) -> Cargo {
        Cargo::new().offline(self.offline).show_output(true)
    }
}

pub(crate) fn store() -> Result<Store> {
    Ok(Store::new(Discovery::from_env()?.agent_dir()))
}

impl Install {
    pub(crate) async fn run(self) -> Result<()> {
        let source = self
            .source()
            .unwrap_or_else(|error| crate::usage_error("install", &error));
        let cargo = self.cargo.cargo().release(true);
        let install = rpi_ext_packages::Install::new(source, cargo).force(self.force);

        // Ctrl-C ends Cargo. We stay to remove the build folder.
        let interrupted = CancellationToken::new();
        tokio::spawn(session::on_ctrl_c(interrupted.clone()));
        let (store, runtime, signal) = (store()?, Handle::current(), interrupted.clone());
        let verify = move |library: &Path| {
            let verdict = runtime.block_on(signal.run_until_cancelled(try_loading(library)));
            verdict
                .unwrap_or_else(|| bail!("cancelled"))
                .map_err(|error| error.to_string())
        };
        match tokio::task::spawn_blocking(move || install.run(&store, verify)).await? {
            Ok(outcome) => terminal::result(&describe(&outcome)),
            Err(_) if interrupted.is_cancelled() => bail!("cancelled"),
            Err(error) => bail!(error),
        }
        Ok(())
    }

    fn source(&self) -> Result<Source> {
        let name = self.name.as_deref().unwrap_or_default();
        Ok(match (&self.path, &self.version) {
            (Some(_), _) if name.contains('@') => {
                bail!("with --path the version is that in Cargo.toml; give the name alone")
            }
            (Some(folder), _) => Source::Path {
                folder: folder.clone(),
                package: self.name.clone(),
            },
            (None, Some(_)) if name.contains('@') => {
                bail!("the version is given twice; use `@` or --version")
            }
            (None, Some(version)) => Source::Registry(CrateSpec::new(name, Some(version))?),
            (None, None) => Source::Registry(name.parse()?),
        })
    }
}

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
        // That is no fault in `rpi`, which loads it in its own process.
        None | Some(LoadCause::OwnsStdio) => Ok(()),
        Some(cause) => bail!("{cause}; {}", cause.remedy()),
    }
}

fn describe(outcome: &Outcome) -> String {
    match outcome {
        Outcome::Installed { package, replaced } => {
            let old = replaced
                .as_ref()
                .map(|old| format!(", replacing {}", old.version));
            format!(
                "installed {} {}{}",
                package.name,
                package.version,
                old.unwrap_or_default()
            )
        }
        Outcome::AlreadyInstalled(package) => format!(
            "{} {} is already installed; use --force to build and install it again",
            package.name, package.version
        ),
    }
}
