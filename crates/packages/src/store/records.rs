//! Reading and writing `native-packages.json`, without losing keys that a later `rpi` added.

use std::collections::BTreeMap;
use std::path::Path;

use rpi_ext_config::store_layout::is_library_name;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Package, files};
use crate::{Error, Result};

/// The keys that describe a build, and so are rewritten when the build is replaced.
const BUILD_KEYS: [&str; 5] = ["name", "version", "source", "prebuilt", "artifacts"];

/// The contents of the file.
#[derive(Default)]
pub(super) struct Records(Vec<Record>);

struct Record {
    package: Package,
    /// The record as it was read, which is written back unchanged.
    text: String,
}

/// What `rpi` records about a release that it downloaded.
#[derive(Default, Deserialize)]
pub(super) struct Prebuilt {
    pub(super) library_sha256: Option<String>,
    /// The sidecars: data files that were installed beside the library.
    #[serde(default)]
    pub(super) assets: Vec<Asset>,
}

#[derive(Deserialize)]
pub(super) struct Asset {
    pub(super) path: String,
    pub(super) sha256: Option<String>,
}

impl Records {
    /// Reads the file. A missing file has no records.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let Some(text) = files::read_text(path)? else {
            return Ok(Self::default());
        };
        Self::parse(&text).map_err(|cause| Error::Damaged {
            path: path.to_owned(),
            cause,
        })
    }

    fn parse(text: &str) -> Result<Self, String> {
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        let packages: Vec<Package> = serde_json::from_str(text).map_err(|e| e.to_string())?;
        let texts: Vec<&RawValue> = serde_json::from_str(text).map_err(|e| e.to_string())?;
        for Package {
            name, artifacts, ..
        } in &packages
        {
            if let Some(file) = artifacts.iter().find(|file| !is_library_name(file)) {
                return Err(format!("{file:?} of {name:?} is no library's file name"));
            }
        }
        let records = packages
            .into_iter()
            .zip(texts)
            .map(|(package, raw)| Record {
                package,
                text: raw.get().to_owned(),
            });
        Ok(Self(records.collect()))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Package> {
        self.0.iter().map(|record| &record.package)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Package> {
        self.iter().find(|package| package.name == name)
    }

    /// The package that a user means by `name`. The exact name of a crate beats other spellings.
    pub(super) fn find(&self, name: &str) -> Result<Option<&Package>> {
        let meant: Vec<_> = self.iter().filter(|p| p.is_called(name)).collect();
        match (self.get(name), &meant[..]) {
            (Some(package), _) | (None, &[package]) => Ok(Some(package)),
            (None, []) => Ok(None),
            (None, _) => Err(Error::AmbiguousName {
                name: name.into(),
                packages: meant.iter().map(|p| p.name.clone()).collect(),
            }),
        }
    }

    /// A package, other than the one named `except`, that owns `file`.
    pub(super) fn other_owner(&self, file: &str, except: &str) -> Option<&Package> {
        self.iter()
            .find(|package| package.name != except && package.owns(file))
    }

    /// The `prebuilt` key of the package `name`. It is empty for a package built from source.
    pub(super) fn prebuilt(&self, name: &str) -> Prebuilt {
        let prebuilt = self.keys_of(name).remove("prebuilt");
        let parsed = prebuilt.and_then(|raw| serde_json::from_str(raw.get()).ok());
        parsed.unwrap_or_default()
    }

    fn keys_of(&self, name: &str) -> BTreeMap<String, Box<RawValue>> {
        let record = self.0.iter().find(|record| record.package.name == name);
        let keys = record.and_then(|record| serde_json::from_str(&record.text).ok());
        keys.unwrap_or_default()
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.retain(|record| record.package.name != name);
    }

    /// Adds or replaces a record. Unknown keys of the old record carry over.
    pub(super) fn set(&mut self, package: Package) {
        #[derive(Serialize)]
        struct Merged<'a> {
            #[serde(flatten)]
            package: &'a Package,
            #[serde(flatten)]
            unknown: BTreeMap<String, Box<RawValue>>,
        }
        let mut unknown = self.keys_of(&package.name);
        unknown.retain(|key, _| !BUILD_KEYS.contains(&key.as_str()));
        let merged = Merged {
            package: &package,
            unknown,
        };
        // Writing the record as an array's element gives it the indentation of the file.
        let array = serde_json::to_string_pretty(&[merged]).expect("every key is a string");
        let text = array.trim_matches(['[', ']', ' ', '\n']).to_owned();
        self.remove(&package.name);
        self.0.push(Record { package, text });
        self.0.sort_by(|a, b| a.package.name.cmp(&b.package.name));
    }

    /// The file's new text. Gives `None` if there are no records, because `rpi` then has no file.
    pub(super) fn to_json(&self) -> Option<String> {
        let texts: Vec<&str> = self.0.iter().map(|record| record.text.as_str()).collect();
        (!texts.is_empty()).then(|| format!("[\n  {}\n]\n", texts.join(",\n  ")))
    }
}
