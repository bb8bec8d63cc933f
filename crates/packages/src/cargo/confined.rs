//! Building in the sandbox, because build scripts and macros run a stranger's code too.
//!
//! Cargo first downloads the dependencies, which runs none of that code. The build then has no
//! network, reads only the toolchain and the sources, and writes only a folder of its own.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use rpi_ext_process::Confinement;
use tempfile::TempDir;

use super::locate::folder_of;
use super::{Cargo, PluginCrate, cargo_home, run};
use crate::error::At;
use crate::{Error, Result};

/// The starts of the names of variables that choose the toolchain or how it builds. Cargo's other
/// variables are left out, because some hold tokens.
const BUILD_VARIABLES: [&str; 10] = [
    "CARGO_BUILD_JOBS",
    "CARGO_BUILD_RUSTFLAGS",
    "CARGO_ENCODED_RUSTFLAGS",
    "CARGO_HOME",
    "CARGO_PROFILE_",
    "CARGO_TERM_",
    "PKG_CONFIG_PATH",
    "RUSTFLAGS",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
];

/// Cargo's home folder may lie in one that every build reads, as `/usr/local/cargo` does.
const CREDENTIALS: [&str; 2] = ["credentials.toml", "credentials"];

/// What a build needs in Cargo's home folder.
const IN_CARGO_HOME: [&str; 5] = ["bin", "registry", "git", "config.toml", "config"];

impl Cargo {
    /// Downloads what `plugin` needs. Gives a Cargo that builds it confined, and the new folder in
    /// which it does so.
    ///
    /// `download` is the folder of a crate from the registry or git. Such a crate cannot make
    /// other folders readable by naming them as its dependencies.
    pub(crate) fn confined_for(
        &self,
        plugin: &PluginCrate,
        download: Option<&Path>,
    ) -> Result<(Self, TempDir)> {
        let cargo = self.clone().with_user_settings();
        let task = format!("fetch the dependencies of {}", plugin.name);
        // The download of the dependencies is not confined, and would write wherever this leads.
        let lock_file = plugin.workspace.join("Cargo.lock");
        if lock_file.is_symlink() {
            return Err(Error::Irregular(lock_file));
        }
        let mut readable = cargo.toolchain(plugin, &task)?;
        readable.push(download.unwrap_or(&plugin.workspace).to_owned());
        for package in cargo.graph(&plugin.folder, &task)?.packages {
            let folder = folder_of(&package);
            if package.source.is_none() {
                readable.extend(download.is_none().then(|| folder.to_owned()));
            } else if folder.join(".cargo-checksum.json").exists() {
                // Cargo reads every crate in a folder of vendored sources.
                let vendored = folder.parent().filter(|_| !is_in_cargo_home(folder));
                readable.extend(vendored.map(Path::to_owned));
            }
        }

        // The build gets a new folder, so that it cannot spoil what other builds will run.
        let parent = self.chosen_target()?.unwrap_or_else(env::temp_dir);
        std::fs::create_dir_all(&parent).at("create", &parent)?;
        let target = TempDir::with_prefix_in("rpi-ext-build-", &parent).at("write in", &parent)?;
        let credentials = cargo_home().map(|home| CREDENTIALS.map(|name| home.join(name)));
        let confinement = (credentials.into_iter().flatten())
            .fold(Confinement::new(), Confinement::hide)
            .write(target.path())
            .temp_in(target.path());
        let confined = Self {
            confinement: Some(readable.into_iter().fold(confinement, Confinement::read)),
            ..cargo.offline(true).target_dir(target.path())
        };
        Ok((confined, target))
    }

    /// The programs, caches and settings that Cargo reads in any build.
    fn toolchain(&self, plugin: &PluginCrate, task: &str) -> Result<Vec<PathBuf>> {
        let folder = self.settings_from.as_deref().unwrap_or(&plugin.folder);
        let mut rustc = Command::new("rustc");
        let sysroot = run(rustc.args(["--print", "sysroot"]).current_dir(folder), task)?;
        let mut paths = vec![String::from_utf8_lossy(&sysroot).trim().into()];

        let rustup_home = env::var_os("RUSTUP_HOME").map(PathBuf::from);
        paths.extend(rustup_home.or_else(|| Some(env::home_dir()?.join(".rustup"))));
        paths.extend(env::var_os("CARGO").map(PathBuf::from));
        paths.extend(
            cargo_home()
                .iter()
                .flat_map(|home| IN_CARGO_HOME.map(|n| home.join(n))),
        );
        let settings = folder.ancestors();
        paths.extend(settings.flat_map(|above| super::SETTINGS.map(|name| above.join(name))));
        Ok(paths)
    }
}

/// Confines `command`, a build in `target`. The result must be kept until the command has ended.
pub(super) fn confine(
    command: &mut Command,
    confinement: &Confinement,
    target: &Path,
) -> Result<rpi_ext_process::Confined> {
    let is_passed = |name: &str| BUILD_VARIABLES.iter().any(|start| name.starts_with(start));
    command.envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed)));
    // These override the user's settings. A wrapper such as sccache needs its own cache and server.
    command
        .env("RUSTC_WRAPPER", "")
        .env("RUSTC_WORKSPACE_WRAPPER", "");
    command.env("CARGO_BUILD_BUILD_DIR", target);
    confinement.apply(command).map_err(no_sandbox)
}

/// Refuses a system that cannot confine a build.
pub(crate) fn check_support() -> Result<()> {
    rpi_ext_process::sandbox_support().map_err(no_sandbox)
}

fn no_sandbox(error: rpi_ext_process::SandboxError) -> Error {
    Error::NoSandbox(error.to_string())
}

fn is_in_cargo_home(folder: &Path) -> bool {
    cargo_home().is_some_and(|home| {
        IN_CARGO_HOME
            .iter()
            .any(|n| folder.starts_with(home.join(n)))
    })
}
