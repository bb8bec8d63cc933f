//! The home and the project of one test, which are removed when it ends.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use anyhow::{Context, Result};
use rpi_ext_base::file::ScratchDir;
use serde::{Deserialize, Serialize};

/// These lead into the author's own home. Without them, programs look in the scratch one.
const REMOVED_VARIABLES: [&str; 6] = [
    "RPI_CODING_AGENT_DIR",
    "RPI_EVENT_LOG_PATH",
    "XDG_CACHE_HOME",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_STATE_HOME",
];
/// The variables that lead to the home on Windows, each with its folder there.
const WINDOWS_VARIABLES: [(&str, &str); 2] = [
    ("APPDATA", r"AppData\Roaming"),
    ("LOCALAPPDATA", r"AppData\Local"),
];
/// A plugin that runs Cargo still needs the toolchain, which is in these folders of the real home.
const TOOLCHAIN_VARIABLES: [(&str, &str); 2] =
    [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")];
const COPY_DIR: &str = "RPI_EXT_COPY_DIR";

pub(super) struct Scratch {
    pub(super) paths: Placeholders,
    /// The host runs its copies of the library here, since the temporary folder may be `noexec`.
    copies: ScratchDir,
    _folder: ScratchDir,
}

/// The scratch paths. They differ from run to run, so a transcript has words in their place.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Placeholders {
    project: PathBuf,
    home: PathBuf,
}

impl Scratch {
    /// For `tests/NAME.txt`, the project starts as a copy of `tests/NAME`, and the home as one of
    /// `tests/NAME.home`, if they exist.
    pub(super) fn new(test: &Path, library: &Path) -> Result<Self> {
        let make_in = |parent: &Path| {
            let folder = ScratchDir::new_in(parent);
            folder.with_context(|| format!("cannot make a folder in {}", parent.display()))
        };
        let folder = make_in(&env::temp_dir())?;
        let root = dunce::canonicalize(folder.path())?;
        let (project, home) = (root.join("project"), root.join("home"));
        for (extension, target) in [("", &project), ("home", &home)] {
            fs::create_dir(target).with_context(|| format!("cannot make {}", target.display()))?;
            let fixtures = test.with_extension(extension);
            if fixtures.is_dir() {
                let copied = copy_folder(&fixtures, target);
                copied.with_context(|| format!("cannot copy {}", fixtures.display()))?;
            }
        }
        Ok(Self {
            paths: Placeholders { project, home },
            copies: make_in(library.parent().unwrap_or(&root))?,
            _folder: folder,
        })
    }

    /// Makes `command` run in the project, as the user of the home.
    pub(super) fn enter(&self, command: &mut Command) {
        let Placeholders { project, home } = &self.paths;
        command
            .current_dir(project)
            .env("PWD", project)
            .env("HOME", home);
        for name in REMOVED_VARIABLES {
            command.env_remove(name);
        }
        if cfg!(windows) {
            command.env("USERPROFILE", home);
            command.envs(WINDOWS_VARIABLES.map(|(name, folder)| (name, home.join(folder))));
        }
        for (name, folder) in TOOLCHAIN_VARIABLES {
            let real = env::home_dir().map(|home| home.join(folder).into());
            command.envs(env::var_os(name).or(real).map(|path| (name, path)));
        }
        if env::var_os(COPY_DIR).is_none() {
            command.env(COPY_DIR, self.copies.path());
        }
    }
}

impl Placeholders {
    fn pairs(&self) -> [(&str, String); 2] {
        [("[PROJECT]", &self.project), ("[HOME]", &self.home)]
            .map(|(word, path)| (word, path.to_string_lossy().into_owned()))
    }

    /// Puts the words in place of the paths.
    pub(super) fn hide(&self, text: &str) -> String {
        (self.pairs().iter()).fold(text.into(), |text, (word, path)| text.replace(path, word))
    }

    /// Puts the paths in place of the words.
    pub(super) fn expand(&self, text: &str) -> String {
        (self.pairs().iter()).fold(text.into(), |text, (word, path)| text.replace(word, path))
    }
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(from).follow_links(true) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        match entry.file_type().is_dir() {
            true => fs::create_dir_all(target)?,
            false => drop(fs::copy(entry.path(), target)?),
        }
    }
    Ok(())
}
