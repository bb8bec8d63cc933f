//! The parts of `rpi`'s JSON files that say where plugins are.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

/// `settings.json`.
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

/// `packages.json`.
#[derive(Default, Deserialize)]
#[serde(expecting = "an object with `packages`")]
pub(crate) struct Packages {
    #[serde(default)]
    pub(crate) packages: Vec<Package>,
}

#[derive(Deserialize)]
pub(crate) struct Package {
    pub(crate) name: String,
}

/// `trust.json`: the user's decision for each project folder.
pub(crate) type Trust = HashMap<PathBuf, Option<bool>>;

/// A missing or blank file says nothing. Comments are allowed, as in `rpi`.
pub(crate) fn read<T: DeserializeOwned + Default>(path: &Path) -> io::Result<T> {
    let text = crate::text_file::read(path)?;
    if text.trim().is_empty() {
        return Ok(T::default());
    }
    Ok(serde_json::from_reader(json_comments::StripComments::new(
        text.as_bytes(),
    ))?)
}
