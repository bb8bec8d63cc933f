use std::cmp::Ordering;
use std::path::Path;

use semver::Version;
use serde::{Deserialize, Serialize};

/// The record of an installed package.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(expecting = "a package with `name` and `version`")]
#[non_exhaustive]
pub struct Package {
    /// The crate's name.
    pub name: String,
    /// The crate's version.
    pub version: String,
    /// `None` for a build from the registry, else `prebuilt:{repository}` or a path as it was typed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    /// The file names of its libraries. Old records have none; see [`Package::owns`].
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<String>,
}

impl Package {
    /// Whether the library named `file` in the store's folder is this package's.
    pub fn owns(&self, file: &str) -> bool {
        if self.artifacts.is_empty() {
            return is_named_after(file, &self.name);
        }
        self.artifacts.iter().any(|own| is_same_file(own, file))
    }

    /// `None` if the recorded version is not semver.
    pub(super) fn compare(&self, other: &Version) -> Option<Ordering> {
        Some(Version::parse(&self.version).ok()?.cmp_precedence(other))
    }
}

pub(super) fn is_same_file(a: &str, b: &str) -> bool {
    a == b || cfg!(windows) && a.eq_ignore_ascii_case(b)
}

/// One path component with the extension of a library.
pub(super) fn is_library_name(file: &str) -> bool {
    let extension = Path::new(file).extension().unwrap_or_default();
    !file.contains(['/', '\\', ':', '\0'])
        && ["so", "dylib", "dll", "pyd"]
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
}

/// `rpi`'s rule for a library that no record lists.
pub(super) fn is_named_after(file: &str, package: &str) -> bool {
    let plain = |name: &str| name.to_lowercase().replace('-', "_");
    let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
    is_library_name(file) && plain(stem.trim_start_matches("lib")) == plain(package)
}
