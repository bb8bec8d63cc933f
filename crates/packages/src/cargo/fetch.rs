//! Copying a registry crate into a workspace of its own.
//!
//! Cargo ignores the `Cargo.lock` of a dependency, and a plugin often no longer compiles with the
//! newest SDK that its manifest allows. So it is built from a copy, where its lock file counts.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use cargo_metadata::Package;
use walkdir::WalkDir;

use super::Cargo;
use super::locate::{folder_of, is_plugin};
use crate::error::At;
use crate::{CrateSpec, Error, Result};

/// As with `cargo install`, a crate does not choose the toolchain or Cargo's settings.
const LEFT_OUT: [&str; 3] = [".cargo", "rust-toolchain", "rust-toolchain.toml"];

impl Cargo {
    /// Puts the source of a registry crate in `{folder}/{name}-{version}`, unless it is there
    /// already, and returns that path. It builds with the `Cargo.lock` that it ships, if any.
    ///
    /// # Errors
    /// If the registry has no such plugin or cannot be reached, or `folder` cannot be written.
    pub fn fetch(&self, spec: &CrateSpec, folder: impl AsRef<Path>) -> Result<PathBuf> {
        self.fetch_if(is_plugin, spec, folder.as_ref())
    }

    /// [`fetch`](Self::fetch) for a library crate that need not be a plugin, such as a host.
    ///
    /// # Errors
    /// If the registry has no such crate or cannot be reached, or `folder` cannot be written.
    pub fn fetch_any(&self, spec: &CrateSpec, folder: impl AsRef<Path>) -> Result<PathBuf> {
        self.fetch_if(|_| true, spec, folder.as_ref())
    }

    fn fetch_if(
        &self,
        is_wanted: fn(&Package) -> bool,
        spec: &CrateSpec,
        folder: &Path,
    ) -> Result<PathBuf> {
        fs::create_dir_all(folder).at("create", folder)?;
        let scratch = tempfile::tempdir_in(folder).at("write in", folder)?;
        let package = self.download(spec, scratch.path())?.filter(is_wanted);
        let package = package.ok_or_else(|| Error::NotAPlugin(spec.name.clone()))?;
        let destination = folder.join(format!("{}-{}", package.name, package.version));
        if destination.exists() {
            return Ok(destination);
        }
        let copy = scratch.path().join("copy");
        copy_source(folder_of(&package), &copy)?;
        match fs::rename(&copy, &destination) {
            // Another process has fetched the same version meanwhile.
            Err(_) if destination.exists() => {}
            renamed => renamed.at("create", &destination)?,
        }
        Ok(destination)
    }

    /// Depends on the crate from a throwaway one, so that Cargo says where it has put the source.
    fn download(&self, spec: &CrateSpec, scratch: &Path) -> Result<Option<Package>> {
        let CrateSpec { name, versions } = spec;
        let manifest = format!(
            "[workspace]\n\
             [package]\nname = \"rpi-ext-install\"\nedition = \"2021\"\n\
             [lib]\npath = \"lib.rs\"\n\
             [dependencies]\n{name} = {{ version = \"{versions}\", default-features = false }}\n"
        );
        fs::write(scratch.join("Cargo.toml"), manifest).at("write in", scratch)?;
        let graph = self.graph(scratch, &format!("fetch {spec}"))?;
        let packages = graph.packages.into_iter();
        Ok(packages
            .filter(|package| package.name == name && package.source.is_some())
            .filter(|package| versions.matches(&package.version))
            .max_by(|a, b| a.version.cmp(&b.version)))
    }
}

fn copy_source(from: &Path, to: &Path) -> Result<()> {
    let entries = WalkDir::new(from).into_iter().filter_entry(|entry| {
        entry.depth() != 1 || !LEFT_OUT.iter().any(|name| entry.file_name() == *name)
    });
    for entry in entries {
        let entry = entry.at("read", from)?;
        let target = to.join(entry.path().strip_prefix(from).unwrap_or(entry.path()));
        if entry.file_type().is_dir() {
            fs::create_dir_all(&target).at("create", &target)?;
        } else {
            fs::copy(entry.path(), &target).at("copy", entry.path())?;
        }
    }
    // Publishing removes this table. Without it the copy would join a workspace above it.
    let manifest = to.join("Cargo.toml");
    let opened = File::options().append(true).open(&manifest);
    opened
        .and_then(|mut file| file.write_all(b"\n[workspace]\n"))
        .at("write", &manifest)
}
