use std::fs;
use std::path::Path;

use crate::error::At;
use crate::spec::check_name;
use crate::{Cargo, Error, Result};

const MANIFEST: &str = include_str!("../template/Cargo.toml.in");
const FILES: [(&str, &str); 4] = [
    ("Cargo.toml", MANIFEST),
    ("README.md", include_str!("../template/README.md.in")),
    ("src/lib.rs", include_str!("../template/lib.rs")),
    (".gitignore", "/target\n"),
];

/// Writes a plugin crate with one tool, `hello`. It is named after `folder`.
///
/// # Errors
/// If that name does not suit a crate, or `folder` holds anything or cannot be written.
pub fn scaffold(folder: impl AsRef<Path>) -> Result<()> {
    let folder = folder.as_ref();
    let name = folder
        .file_name()
        .unwrap_or(folder.as_os_str())
        .to_string_lossy();
    if check_name(&name).is_err() || !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return Err(Error::BadNewName(name.into()));
    }
    let is_empty = fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    if folder.exists() && !is_empty {
        return Err(Error::Exists(folder.to_owned()));
    }

    let write = |file: &str, template: &str| {
        let path = folder.join(file);
        fs::write(&path, template.replace("{{name}}", &name)).at("write", &path)
    };
    fs::create_dir_all(folder.join("src")).at("create", folder)?;
    FILES
        .iter()
        .try_for_each(|(file, template)| write(file, template))?;
    // Below a workspace that does not list it, a crate builds only as a workspace of its own.
    if let Err(Error::Cargo { .. }) = Cargo::new().members(folder, "read the new crate") {
        write("Cargo.toml", &format!("{MANIFEST}\n[workspace]\n"))?;
    }
    Ok(())
}
