//! The tables that apply to none of the libraries of a load, and files that nothing reads.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::{PluginTable, SavedSettings, folder_of, short_name};
use crate::{Notice, plugin_name};

impl SavedSettings {
    /// The names of the required plugins that are not among `libraries`.
    ///
    /// A project's library does not stand in for the user's plugin of that name, and a project's
    /// plugin is required only in that project.
    pub fn missing_required(&self, libraries: &[PathBuf]) -> Vec<&str> {
        let present: HashSet<_> = libraries
            .iter()
            .flat_map(|it| self.tables_of(it).0)
            .collect();
        let here = Vec::from_iter(self.project_folders.iter().flat_map(fs::canonicalize));
        let is_required = |table: &&PluginTable| {
            let is_enabled = table.values.enabled.or(self.default.enabled) != Some(false);
            let by_default = self.default.required == Some(true) && is_enabled;
            let library = Path::new(&table.name);
            table.values.required.unwrap_or(by_default)
                && (!library.is_absolute() || here.contains(&folder_of(library)))
        };
        let required = self.tables_besides(&present).filter(is_required);
        required.map(|table| table.name.as_str()).collect()
    }

    /// A warning for each table that names none of `libraries`.
    pub fn unmatched(&self, libraries: &[PathBuf]) -> Vec<Notice> {
        let otherwise = "correct or remove the table, unless that plugin is elsewhere";
        let unmatched = self.unmatched_tables(libraries).into_iter();
        unmatched
            .map(|it| {
                if it.remedy.is_some() {
                    it
                } else {
                    it.with_remedy(otherwise)
                }
            })
            .collect()
    }

    /// A warning for each misplaced file, and for each table whose name is likely misspelt. Other
    /// unmatched tables may well be meant for plugins that are elsewhere.
    pub fn warnings(&self, libraries: &[PathBuf]) -> Vec<Notice> {
        let mut warnings = self.unmatched_tables(libraries);
        warnings.retain(|notice| notice.remedy.is_some());
        warnings.extend(self.misplaced.iter().map(|other| {
            let remedy = format!("plugin settings are read only from {}", self.path.display());
            Notice::new(format!("{} has no effect", other.display())).with_remedy(remedy)
        }));
        warnings
    }

    /// A notice has a remedy only if its name is close to that of a plugin without a table.
    fn unmatched_tables(&self, libraries: &[PathBuf]) -> Vec<Notice> {
        let (mut matched, mut without_table) = (HashSet::new(), Vec::new());
        for library in libraries {
            let (own, namesakes) = self.tables_of(library);
            if own.is_empty() && namesakes.is_empty() {
                without_table.push(plugin_name::of(library));
            }
            matched.extend(own.into_iter().chain(namesakes));
        }
        // A library that is still there is in another project.
        let is_elsewhere = |name: &Path| name.is_absolute() && name.exists();
        let describe = |PluginTable { name, line, .. }: &PluginTable| {
            let spellings = without_table.iter().flat_map(|it| [it, short_name(it)]);
            let path = self.path.display();
            Notice {
                remedy: plugin_name::closest(name, spellings)
                    .map(|it| format!("did you mean `{it}`?")),
                ..Notice::new(format!("{path}, line {line}: no plugin is called `{name}`"))
            }
        };
        let tables = self.tables_besides(&matched);
        tables
            .filter(|it| !is_elsewhere(it.name.as_ref()))
            .map(describe)
            .collect()
    }

    fn tables_besides<'a>(
        &'a self,
        places: &HashSet<usize>,
    ) -> impl Iterator<Item = &'a PluginTable> {
        let tables = self.plugins.iter().enumerate();
        tables
            .filter(|(place, _)| !places.contains(place))
            .map(|(_, table)| table)
    }
}
