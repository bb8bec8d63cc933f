//! The parts of `rpi`'s JSON files that say where plugins are.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;

const MAX_FILE_BYTES: u64 = 16 << 20;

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
    let mut bytes = Vec::new();
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(T::default()),
        opened => opened?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?,
    };
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other(format!(
            "it is over {MAX_FILE_BYTES} bytes"
        )));
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(&bytes);
    if text.trim().is_empty() {
        return Ok(T::default());
    }
    Ok(serde_json::from_reader(json_comments::StripComments::new(
        text.as_bytes(),
    ))?)
}
