//! A session's history: its entries in order, and what they add up to.

mod entry;
mod file;
mod format;
mod line;
mod totals;

use std::mem;
use std::path::Path;

use rpi_agent::AgentMessage;
use rpi_ai::Usage;
use rpi_ext_registry::normalise::is_too_deep;

pub use entry::{Entry, EntryKind};
pub(super) use entry::{Pending, new_id, now_ms};
pub(super) use totals::withhold;

use super::error::SessionError;
use super::usage;
use file::SessionFile;
use line::{Line, Tag};
use totals::Totals;

/// A message that the model is sent, with the `seq` of its entry.
pub(super) type Numbered = (u64, AgentMessage);

#[derive(Debug, Default)]
pub(super) struct History {
    lines: Vec<Line>,
    pub(super) totals: Totals,
    /// The messages that no summary stands for. They are parsed when they are first needed.
    recent: Option<Vec<Numbered>>,
    /// What has been used since this was last set, which is when a run begins.
    pub(super) usage_of_run: Option<Usage>,
    /// The entries that the embedder has not been told of.
    unannounced: Vec<Entry>,
    file: Option<SessionFile>,
    is_closed: bool,
}

impl History {
    /// Reads the file at `path`, or creates it for the session `new_id`, and saves to it from now
    /// on. It gives the session's id too.
    pub(super) fn open(path: &Path, new_id: &str) -> Result<(Self, String), SessionError> {
        let mut this = Self::default();
        let file = SessionFile::open(path, new_id, |line, entry| this.restore(line, entry))?;
        let id = file.session_id.clone();
        this.file = Some(file);
        Ok((this, id))
    }

    pub(super) fn of(mut entries: Vec<Entry>) -> Self {
        entries.sort_by_key(|entry| entry.seq);
        let mut this = Self::default();
        for entry in entries {
            this.restore(Line::of(&entry), Some(entry));
        }
        this
    }

    fn restore(&mut self, line: Line, entry: Option<Entry>) {
        if let Some(entry) = entry {
            self.totals.apply(&entry, self.lines.len());
        }
        self.lines.push(line);
    }

    /// Adds an entry and gives its id. If it cannot be saved, it has no effect.
    pub(super) fn append(&mut self, kind: EntryKind) -> Result<String, SessionError> {
        let id = new_id();
        self.append_as(id.clone(), kind).map(|()| id)
    }

    /// Like [`append`](Self::append), for a message.
    pub(super) fn append_message(&mut self, pending: Pending) -> Result<(), SessionError> {
        let (id, kind) = message_entry(pending);
        self.append_as(id, kind)
    }

    fn append_as(&mut self, id: String, kind: EntryKind) -> Result<(), SessionError> {
        let entry = self.push(id, kind);
        match self.save() {
            Ok(()) => self.take_effect(entry),
            Err(error) => {
                self.lines.pop();
                return Err(error);
            }
        }
        Ok(())
    }

    /// Adds an entry for something that has happened. If it cannot be saved now, each later save
    /// tries again, and no request or tool starts until one has succeeded.
    pub(super) fn record(&mut self, kind: EntryKind) {
        self.record_as(new_id(), kind);
    }

    /// Like [`record`](Self::record), for a message.
    pub(super) fn record_message(&mut self, pending: Pending) {
        let (id, kind) = message_entry(pending);
        self.record_as(id, kind);
    }

    fn record_as(&mut self, id: String, kind: EntryKind) {
        let entry = self.push(id, kind);
        self.take_effect(entry);
        let _ = self.save();
    }

    fn push(&mut self, id: String, kind: EntryKind) -> Entry {
        let last = self.lines.last();
        let entry = Entry {
            kind,
            id,
            seq: last.map_or(1, |last| last.seq.saturating_add(1)),
            parent_id: last.map(|last| last.id.to_string()),
            timestamp: now_ms(),
        };
        self.lines.push(Line::of(&entry));
        entry
    }

    fn take_effect(&mut self, entry: Entry) {
        self.totals.apply(&entry, self.lines.len() - 1);
        if let Some((total, used)) = (self.usage_of_run.as_mut()).zip(totals::usage_of(&entry.kind))
        {
            usage::add(total, used);
        }
        match (&entry.kind, &mut self.recent) {
            (EntryKind::Message { message, .. }, Some(recent)) => {
                recent.push((entry.seq, message.clone()));
            }
            (EntryKind::Compaction { .. } | EntryKind::Withheld { .. }, recent) => *recent = None,
            _ => {}
        }
        self.unannounced.push(entry);
    }

