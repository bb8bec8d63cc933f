//! Reads the parts of `rpi`'s JSON files that say where plugins are.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// The part of a `settings.json` that names plugin folders.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object of settings")]
pub(crate) struct Settings {
    #[serde(default, rename = "extensionDirs", alias = "extensions")]
    extension_dirs: Option<Vec<String>>,
}

impl Settings {
    pub(crate) fn folders(&self, base: &Path) -> impl Iterator<Item = PathBuf> {
        let entries = self
            .extension_dirs
            .iter()
            .flatten()
            .map(|entry| entry.trim());
        entries
            .filter(|entry| !entry.is_empty())
            .map(move |entry| base.join(entry))
    }
}

/// A project's `packages.json`, which lists the packages that are linked into it.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object with `packages`")]
pub(crate) struct Packages {
    #[serde(default)]
    pub(crate) packages: Vec<Package>,
}

/// The record of a package, in `packages.json` or in the user's `native-packages.json`.
#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
    /// The file names of its current libraries.
    #[serde(default)]
    pub(crate) artifacts: Vec<String>,
}

/// `trust.json`: the user's decision for each project folder.
pub(crate) type Trust = HashMap<PathBuf, Option<bool>>;

/// Reads a JSON file that may have comments. A missing or blank file gives the default value.
pub(crate) fn read<T: DeserializeOwned + Default>(path: &Path) -> io::Result<T> {
    let text = crate::text_file::read(path)?;
    if text.trim().is_empty() {
        return Ok(T::default());
    }
    Ok(serde_json::from_reader(json_comments::StripComments::new(
        text.as_bytes(),
    ))?)
}
