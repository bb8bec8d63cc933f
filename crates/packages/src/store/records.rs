//! `native-packages.json`.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use serde_json::value::RawValue;

use super::package::{Package, is_library_name};
use crate::error::At;
use crate::{Error, Result};

const MAX_FILE_BYTES: u64 = 16 << 20;

/// Each record keeps its text, so one that we do not replace is written back as it was.
#[derive(Default)]
pub(super) struct Records(Vec<(Package, String)>);

impl Records {
    /// A missing file has no records.
    pub(super) fn read(path: &Path) -> Result<Self> {
        let mut bytes = Vec::new();
        match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Self::default()),
            opened => opened.and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)),
        }
        .at("read", path)?;
        Self::parse(&bytes).map_err(|cause| Error::Damaged {
            path: path.to_owned(),
            cause,
        })
    }

    fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() as u64 > MAX_FILE_BYTES {
            return Err(format!("it is over {MAX_FILE_BYTES} bytes"));
        }
        let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(bytes);
        if is_malformed {
            return Err(format!("it is not valid {}", encoding.name()));
        }
        if text.trim().is_empty() {
            return Err("it is empty".into());
        }
        let packages: Vec<Package> = serde_json::from_str(&text).map_err(|e| e.to_string())?;
        let texts: Vec<&RawValue> = serde_json::from_str(&text).map_err(|e| e.to_string())?;
        for Package {
            name, artifacts, ..
        } in &packages
        {
            if let Some(file) = artifacts.iter().find(|file| !is_library_name(file)) {
                return Err(format!("{file:?} of {name:?} is no library's file name"));
            }
        }
        let texts = texts.into_iter().map(|raw| raw.get().to_owned());
        Ok(Self(packages.into_iter().zip(texts).collect()))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Package> {
        self.0.iter().map(|(package, _)| package)
    }

    pub(super) fn get(&self, name: &str) -> Option<&Package> {
        self.iter().find(|package| package.name == name)
    }

    /// A package, other than the one named `except`, that owns `file`.
    pub(super) fn other_owner(&self, file: &str, except: &str) -> Option<&Package> {
        self.iter()
            .find(|package| package.name != except && package.owns(file))
    }

    pub(super) fn remove(&mut self, name: &str) {
        self.0.retain(|(package, _)| package.name != name);
    }

    pub(super) fn set(&mut self, package: Package) {
        self.remove(&package.name);
        let text = format!("{:#}", serde_json::json!(package)).replace('\n', "\n  ");
        self.0.push((package, text));
        self.0.sort_by(|(a, _), (b, _)| a.name.cmp(&b.name));
    }

    /// `None` if there are no records, and so no file.
    pub(super) fn to_json(&self) -> Option<String> {
        let texts: Vec<&str> = self.0.iter().map(|(_, text)| text.as_str()).collect();
        (!texts.is_empty()).then(|| format!("[\n  {}\n]\n", texts.join(",\n  ")))
    }
}