    /// Saves what an earlier failure has left unsaved, and checks that the file is still there.
    pub(super) fn save(&mut self) -> Result<(), SessionError> {
        match &mut self.file {
            _ if self.is_closed => Err(SessionError::Closed),
            Some(file) => file.save(&self.lines),
            None => Ok(()),
        }
    }

    /// The blocking call that takes what was saved to the disk, unless it is all there.
    pub(super) fn sync(&self) -> Option<impl FnOnce() -> Result<(), SessionError> + use<>> {
        self.file.as_ref()?.sync()
    }

    /// Saves for the last time. The file stays locked until [`release`](Self::release).
    pub(super) fn close(&mut self) -> Result<(), SessionError> {
        self.is_closed = true;
        (self.file.as_mut()).map_or(Ok(()), |file| file.save_at_close(&self.lines))
    }

    pub(super) fn release(&mut self) {
        self.file = None;
    }

    /// The warnings and the entries that are new since the last call.
    pub(super) fn take_news(&mut self) -> (Vec<String>, Vec<Entry>) {
        let warnings = self.file.as_mut().map(|file| mem::take(&mut file.warnings));
        (
            warnings.unwrap_or_default(),
            mem::take(&mut self.unannounced),
        )
    }

    pub(super) fn lines(&self) -> &[Line] {
        &self.lines
    }

    /// The messages that the model is sent after the summary, if there is one.
    pub(super) fn recent(&mut self) -> &[Numbered] {
        self.recent.get_or_insert_with(|| {
            let summary = self.totals.summary.as_ref();
            let first = summary.map_or(0, |summary| summary.first_kept_seq);
            let numbered = |line: &Line| {
                let mut message = line.message()?;
                if self.totals.withheld.contains(&line.seq) {
                    withhold(&mut message);
                }
                Some((line.seq, message))
            };
            let kept = self.lines.iter().filter(|line| line.seq >= first);
            kept.filter_map(numbered).collect()
        })
    }

    /// Saves a message that has to wait, so that it outlives the program.
    pub(super) fn queue(&mut self, pending: &Pending) -> Result<(), SessionError> {
        let queued = self.append(EntryKind::Queued {
            message_id: pending.id.clone(),
            message: pending.message.clone(),
            outbox_key: pending.outbox_key.clone(),
        });
        queued.map(drop)
    }

    pub(super) fn is_queued(&self, pending: &Pending) -> bool {
        self.totals.queued.iter().any(|(id, _)| *id == pending.id)
    }

    /// The queued messages that have not arrived, oldest first.
    pub(super) fn queued(&self) -> Vec<Pending> {
        let pending = |(_, index): &(_, usize)| match self.lines[*index].entry().kind {
            EntryKind::Queued {
                message_id,
                message,
                outbox_key,
            } => Some(Pending {
                id: message_id,
                message,
                outbox_key,
            }),
            _ => None,
        };
        self.totals.queued.iter().filter_map(pending).collect()
    }

    /// The id of the last entry, as plugins are told it.
    pub(super) fn leaf_id(&self) -> Option<&str> {
        let is_seen = |line: &&Line| !matches!(line.tag, Tag::Bookkeeping);
        Some(&self.lines.iter().rfind(is_seen)?.id)
    }
}

/// The id and the content of a message's entry, in a form that reads back the same from JSON.
fn message_entry(mut pending: Pending) -> (String, EntryKind) {
    match &mut pending.message {
        AgentMessage::Assistant(answer) => usage::make_storable(&mut answer.usage),
        AgentMessage::ToolResult(result) => {
            result.usage.iter_mut().for_each(usage::make_storable);
            result.details.take_if(|details| details.is_null());
            if let Some(details) = result.details.as_mut().filter(|it| is_too_deep(it)) {
                *details = details.to_string().into();
            }
        }
        _ => {}
    }
    let kind = EntryKind::Message {
        message: pending.message,
        outbox_key: pending.outbox_key,
    };
    (pending.id, kind)
}
