//! A session's history: its entries in order, and the settings that they add up to.

mod entry;
mod file;
mod for_model;

use std::path::Path;
use std::time::SystemTime;

use rpi_agent::AgentMessage;
use rpi_ai::ThinkingLevel;

pub use entry::{Entry, EntryKind};
pub(super) use for_model::{for_model, is_blank};

use super::SessionError;
use file::SessionFile;

#[derive(Debug, Default)]
pub(super) struct History {
    entries: Vec<Entry>,
    settings: Settings,
    file: Option<SessionFile>,
}

/// The last value of each setting in the entries.
#[derive(Debug, Default)]
pub(super) struct Settings {
    /// An empty list stands for all tools.
    pub(super) active_tools: Vec<String>,
    /// The ids of the provider and of the model.
    pub(super) model: Option<(String, String)>,
    pub(super) thinking_level: Option<ThinkingLevel>,
    pub(super) name: Option<String>,
}

/// A history that was read from a file.
pub(super) struct Restored {
    pub(super) history: History,
    pub(super) session_id: String,
    pub(super) had_torn_line: bool,
}

impl History {
    /// Reads the file at `path`, or creates it for the session `new_id`, and saves to it from now on.
    pub(super) fn open(path: &Path, new_id: &str) -> Result<Restored, SessionError> {
        let (file, saved) = SessionFile::open(path, new_id)?;
        let mut settings = Settings::default();
        saved
            .entries
            .iter()
            .for_each(|entry| settings.apply(&entry.kind));
        Ok(Restored {
            history: Self {
                entries: saved.entries,
                settings,
                file: Some(file),
            },
            session_id: saved.id,
            had_torn_line: saved.had_torn_line,
        })
    }

    /// Adds an entry and saves it.
    ///
    /// If saving fails, the entry is kept all the same, and each later save tries it again.
    pub(super) fn append(&mut self, id: String, kind: EntryKind) -> Result<(), SessionError> {
        self.settings.apply(&kind);
        let entry = Entry {
            kind,
            id,
            seq: self
                .entries
                .last()
                .map_or(1, |last| last.seq.saturating_add(1)),
            parent_id: self.leaf_id().map(str::to_owned),
            timestamp: now_ms(),
        };
        if let Some(file) = &mut self.file {
            file.queue(&entry);
        }
        self.entries.push(entry);
        self.save()
    }

    /// Saves what an earlier failure has left unsaved.
    pub(super) fn save(&mut self) -> Result<(), SessionError> {
        self.file.as_mut().map_or(Ok(()), SessionFile::save)
    }

    /// Releases the file for other sessions.
    pub(super) fn close(&mut self) -> Result<(), SessionError> {
        self.file.take().map_or(Ok(()), |mut file| file.save())
    }

    pub(super) fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub(super) fn settings(&self) -> &Settings {
        &self.settings
    }

    pub(super) fn messages(&self) -> Vec<AgentMessage> {
        self.entries
            .iter()
            .filter_map(Entry::message)
            .cloned()
            .collect()
    }

    /// The id of the last entry.
    pub(super) fn leaf_id(&self) -> Option<&str> {
        Some(&self.entries.last()?.id)
    }
}

impl Settings {
    fn apply(&mut self, kind: &EntryKind) {
        match kind {
            EntryKind::ActiveTools { tools } => self.active_tools.clone_from(tools),
            EntryKind::Model { provider, model_id } => {
                self.model = Some((provider.clone(), model_id.clone()))
            }
            EntryKind::ThinkingLevel { level } => self.thinking_level = Some(*level),
            EntryKind::Name { name } => self.name = Some(name.clone()),
            EntryKind::Message { .. } | EntryKind::Custom { .. } => {}
        }
    }
}

/// A new id for a session, an entry or a run.
pub(super) fn new_id() -> String {
    uuid::Uuid::new_v4().to_string()
}

/// The time in milliseconds since 1970.
pub(super) fn now_ms() -> i64 {
    let elapsed = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    elapsed.as_millis().try_into().unwrap_or(i64::MAX)
}
