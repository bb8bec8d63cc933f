//! `plugins.toml`: the user's saved settings for each plugin.
//!
//! A mistake never loosens anything. One in a plugin's table keeps that plugin from loading. One
//! anywhere else keeps every plugin from loading, and blocks every tool call.

mod config;
#[cfg(feature = "edit")]
mod edit;
mod error;
#[cfg(feature = "edit")]
mod list_layout;
mod parse;
mod table;
#[cfg(test)]
mod tests;
mod unmatched;

use std::collections::HashMap;
use std::fs;
use std::path::{self, Path, PathBuf};

use rpi_ext_base::file;

pub use config::PluginConfig;
#[cfg(feature = "edit")]
pub use edit::{SettingsEditor, SettingsTable};
pub use error::SettingsError;
use table::Table;
pub use table::Variables;

use crate::AgentDir;
use crate::plugin_name::{self, normalize};

/// What `plugins.toml` said when it was read. The default value has no settings.
///
/// A table is named after one of the user's own plugins, or by the path of any library. Anybody can
/// give a project's library any name, so it takes only what tightens from a table of the first kind.
#[derive(Debug, Clone, Default)]
pub struct SavedSettings {
    path: PathBuf,
    default: Table,
    plugins: Vec<PluginTable>,
    /// The places in `plugins`, under each key that finds them.
    index: HashMap<Key, Vec<usize>>,
    /// A mistake outside the plugins' own tables.
    error: Option<SettingsError>,
    /// Other files of this name, which the user may expect to be read.
    misplaced: Vec<PathBuf>,
    project_folders: Vec<PathBuf>,
}

/// One `[plugin.NAME]`.
#[derive(Debug, Clone)]
struct PluginTable {
    name: String,
    line: usize,
    values: Table,
    error: Option<SettingsError>,
}

/// What a table and its library have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
enum Key {
    Name(String),
    /// The library's folder, and its name without any version.
    Path(PathBuf, String),
}

impl Key {
    /// A name with `lib` also fits a file without it, so that one settings file serves Windows too.
    fn of_table(name: &str) -> Vec<Self> {
        match Path::new(name).is_absolute() {
            true => vec![Self::of_path(Path::new(name))],
            false => [name, short_name(name)]
                .map(|it| Self::Name(normalize(it)))
                .into(),
        }
    }

    fn of_name(library: &Path) -> Vec<Self> {
        plugin_name::spellings(library).map(Self::Name).into()
    }

    fn of_path(library: &Path) -> Self {
        Self::Path(folder_of(library), plugin_name::of(library))
    }
}

/// The folder of `library`, by the one name that every way to it shares.
fn folder_of(library: &Path) -> PathBuf {
    let library = path::absolute(library).unwrap_or_default();
    let folder = library.parent().unwrap_or(&library);
    fs::canonicalize(folder).unwrap_or_else(|_| folder.to_owned())
}

impl SavedSettings {
    /// The settings file of the user whose agent folder is `agent_dir`.
    pub fn path_in(agent_dir: &Path) -> PathBuf {
        agent_dir.join("plugins.toml")
    }

    /// Reads the file in the agent folder that the environment names.
    pub fn from_env() -> Self {
        let read = |agent_dir: AgentDir| Self::read(Self::path_in(agent_dir.path()));
        let settings = AgentDir::from_env().map(read).unwrap_or_default();
        settings.for_project(&std::env::current_dir().unwrap_or_default())
    }

    /// Reads the file at `path`. A missing file has no settings; one that cannot be read is a mistake.
    pub fn read(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        match file::read_text_lossy(&path) {
            Ok(text) => Self::parse(path, &text),
            Err(error) => Self::failed(SettingsError::unreadable(&path, &error)),
        }
    }

    /// Notes any settings file in `project` or above the agent folder. Neither is opened.
    pub(crate) fn for_project(mut self, project: &Path) -> Self {
        let above = self.path.parent().and_then(Path::parent).map(Self::path_in);
        self.misplaced = [Self::path_in(&project.join(".rpi"))]
            .into_iter()
            .chain(above)
            .collect();
        self.misplaced.dedup();
        self.misplaced
            .retain(|path| *path != self.path && path.symlink_metadata().is_ok());
        self
    }

    pub(crate) fn with_project_folders(self, project_folders: Vec<PathBuf>) -> Self {
        Self {
            project_folders,
            ..self
        }
    }

    pub(crate) fn parse(path: PathBuf, text: &str) -> Self {
        let mut settings = parse::parse(&path, text).unwrap_or_else(Self::failed);
        for (place, table) in settings.plugins.iter().enumerate() {
            for key in Key::of_table(&table.name) {
                settings.index.entry(key).or_default().push(place);
            }
        }
        settings
    }

    fn failed(error: SettingsError) -> Self {
        Self {
            path: error.path.clone(),
            error: Some(error),
            ..Self::default()
        }
    }

    /// The file that was read.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The agent folder that it was read from, unless this is the default value.
    pub fn agent_dir(&self) -> Option<&Path> {
        self.path.parent()
    }

    /// The mistake that makes the whole file unusable, if there is one.
    pub fn error(&self) -> Option<&SettingsError> {
        self.error.as_ref()
    }

