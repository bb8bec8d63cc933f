//! The running message, and snapshots of it that cost only what has changed.
//!
//! Every event carries the whole message so far, and a clone for each would make streaming
//! quadratic. Instead, an event shares the running message, and the next change goes to an earlier
//! snapshot that the consumer has dropped, once that is brought up to date.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use rpi_ai::{AssistantMessage, Content, Usage};

/// This is more than the event stream (64) and `rpi-agent`'s broadcast channel (256) hold at once.
const MAX_SNAPSHOTS: usize = 384;

pub(super) struct RunningMessage {
    message: Arc<AssistantMessage>,
    /// This goes up with each change other than appended text.
    version: u64,
    /// The version at which each block last changed other than by appended text.
    rewritten_at: Vec<u64>,
    /// How much text has been appended in all.
    appended: usize,
    /// The earlier states that have been sent, oldest first.
    snapshots: VecDeque<Snapshot>,
}

struct Snapshot {
    message: Arc<AssistantMessage>,
    /// The running message's `version` and `appended` when this was taken.
    version: u64,
    appended: usize,
}

impl Snapshot {
    fn is_unused(&self) -> bool {
        Arc::strong_count(&self.message) == 1
    }
}

impl RunningMessage {
    pub(super) fn new(message: AssistantMessage) -> Self {
        Self {
            rewritten_at: vec![0; message.content.len()],
            message: Arc::new(message),
            version: 0,
            appended: 0,
            snapshots: VecDeque::new(),
        }
    }

    pub(super) fn get(&self) -> &AssistantMessage {
        &self.message
    }

    pub(super) fn snapshot(&self) -> Arc<AssistantMessage> {
        Arc::clone(&self.message)
    }

    pub(super) fn set_usage(&mut self, usage: Usage) {
        self.unshare();
        Arc::make_mut(&mut self.message).usage = usage;
    }

    /// The block at `index`, which the caller may change in any way. A gap before it is filled with empty text.
    pub(super) fn rewrite(&mut self, index: usize) -> &mut Content {
        self.unshare();
        self.version += 1;
        let content = &mut Arc::make_mut(&mut self.message).content;
        if index >= content.len() {
            content.resize(index + 1, Content::text(""));
            self.rewritten_at.resize(index + 1, self.version);
        }
        self.rewritten_at[index] = self.version;
        &mut content[index]
    }

    /// Appends to the text or thinking block at `index`.
    pub(super) fn append(&mut self, index: usize, delta: &str) {
        self.unshare();
        if let Some(text) = text_mut(&mut Arc::make_mut(&mut self.message).content[index]) {
            text.push_str(delta);
            self.appended += delta.len();
        }
    }

    /// Goes on with a copy of the message, if an event holds it.
    fn unshare(&mut self) {
        if Arc::strong_count(&self.message) == 1 {
            return;
        }
        // The newest unused snapshot needs the least new text, and reusing it keeps the others small.
        let unused = self.snapshots.iter().rposition(Snapshot::is_unused);
        let copy = unused
            .and_then(|index| self.snapshots.remove(index))
            .and_then(|snapshot| self.refresh(snapshot.message, snapshot.version))
            .unwrap_or_else(|| Arc::new(AssistantMessage::clone(&self.message)));
        // The longer the message, the fewer snapshots the stream holds. One that has not been
        // needed while the text grew by an eighth only wastes memory.
        let outdated = self.appended - self.appended / 8;
        let is_surplus = |oldest: &Snapshot| oldest.appended < outdated && oldest.is_unused();
        while self.snapshots.len() == MAX_SNAPSHOTS
            || self.snapshots.front().is_some_and(is_surplus)
        {
            self.snapshots.pop_front();
        }
        self.snapshots.push_back(Snapshot {
            message: mem::replace(&mut self.message, copy),
            version: self.version,
            appended: self.appended,
        });
    }

    fn refresh(
        &self,
        mut snapshot: Arc<AssistantMessage>,
        taken_at: u64,
    ) -> Option<Arc<AssistantMessage>> {
        let old = Arc::get_mut(&mut snapshot)?;
        old.usage.clone_from(&self.message.usage);
        for (index, block) in self.message.content.iter().enumerate() {
            match old.content.get_mut(index) {
                None => old.content.push(block.clone()),
                Some(stale) if self.rewritten_at[index] > taken_at => stale.clone_from(block),
                Some(prefix) => {
                    if let (Some(prefix), Some(text)) = (text_mut(prefix), text(block)) {
                        prefix.push_str(&text[prefix.len()..]);
                    }
                }
            }
        }
        Some(snapshot)
    }
}

pub(super) fn text(block: &Content) -> Option<&str> {
    match block {
        Content::Text(block) => Some(&block.text),
        Content::Thinking(block) => Some(&block.thinking),
        _ => None,
    }
}

pub(super) fn text_mut(block: &mut Content) -> Option<&mut String> {
    match block {
        Content::Text(block) => Some(&mut block.text),
        Content::Thinking(block) => Some(&mut block.thinking),
        _ => None,
    }
}
