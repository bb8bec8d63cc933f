//! What the entries of a session add up to.

use std::collections::HashSet;

use rpi_agent::AgentMessage;
use rpi_ai::{Content, ThinkingLevel, Usage, UserContent};

use super::entry::{Entry, EntryKind};
use crate::session::usage;

#[derive(Debug)]
pub(in crate::session) struct Totals {
    /// An empty list stands for all tools.
    pub(in crate::session) active_tools: Vec<String>,
    /// All the tools that there were when the active ones were set. Version 1 did not record them.
    pub(in crate::session) known_tools: Vec<String>,
    /// The ids of the provider and of the model.
    pub(in crate::session) model: Option<(String, String)>,
    pub(in crate::session) thinking_level: Option<ThinkingLevel>,
    pub(in crate::session) name: Option<String>,
    pub(in crate::session) usage: Usage,
    pub(in crate::session) summary: Option<Summary>,
    pub(super) withheld: HashSet<u64>,
    /// The id of each queued message that has not arrived, and the index of its line.
    pub(super) queued: Vec<(String, usize)>,
}

/// The last compaction.
#[derive(Debug)]
pub(in crate::session) struct Summary {
    pub(in crate::session) text: String,
    /// The `seq` of the compaction's own entry.
    pub(in crate::session) seq: u64,
    pub(super) first_kept_seq: u64,
}

impl Default for Totals {
    fn default() -> Self {
        Self {
            active_tools: Vec::new(),
            known_tools: Vec::new(),
            model: None,
            thinking_level: None,
            name: None,
            usage: Usage::zero(),
            summary: None,
            withheld: HashSet::new(),
            queued: Vec::new(),
        }
    }
}

impl Totals {
    /// Takes in the entry whose line has this `index`.
    pub(super) fn apply(&mut self, entry: &Entry, index: usize) {
        if let Some(used) = usage_of(&entry.kind) {
            usage::add(&mut self.usage, used);
        }
        match &entry.kind {
            EntryKind::ActiveTools { tools, known } => {
                self.active_tools.clone_from(tools);
                self.known_tools.clone_from(known);
            }
            EntryKind::Model { provider, model_id } => {
                self.model = Some((provider.clone(), model_id.clone()));
            }
            EntryKind::ThinkingLevel { level } => self.thinking_level = Some(*level),
            EntryKind::Name { name } => self.name = Some(name.clone()),
            EntryKind::Compaction {
                summary,
                first_kept_seq,
                ..
            } => {
                self.summary = Some(Summary {
                    text: summary.clone(),
                    seq: entry.seq,
                    first_kept_seq: *first_kept_seq,
                });
            }
            EntryKind::Withheld { seqs } => self.withheld.extend(seqs),
            EntryKind::Queued { message_id, .. } => self.queued.push((message_id.clone(), index)),
            EntryKind::Unqueued { message_ids } => {
                self.queued.retain(|(id, _)| !message_ids.contains(id));
            }
            EntryKind::Message { .. } => self.queued.retain(|(id, _)| *id != entry.id),
            EntryKind::Custom { .. } | EntryKind::Usage { .. } => {}
        }
    }
}

/// What the request or the tool behind an entry has used.
pub(super) fn usage_of(kind: &EntryKind) -> Option<&Usage> {
    match kind {
        EntryKind::Usage { usage } => Some(usage),
        EntryKind::Message { message, .. } => match message {
            AgentMessage::Assistant(answer) => Some(&answer.usage),
            AgentMessage::ToolResult(result) => result.usage.as_ref(),
            _ => None,
        },
        _ => None,
    }
}

/// Puts a note in the place of the content of a prompt or a result.
pub(in crate::session) fn withhold(message: &mut AgentMessage) {
    let note = vec![Content::text(
        "[This is left out, because the provider refused it.]",
    )];
    match message {
        AgentMessage::User(prompt) => prompt.content = UserContent::Blocks(note),
        AgentMessage::ToolResult(result) => result.content = note,
        AgentMessage::Custom(custom) => custom.content = note,
        AgentMessage::Assistant(_) => {}
    }
}
