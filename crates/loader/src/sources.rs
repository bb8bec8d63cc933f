//! The folders and files that a load takes its plugins from.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use rpi_ext_config::store_layout::has_library_extension;
use rpi_ext_registry::{LoadCause, PluginLoadError};

use crate::SavedSettings;
use crate::selection::{self, Candidate};
use crate::store::Store;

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

/// What the sources hold at one moment.
#[derive(Default)]
pub(crate) struct Scan {
    /// The plugins in load order, each once.
    pub(crate) files: Vec<PathBuf>,
    pub(crate) failures: Vec<PluginLoadError>,
    /// What was left out, although the user may have meant it to load.
    pub(crate) notes: Vec<String>,
    /// While these are held, no uninstall removes the files.
    leases: Vec<File>,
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

    /// The plugins in load order, each once, and the folders and packages that cannot be read.
    ///
    /// A folder's helper libraries, earlier builds of a package, and files that other programs have
    /// left there are not plugins.
    pub fn scan(&self) -> (Vec<PathBuf>, Vec<PluginLoadError>) {
        let scan = self.scan_for_load();
        (scan.files, scan.failures)
    }

    pub(crate) fn scan_for_load(&self) -> Scan {
        let (mut scan, mut candidates) = (Scan::default(), Vec::new());
        for source in &self.entries {
            let found = match source.is_folder {
                true => self.scan_folder(source, &mut scan),
                false => Ok(vec![source.path.clone()]),
            };
            let is_named = !source.is_folder;
            match found {
                Ok(paths) => {
                    candidates.extend(paths.into_iter().map(|path| Candidate { path, is_named }))
                }
                Err(cause) => scan
                    .failures
                    .push(PluginLoadError::new(&source.path, cause)),
            }
        }
        scan.files = selection::select(candidates, &self.settings, &mut scan.notes);
        scan
    }

    fn scan_folder(&self, source: &Source, scan: &mut Scan) -> Result<Vec<PathBuf>, LoadCause> {
        let store = Store::around(&source.path);
        if let Some(store) = &store {
            scan.leases.extend(store.lease()?);
        }
        let mut files = match libraries_in(&source.path) {
            Err(error)
                if error.kind() == io::ErrorKind::NotFound && source.origin.is_optional() =>
            {
                return Ok(Vec::new());
            }
            found => found.map_err(|error| LoadCause::Unreadable(error.to_string()))?,
        };
        if let Some(store) = &store {
            store.keep_current(&mut files, &self.settings, scan);
        }
        Ok(files)
    }

    /// The folders, in which a later load would take any new library for a plugin.
    pub(crate) fn folders(&self) -> impl Iterator<Item = &Path> {
        let folders = self.entries.iter().filter(|source| source.is_folder);
        folders.map(|source| &*source.path)
    }
}

/// The entries of `folder` that have a library's extension, sorted by name.
pub(crate) fn libraries_in(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut files = entries.collect::<io::Result<Vec<_>>>()?;
    files.retain(|path| has_library_extension(path));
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
