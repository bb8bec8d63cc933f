//! `plugins.toml`: the user's saved settings for each plugin.
//!
//! A mistake never loosens anything. One in a plugin's table keeps that plugin from loading. One
//! anywhere else keeps every plugin from loading, and blocks every tool call.

mod config;
mod edit;
mod error;
mod list_layout;
mod parse;
mod table;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};

use rpi_ext_config::{AgentDir, plugin_name};

pub use config::PluginConfig;
pub use edit::{SettingsEditor, SettingsTable};
pub use error::SettingsError;
use table::Table;

use crate::text_file;

/// What `plugins.toml` said when it was read. The default value has no settings.
#[derive(Debug, Clone, Default)]
pub struct SavedSettings {
    path: PathBuf,
    default: Table,
    plugins: Vec<PluginTable>,
    /// A mistake outside the plugins' own tables.
    error: Option<SettingsError>,
    /// Other files of this name, which the user may expect to be read.
    misplaced: Vec<PathBuf>,
}

/// One `[plugin.NAME]`.
#[derive(Debug, Clone)]
struct PluginTable {
    name: String,
    line: usize,
    values: Table,
    error: Option<SettingsError>,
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
        match text_file::read(&path) {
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

    fn parse(path: PathBuf, text: &str) -> Self {
        parse::parse(&path, text).unwrap_or_else(Self::failed)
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

    /// The settings of the plugin at `library`: its own table over `[default]`.
    ///
    /// # Errors
    /// If a mistake concerns this plugin, which must then not load.
    pub fn config_of(&self, library: &Path) -> Result<PluginConfig, SettingsError> {
        if let Some(error) = &self.error {
            return Err(error.clone());
        }
        let mut tables = self.tables_of(library);
        let Some(own) = tables.next() else {
            return Ok(PluginConfig::new(&self.default, &Table::default()));
        };
        if let Some(second) = tables.next() {
            let (name, line) = (&own.name, own.line);
            let problem = format!(
                "`{}` names the same plugin as `{name}` in line {line}, so merge the two tables",
                second.name
            );
            return Err(SettingsError::new(&self.path, Some(second.line), problem));
        }
        match &own.error {
            Some(error) => Err(error.clone()),
            None => Ok(PluginConfig::new(&self.default, &own.values)),
        }
    }

    /// Whether tools must wait for the plugin at `library`, even if its table has a mistake.
    ///
    /// A plugin that the user has disabled is required only if its own table says so.
    pub fn requires(&self, library: &Path) -> bool {
        let own = self.tables_of(library).map(|table| table.values.required);
        own.flatten().max().unwrap_or_else(|| {
            let is_disabled = self.config_of(library).is_ok_and(|config| !config.enabled);
            self.default.required == Some(true) && !is_disabled
        })
    }

    /// Whether tools must wait for the plugin at `library` even when its file is missing, which
    /// takes a table of its own.
    pub fn requires_by_name(&self, library: &Path) -> bool {
        self.has_table(library) && self.requires(library)
    }

    /// The names that `required = true` is set for, and that none of `libraries` has.
    pub(crate) fn missing_required<'a>(
        &'a self,
        libraries: &'a [PathBuf],
    ) -> impl Iterator<Item = &'a str> {
        let is_required = |table: &&PluginTable| {
            let is_enabled = table.values.enabled.or(self.default.enabled) != Some(false);
            let by_default = self.default.required == Some(true) && is_enabled;
            table.values.required.unwrap_or(by_default)
        };
        let required = self.unmatched_tables(libraries).filter(is_required);
        required.map(|table| table.name.as_str())
    }

    /// A warning for each table that names none of `libraries`.
    pub fn unmatched(&self, libraries: &[PathBuf]) -> Vec<String> {
        let tables = self.unmatched_tables(libraries);
        tables
            .map(|t| self.describe_unmatched(t, libraries))
            .collect()
    }

    /// A warning for each misplaced file, and for each table whose name is likely misspelt. Other
    /// unmatched tables may well be meant for the plugins of another project.
    pub(crate) fn warnings(&self, libraries: &[PathBuf]) -> Vec<String> {
        let tables = self.unmatched_tables(libraries);
        let misspelt = tables.filter(|table| self.intended(table, libraries).is_some());
        let misplaced = self.misplaced.iter().map(|other| {
            let (other, ours) = (other.display(), self.path.display());
            format!("{other} has no effect; plugin settings are read only from {ours}")
        });
        misspelt
            .map(|table| self.describe_unmatched(table, libraries))
            .chain(misplaced)
            .collect()
    }

    fn describe_unmatched(&self, table: &PluginTable, libraries: &[PathBuf]) -> String {
        let remedy = match self.intended(table, libraries) {
            Some(name) => format!("did you mean `{name}`?"),
            None => "correct or remove the table, unless another project has that plugin".into(),
        };
        let (path, line, name) = (self.path.display(), table.line, &table.name);
        format!("{path}, line {line}: no plugin is called `{name}`; {remedy}")
    }

    /// The plugin without a table whose name is close to that of `table`.
    fn intended(&self, table: &PluginTable, libraries: &[PathBuf]) -> Option<String> {
        let unconfigured = libraries.iter().filter(|path| !self.has_table(path));
        let names: Vec<_> = unconfigured.map(|path| plugin_name::of(path)).collect();
        let spellings = names.iter().flat_map(|name| [name, short_name(name)]);
        closest(&table.name, spellings).map(str::to_owned)
    }

    pub(crate) fn has_table(&self, library: &Path) -> bool {
        self.tables_of(library).next().is_some()
    }

    fn tables_of(&self, library: &Path) -> impl Iterator<Item = &PluginTable> {
        let tables = self.plugins.iter();
        tables.filter(move |table| names_library(&table.name, library))
    }

    fn unmatched_tables<'a>(
        &'a self,
        libraries: &'a [PathBuf],
    ) -> impl Iterator<Item = &'a PluginTable> {
        let tables = self.plugins.iter();
        tables.filter(|table| {
            !libraries
                .iter()
                .any(|path| names_library(&table.name, path))
        })
    }
}

/// Whether the table `name` is for `library`. A name with `lib` also fits a file without it, so
/// that one settings file serves Windows too.
fn names_library(name: &str, library: &Path) -> bool {
    plugin_name::matches(name, library) || plugin_name::matches(short_name(name), library)
}

fn short_name(name: &str) -> &str {
    let short = name.strip_prefix("lib").filter(|rest| !rest.is_empty());
    short.unwrap_or(name)
}

/// The one of `known` that `typed` most likely misspells.
pub(crate) fn closest<'a>(
    typed: &str,
    known: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    let typed = plugin_name::normalize(typed);
    let allowed = (typed.len() / 3).min(2);
    let comparable = known
        .into_iter()
        .filter(|word| word.len().abs_diff(typed.len()) <= allowed);
    let scored = comparable.map(|word| {
        (
            strsim::osa_distance(&typed, &plugin_name::normalize(word)),
            word,
        )
    });
    scored
        .min()
        .filter(|(edits, _)| *edits <= allowed)
        .map(|(_, word)| word)
}
