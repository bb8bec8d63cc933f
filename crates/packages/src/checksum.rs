//! Checksums of files and of sources, as SHA-256 in hex.

use std::fs::File;
use std::io;
use std::path::Path;

use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use crate::Result;
use crate::error::At;

pub(crate) fn of_file(path: &Path) -> Result<String> {
    let mut hasher = Sha256::new();
    let copied = File::open(path).and_then(|mut file| io::copy(&mut file, &mut hasher));
    copied.at("read", path)?;
    Ok(format!("{:x}", hasher.finalize()))
}

/// Covers the names and contents of the files below `folder` whose first component `is_wanted`.
/// Hidden files are left out, because Cargo and editors add their own.
pub(crate) fn of_tree(folder: &Path, is_wanted: impl Fn(&str) -> bool) -> Result<String> {
    let counts = |entry: &DirEntry| {
        let name = entry.file_name().to_string_lossy();
        !name.starts_with('.') && (entry.depth() > 1 || is_wanted(&name))
    };
    let mut hasher = Sha256::new();
    let entries = WalkDir::new(folder).min_depth(1).sort_by_file_name();
    for entry in entries.into_iter().filter_entry(counts) {
        let path = entry.at("read", folder)?.into_path();
        if path.is_file() {
            let relative = path.strip_prefix(folder).unwrap_or(&path).to_string_lossy();
            hasher.update(relative.replace('\\', "/"));
            hasher.update(format!("\0{}", of_file(&path)?));
        }
    }
    Ok(format!("{:x}", hasher.finalize()))
}

pub(crate) fn is_valid(checksum: &str) -> bool {
    checksum.len() == 64 && is_hex(checksum)
}

pub(crate) fn is_hex(text: &str) -> bool {
    text.bytes()
        .all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'))
}
