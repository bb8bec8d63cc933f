//! Where a plugin's code comes from, and how a record says so.
//!
//! All that an update needs is in the record's `source`, because `rpi` drops keys that it does not
//! know. `rpi` takes any `source` but its own for a local path, and leaves such a package alone.

use std::path::{Path, PathBuf};

use crate::{CrateSpec, Error, Package, Result};

/// Where a plugin's code comes from.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Source {
    /// Cargo's registry.
    Registry(CrateSpec),
    /// A local crate or workspace, as for [`Cargo::locate`](crate::Cargo::locate).
    Path {
        /// The crate or workspace.
        folder: PathBuf,
        /// The crate to build, if the workspace has several.
        package: Option<String>,
    },
    /// A git repository.
    Git {
        /// Whatever `git clone` takes.
        url: String,
        /// A branch, tag or commit. `None` means the default branch.
        rev: Option<String>,
        /// The crate to build, if the repository has several.
        package: Option<String>,
    },
}

impl Source {
    /// The source in which to look for a newer build of `installed`.
    ///
    /// # Errors
    /// If `rpi` downloaded the package ready-built, or its folder was recorded as a relative path.
    pub fn of(installed: &Package) -> Result<Self> {
        let name = &installed.name;
        let Some(source) = &installed.source else {
            return Ok(Self::Registry(CrateSpec::new(name, None)?));
        };
        let package = Some(name.clone());
        if let Some((place, _commit)) = split_git(source) {
            // A git ref cannot contain `?`.
            let (url, rev) = match place.rsplit_once("?rev=") {
                Some((url, rev)) => (url.into(), Some(rev.into())),
                None => (place.into(), None),
            };
            return Ok(Self::Git { url, rev, package });
        }
        if Path::new(source).is_absolute() {
            let folder = source.into();
            return Ok(Self::Path { folder, package });
        }
        let (reason, remedy) = if source.starts_with("prebuilt:") {
            (
                "is a release that `rpi` downloaded".into(),
                format!("run `rpi package update {name}`"),
            )
        } else {
            (
                format!("came from `{source}`, which is no absolute path"),
                format!("run `rpi-ext install {name} --force --path DIR` once"),
            )
        };
        Err(Error::NoUpdateSource {
            name: name.clone(),
            reason,
            remedy,
        })
    }
}

impl Package {
    /// The commit that it was built from, if it came from git.
    pub fn commit(&self) -> Option<&str> {
        split_git(self.source.as_deref()?).map(|(_, commit)| commit)
    }
}

/// The `source` of a package from git, in the form that `Cargo.lock` uses.
pub(crate) fn git_record(url: &str, rev: Option<&str>, commit: &str) -> String {
    match rev {
        Some(rev) => format!("git+{url}?rev={rev}#{commit}"),
        None => format!("git+{url}#{commit}"),
    }
}

/// Splits the `source` of a package from git into the URL with its revision, and the commit.
pub(crate) fn split_git(source: &str) -> Option<(&str, &str)> {
    source.strip_prefix("git+")?.rsplit_once('#')
}
