//! Writes a new plugin crate from the files in `template/`.
//!
//! The template is a whole plugin with every [`Example`], so the workspace can lint it. A new
//! crate gets only the examples that were asked for.

use std::fs;
use std::path::Path;

use crate::error::At;
use crate::spec::check_name;
use crate::{Cargo, Error, Result};

/// Pairs each path in the template with its text.
macro_rules! template {
    ($($path:literal),+) => {
        [$(($path, include_str!(concat!("../template/", $path)))),+]
    };
}

const MANIFEST: &str = include_str!("../template/Cargo.toml.in");
const README: &str = include_str!("../template/README.md.in");
const LIB: &str = include_str!("../template/src/lib.rs");
const WORKFLOW: &str = include_str!("../template/ci.yml");
const COPIED: [(&str, &str); 10] = template![
    "src/rpi/command.rs",
    "src/rpi/context.rs",
    "src/rpi/dialog.rs",
    "src/rpi/event.rs",
    "src/rpi/load.rs",
    "src/rpi/mod.rs",
    "src/rpi/plugin.rs",
    "src/rpi/provider.rs",
    "src/rpi/tool.rs",
    "tests/hello.txt"
];

/// A module, with a test, that a new crate can have beside its tool.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Example {
    /// A slash command that asks the user a question.
    Command,
    /// A handler that approves tool calls.
    Guard,
    /// A provider with one model.
    Provider,
}

impl Example {
    /// Every example.
    pub const ALL: &[Self] = &[Self::Command, Self::Guard, Self::Provider];

    /// The name of its module.
    pub fn name(self) -> &'static str {
        match self {
            Self::Command => "command",
            Self::Guard => "guard",
            Self::Provider => "provider",
        }
    }

    fn files(self) -> [(&'static str, &'static str); 2] {
        match self {
            Self::Command => template!["src/command.rs", "tests/command.txt"],
            Self::Guard => template!["src/guard.rs", "tests/guard.txt"],
            Self::Provider => template!["src/provider.rs", "tests/provider.txt"],
        }
    }

    /// Whether this line of the template's `lib.rs` declares or registers the example.
    fn owns(self, line: &str) -> bool {
        let (name, line) = (self.name(), line.trim());
        line == format!("mod {name};") || line == format!("{name}::register(plugin);")
    }
}

/// Writes a plugin crate with one tool, `hello`, and a test of it. It is named after `folder`.
///
/// # Errors
/// If that name does not suit a crate, or `folder` holds anything or cannot be written.
pub fn scaffold(folder: impl AsRef<Path>) -> Result<()> {
    scaffold_with(folder, &[])
}

/// Writes the crate of [`scaffold`], with `examples` added.
///
/// # Errors
/// As for [`scaffold`].
pub fn scaffold_with(folder: impl AsRef<Path>, examples: &[Example]) -> Result<()> {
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

    let write = |file: &str, text: &str| {
        let path = folder.join(file);
        let parent = path.parent().unwrap_or(folder);
        fs::create_dir_all(parent).at("create", parent)?;
        fs::write(&path, text).at("write", &path)
    };
    let manifest = MANIFEST.replace("{{name}}", &name);
    write("Cargo.toml", &manifest)?;
    write("README.md", &README.replace("{{name}}", &name))?;
    write("src/lib.rs", &lib_with(examples))?;
    write(".gitignore", "/target\n")?;
    write(".github/workflows/ci.yml", WORKFLOW)?;
    let chosen = examples.iter().flat_map(|example| example.files());
    for (file, text) in COPIED.into_iter().chain(chosen) {
        write(file, text)?;
    }
    // Below a workspace that does not list it, a crate builds only as a workspace of its own.
    if let Err(Error::Cargo { .. }) = Cargo::new().members(folder, "read the new crate") {
        write("Cargo.toml", &format!("{manifest}\n[workspace]\n"))?;
    }
    Ok(())
}

/// The template's `lib.rs`, without the lines of the examples that were not chosen.
fn lib_with(examples: &[Example]) -> String {
    let left_out = || Example::ALL.iter().filter(|it| !examples.contains(it));
    LIB.split_inclusive('\n')
        .filter(|line| !left_out().any(|example| example.owns(line)))
        .collect()
}
