//! The `SetEditorText` action.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::ActionResult;

const MAX_WAITING_EDITS: usize = 1024;
const MAX_EDIT_BYTES: usize = 1 << 20;

/// How an edit meets the text already in the editor.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum EditorTextMode {
    /// The text replaces what the editor holds.
    Replace,
    /// The text is added after what the editor holds.
    Append,
}

/// Text that a plugin offers to the prompt editor.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct EditorTextEdit {
    /// The text.
    pub text: String,
    /// Whether the text replaces the editor's or follows it.
    pub mode: EditorTextMode,
    /// Send the prompt after this many milliseconds, unless the user steps in.
    pub auto_send_ms: Option<u64>,
}

/// Edits waiting for the prompt editor. Clones share state.
#[derive(Debug, Clone, Default)]
pub struct EditorTextMailbox(Arc<Mutex<VecDeque<EditorTextEdit>>>);

impl EditorTextMailbox {
    /// An empty mailbox.
    pub fn new() -> Self {
        Self::default()
    }

    /// Queues an edit of the host's own.
    pub fn push(&self, edit: EditorTextEdit) {
        self.0.lock().push_back(edit);
    }

    /// Takes the oldest edit.
    pub fn take_pending(&self) -> Option<EditorTextEdit> {
        self.0.lock().pop_front()
    }

    pub(crate) fn handle(&self, args: &Value) -> ActionResult {
        let text = args["text"]
            .as_str()
            .ok_or("set_editor_text requires a string `text`")?;
        let mode = args["mode"].as_str().unwrap_or_default().to_lowercase();
        let mode = match mode.as_str() {
            "replace" | "set" | "" => EditorTextMode::Replace,
            "append" => EditorTextMode::Append,
            _ => return Err(format!("unknown editor text mode `{mode}`")),
        };
        if text.len() > MAX_EDIT_BYTES {
            return Err(format!("editor text is limited to {MAX_EDIT_BYTES} bytes"));
        }
        let mut edits = self.0.lock();
        if edits.len() >= MAX_WAITING_EDITS {
            return Err(format!(
                "{MAX_WAITING_EDITS} edits are already waiting: no editor is reading them"
            ));
        }
        edits.push_back(EditorTextEdit {
            text: text.to_owned(),
            mode,
            auto_send_ms: args["autoSendMs"].as_u64().filter(|&ms| ms > 0),
        });
        Ok(json!({"ok": true, "chars": text.chars().count()}))
    }
}

#[cfg(test)]
mod tests {
    use super::EditorTextMode::{Append, Replace};
    use super::*;

    #[test]
    fn an_edit_is_queued_only_if_it_is_well_formed() {
        for (args, expected) in [
            (json!({"text": "a"}), Some((Replace, None))),
            (
                json!({"text": "", "mode": "set", "autoSendMs": 0}),
                Some((Replace, None)),
            ),
            (
                json!({"text": "a", "mode": "APPEND", "autoSendMs": 5}),
                Some((Append, Some(5))),
            ),
            (
                json!({"text": "a".repeat(MAX_EDIT_BYTES)}),
                Some((Replace, None)),
            ),
            (json!({"text": "a".repeat(MAX_EDIT_BYTES + 1)}), None),
            (json!({"text": "a", "mode": "prepend"}), None),
            (json!({"text": 1}), None),
        ] {
            let mailbox = EditorTextMailbox::new();
            assert_eq!(mailbox.handle(&args).is_ok(), expected.is_some());
            let queued = mailbox.take_pending().map(|it| (it.mode, it.auto_send_ms));
            assert_eq!(queued, expected);
        }
    }
}
