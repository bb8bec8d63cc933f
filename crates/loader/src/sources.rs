//! The folders and files that a load takes its plugins from.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use rpi_ext_registry::{LoadCause, PluginLoadError};

use crate::SavedSettings;
use crate::selection::{self, Candidate};

const LIBRARY_EXTENSIONS: [&str; 4] = ["so", "dylib", "dll", "pyd"];

/// Folders and files to load, in order. Where two plugins want a name, the earlier one has it.
#[derive(Debug, Clone, Default)]
pub struct Sources {
    entries: Vec<Source>,
    notes: Vec<String>,
    settings: SavedSettings,
}

#[derive(Debug, Clone)]
struct Source {
    path: PathBuf,
    is_folder: bool,
    origin: Origin,
}

/// Why a folder or file is among the [`Sources`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// `extensionDirs` in the project's `.rpi/settings.json`.
    ProjectSettings,
    /// The project's `.rpi/packages.json`.
    ProjectPackage,
    /// The project's `.rpi/extensions`.
    Project,
    /// `extensionDirs` in the user's `settings.json`.
    GlobalSettings,
    /// The user's `extensions` folder.
    Global,
    /// `RPI_EXTENSIONS_DIR`.
    Environment,
    /// The caller named it.
    Explicit,
    /// The caller named it, as a folder that need not exist.
    Optional,
}

impl Sources {
    /// Sources with no folder or file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the libraries directly in `folder`, sorted by file name.
    #[must_use]
    pub fn dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.add_folder(folder.into(), Origin::Explicit);
        self
    }

    /// Like [`dir`](Self::dir), but a missing folder is no failure.
    #[must_use]
    pub fn optional_dir(mut self, folder: impl Into<PathBuf>) -> Self {
        self.add_folder(folder.into(), Origin::Optional);
        self
    }

    /// Adds one library.
    #[must_use]
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        self.entries.push(Source {
            path: path.into(),
            is_folder: false,
            origin: Origin::Explicit,
        });
        self
    }

    /// Makes a load of these sources obey `settings`.
    #[must_use]
    pub fn with_settings(self, settings: SavedSettings) -> Self {
        Self { settings, ..self }
    }

    /// The saved settings that a load obeys.
    pub fn settings(&self) -> &SavedSettings {
        &self.settings
    }

    /// Appends `later`. Its saved settings are used only if these sources have none.
    #[must_use]
    pub fn then(mut self, later: Self) -> Self {
        self.entries.extend(later.entries);
        self.notes.extend(later.notes);
        if self.settings.path().as_os_str().is_empty() {
            self.settings = later.settings;
        }
        self
    }

    /// Why the library at `path` is among these sources.
    pub fn origin_of(&self, path: &Path) -> Option<Origin> {
        let holds = |source: &&Source| source.path == path || path.parent() == Some(&source.path);
        self.entries.iter().find(holds).map(|source| source.origin)
    }

    /// What discovery skipped or could not read.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub(crate) fn add_folder(&mut self, path: PathBuf, origin: Origin) {
        self.entries.push(Source {
            path,
            is_folder: true,
            origin,
        });
    }

    /// Adds a problem for the load report.
    pub fn add_note(&mut self, note: String) {
        self.notes.push(note);
    }

    /// The plugins in load order, each once, and the folders that cannot be read.
    ///
    /// A folder's helper libraries, and files that other programs have left there, are not plugins.
    pub fn scan(&self) -> (Vec<PathBuf>, Vec<PluginLoadError>) {
        self.scan_with_notes(&mut Vec::new())
    }

    pub(crate) fn scan_with_notes(
        &self,
        notes: &mut Vec<String>,
    ) -> (Vec<PathBuf>, Vec<PluginLoadError>) {
        let (mut files, mut failures) = (Vec::new(), Vec::new());
        for Source {
            path,
            is_folder,
            origin,
        } in &self.entries
        {
            if !is_folder {
                files.push(Candidate {
                    path: path.clone(),
                    is_named: true,
                });
                continue;
            }
            match libraries_in(path) {
                Ok(found) => files.extend(found.into_iter().map(|path| Candidate {
                    path,
                    is_named: false,
                })),
                Err(error) if error.kind() == io::ErrorKind::NotFound && origin.is_optional() => {}
                Err(error) => {
                    let cause = LoadCause::Unreadable(error.to_string());
                    failures.push(PluginLoadError::new(path, cause));
                }
            }
        }
        (selection::select(files, &self.settings, notes), failures)
    }
}

/// The entries of `folder` that have a library's extension, sorted by name.
pub(crate) fn libraries_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| {
        let extension = path.extension().unwrap_or_default();
        LIBRARY_EXTENSIONS
            .iter()
            .any(|known| extension.eq_ignore_ascii_case(known))
    });
    files.sort();
    Ok(files)
}

impl Origin {
    fn is_optional(self) -> bool {
        matches!(self, Self::Project | Self::Global | Self::Optional)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ProjectSettings => "project settings",
            Self::ProjectPackage => "project package",
            Self::Project => "project",
            Self::GlobalSettings => "global settings",
            Self::Global => "global",
            Self::Environment => "RPI_EXTENSIONS_DIR",
            Self::Explicit | Self::Optional => "explicit",
        })
    }
}