    /// Every mistake, in the file as a whole or in a plugin's table.
    pub fn mistakes(&self) -> impl Iterator<Item = &SettingsError> {
        let in_tables = self.plugins.iter().filter_map(|table| table.error.as_ref());
        self.error.iter().chain(in_tables)
    }

    /// The names of the plugins' tables, as the user typed them.
    pub fn plugin_names(&self) -> impl Iterator<Item = &str> {
        self.plugins.iter().map(|table| table.name.as_str())
    }

    /// Whether a project supplies `library`, and not the user.
    pub fn is_of_project(&self, library: &Path) -> bool {
        let Some(folder) = library.parent() else {
            return false;
        };
        let is_users = self
            .agent_dir()
            .is_some_and(|it| it.join("extensions") == folder);
        let is_package = folder
            .ancestors()
            .nth(2)
            .is_some_and(|it| it.ends_with(".rpi/packages"));
        let is_listed = self.project_folders.iter().any(|it| it == folder);
        !is_users && (is_listed || is_package || folder.ends_with(".rpi/extensions"))
    }

    /// The table that a change to the plugin at `library` goes to.
    #[cfg(feature = "edit")]
    pub fn table_for<'a>(&self, library: &'a Path) -> SettingsTable<'a> {
        match self.is_of_project(library) || self.index.contains_key(&Key::of_path(library)) {
            true => SettingsTable::Library(library),
            false => SettingsTable::Plugin(library),
        }
    }

    /// The settings of the plugin at `library`: its own table over `[default]`.
    ///
    /// # Errors
    /// If a mistake concerns this plugin, which must then not load.
    pub fn config_of(&self, library: &Path) -> Result<PluginConfig, SettingsError> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        let (own, namesake) = self.tables_of(library);
        let (own, namesake) = (self.only(&own)?, self.only(&namesake)?);
        let default = namesake.map(|namesake| self.default.tightened_by(namesake));
        let default = default.as_ref().unwrap_or(&self.default);
        let mut config = PluginConfig::new(default, own.unwrap_or(&Table::default()));
        config.misses_namesakes_settings = own.is_none() && namesake.is_some_and(Table::loosens);
        Ok(config)
    }

    /// The names of the library's own table, and of one that only shares its name and may tighten.
    pub fn table_names(&self, library: &Path) -> [Option<&str>; 2] {
        let tables: [_; 2] = self.tables_of(library).into();
        tables.map(|places| Some(self.plugins[*places.first()?].name.as_str()))
    }

    /// The values of the one table at `places`, if there is one.
    fn only(&self, places: &[usize]) -> Result<Option<&Table>, SettingsError> {
        let mut tables = places.iter().map(|place| &self.plugins[*place]);
        let Some(PluginTable {
            name,
            line,
            values,
            error,
        }) = tables.next()
        else {
            return Ok(None);
        };
        if let Some(second) = tables.next() {
            let problem = format!(
                "`{}` names the same plugin as `{name}` in line {line}, so merge the two tables",
                second.name
            );
            return Err(SettingsError::new(&self.path, Some(second.line), problem));
        }
        match error {
            // The user can always switch a plugin off.
            Some(error) if values.enabled != Some(false) => Err(error.clone()),
            _ => Ok(Some(values)),
        }
    }

    /// Whether tools must wait for the plugin at `library`, even if its table has a mistake.
    ///
    /// A plugin that the user has disabled is required only if its own table says so.
    pub fn requires(&self, library: &Path) -> bool {
        let own = self.tables_of(library).0.into_iter();
        let own = own.filter_map(|place| self.plugins[place].values.required);
        own.max().unwrap_or_else(|| {
            let is_disabled = || self.config_of(library).is_ok_and(|config| !config.enabled);
            self.default.required == Some(true) && !is_disabled()
        })
    }

    /// Whether tools must wait for the plugin at `library` even when its file is missing, which
    /// takes a table of its own.
    pub fn requires_by_name(&self, library: &Path) -> bool {
        self.has_table(library) && self.requires(library)
    }

    /// Whether any table applies to the plugin at `library`.
    pub fn has_table(&self, library: &Path) -> bool {
        self.tables_of(library) != Default::default()
    }

    /// The places of the tables that are the library's own, and of those that only share its name.
    fn tables_of(&self, library: &Path) -> (Vec<usize>, Vec<usize>) {
        if self.index.is_empty() {
            return Default::default();
        }
        let find = |keys: &[Key]| {
            let mut places = Vec::from_iter(
                keys.iter()
                    .filter_map(|key| self.index.get(key))
                    .flatten()
                    .copied(),
            );
            places.sort_unstable();
            places.dedup();
            places
        };
        let (by_path, by_name) = (find(&[Key::of_path(library)]), find(&Key::of_name(library)));
        match by_path.is_empty() && !self.is_of_project(library) {
            true => (by_name, by_path),
            false => (by_path, by_name),
        }
    }
}

fn short_name(name: &str) -> &str {
    let short = name.strip_prefix("lib").filter(|rest| !rest.is_empty());
    short.unwrap_or(name)
}
