//! `cargo xtask install`: installs `rpi-ext`, and `rpi` built on this host.

use std::env::consts::EXE_SUFFIX;
use std::io::{self, IsTerminal};
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};
use clap::Args;
use xtask::{cargo, rpi, run, target_dir};

/// The name of a variable that only this host reads, and so the mark of an `rpi` built on it.
const HOST_MARK: &str = "RPI_EXT_WORKER";

#[derive(Args)]
pub(crate) struct Options {
    /// Install in DIR/bin. By default DIR is Cargo's home folder
    #[arg(long, value_name = "DIR", env = "CARGO_INSTALL_ROOT")]
    root: Option<PathBuf>,
    /// Replace another `rpi` without asking
    #[arg(short, long)]
    yes: bool,
    /// Make debug builds without clipboard support, which is quicker
    #[arg(long)]
    debug: bool,
}

pub(crate) fn install(options: &Options) -> Result<()> {
    let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from);
    let default = cargo_home.or_else(|| Some(env::home_dir()?.join(".cargo")));
    let root = options.root.clone().or(default);
    let root = path::absolute(root.context("there is no home folder; pass --root")?)?;
    let (bin, program) = (root.join("bin"), format!("rpi{EXE_SUFFIX}"));
    let (installed, backup) = (
        bin.join(&program),
        bin.join(format!("rpi-previous{EXE_SUFFIX}")),
    );

    let replaces_another = is_another_rpi(&installed);
    if replaces_another {
        eprintln!(
            "warning: this replaces {}, which is not built on this host; a copy is kept as {}",
            installed.display(),
            backup.display()
        );
        ensure!(options.yes || confirm()?, "nothing was installed");
    }

    let install = |mut command: Command, target: PathBuf| {
        command.args(["--locked", "--force", "--root"]).arg(&root);
        command.args(options.debug.then_some("--debug"));
        run(command.arg("--target-dir").arg(target))
    };
    let mut rpi_ext = cargo();
    rpi_ext.args(["install", "--path", "crates/cli"]);
    install(rpi_ext, target_dir(""))?;

    rpi::lock_to_this_host()?;
    if replaces_another {
        fs::copy(&installed, &backup)
            .with_context(|| format!("cannot write {}", backup.display()))?;
    }
    let mut rpi = rpi::patched_cargo("install")?;
    rpi.args(["--path", ".", "--bin", "rpi"]);
    rpi.args(options.debug.then_some("--no-default-features"));
    install(rpi, target_dir("rpi/build"))?;

    let search = env::var_os("PATH").unwrap_or_default();
    let mut on_path = env::split_paths(&search).map(|folder| folder.join(&program));
    match on_path.find(|candidate| candidate.is_file()) {
        Some(first) if fs::canonicalize(&first)? == fs::canonicalize(&installed)? => {}
        Some(first) => eprintln!(
            "warning: typing `rpi` still runs {}; remove it, or put {} before it in PATH",
            first.display(),
            bin.display()
        ),
        None => eprintln!("warning: {} is not in PATH; add it", bin.display()),
    }
    println!(
        "Installed rpi and rpi-ext in {}. Run `rpi-ext doctor` to check them.",
        bin.display()
    );
    Ok(())
}

/// Whether there is a file at `path` that is not an `rpi` built on this host.
fn is_another_rpi(path: &Path) -> bool {
    fs::read(path).is_ok_and(|bytes| !String::from_utf8_lossy(&bytes).contains(HOST_MARK))
}

/// Asks a user at a terminal. A script goes on, since the old program is kept.
fn confirm() -> Result<bool> {
    if !io::stdin().is_terminal() {
        return Ok(true);
    }
    eprint!("Go on? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}
