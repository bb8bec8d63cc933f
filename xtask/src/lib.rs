//! The builds that tests and development tasks need.

pub mod corpus;
pub mod cross;
pub mod rpi;
pub mod wine;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

/// The well-behaved plugins in `test-plugins/`.
pub const SAMPLES: [&str; 5] = [
    "sample-count",
    "sample-observer",
    "sample-patcher",
    "sample-provider",
    "sample-timer",
];

/// The workspace's folder.
pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .parent()
        .expect("xtask is in the workspace")
}

/// A folder for builds other than the workspace's own.
pub fn target_dir(name: &str) -> PathBuf {
    let chosen = env::var_os("CARGO_TARGET_DIR").map(PathBuf::from);
    root()
        .join(chosen.unwrap_or_else(|| "target".into()))
        .join(name)
}

/// Cargo, in the workspace's folder.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(root());
    // Cargo sets these for us. Build scripts watch them, and would run again and again.
    for (name, _) in env::vars_os() {
        if name
            .to_str()
            .is_some_and(|n| n.starts_with("CARGO_PKG_") || n.starts_with("CARGO_MANIFEST_"))
        {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs a command to its end.
///
/// # Errors
/// If it cannot start, or fails.
pub fn run(command: &mut Command) -> Result<()> {
    let status = command
        .status()
        .with_context(|| format!("cannot start {command:?}"))?;
    let arguments: Vec<_> = command.get_args().collect();
    let program = command.get_program().display();
    ensure!(status.success(), "{program} {arguments:?} failed: {status}");
    Ok(())
}

/// Builds everything in `test-plugins/`, and gives the folder of the libraries.
///
/// # Errors
/// If the build fails.
pub fn build_plugins() -> Result<PathBuf> {
    let (mut build, target) = (cargo(), target_dir("plugins"));
    build
        .args(["build", "--quiet", "--target-dir"])
        .arg(&target);
    if cfg!(windows) {
        // The libraries in `dlls` are examples, because a package can have only one of its own.
        build.args(["--lib", "--examples"]);
    }
    for entry in fs::read_dir(root().join("test-plugins"))? {
        build.arg("--package").arg(entry?.file_name());
    }
    run(&mut build)?;
    Ok(target.join("debug"))
}
