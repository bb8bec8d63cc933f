//! Checks a provider's chunks. Each block must have a start, deltas and an end, and must be in the
//! final message.

use std::collections::BTreeMap;

use rpi_ai::{AssistantMessage, Content, StopReason, Usage};
use serde::Deserialize;
use serde_json::Value;

use crate::report::{Outcome, counted, excerpt};

/// The host refuses a reply with more blocks than this.
const MAX_BLOCKS: u64 = 4096;
const IN_ORDER: &str = "give each block an index of its own, counted from 0, and send its start, its deltas and its end";
const IN_FULL: &str = "put all that was streamed into the final message: the host keeps only that";

/// The blocks that a provider has streamed so far, and what was wrong with them.
#[derive(Default)]
pub(super) struct Protocol {
    outcome: Outcome,
    blocks: BTreeMap<u64, Block>,
    chunks: usize,
}

#[derive(Default)]
struct Block {
    kind: String,
    is_open: bool,
    text: String,
    call_id: String,
    /// The provider has run this tool call itself.
    is_recorded: bool,
}

impl Protocol {
    /// Judges the next chunk. `chunk` is the parsed `text`, or `None` if that is no JSON object.
    pub(super) fn take(&mut self, text: &str, chunk: Option<&Value>) {
        self.chunks += 1;
        let Some((chunk, name)) = chunk.and_then(|chunk| Some((chunk, chunk["type"].as_str()?)))
        else {
            let problem = format!("a chunk is no JSON object with a `type`: {}", excerpt(text));
            return self.outcome.fail(
                problem,
                r#"emit chunks such as {"type": "text_delta", "contentIndex": 0, "delta": "…"}"#,
            );
        };
        match name.split_once('_') {
            Some((
                kind @ ("text" | "thinking" | "toolcall"),
                part @ ("start" | "delta" | "end"),
            )) => {
                self.block_chunk(kind, part, chunk);
            }
            _ if name == "usage" && Usage::deserialize(&chunk["usage"]).is_err() => {
                self.outcome.warn(
                    "a `usage` chunk is incomplete, so some hosts ignore it",
                    "send `input`, `output`, `cacheRead`, `cacheWrite`, `totalTokens` and `cost`",
                )
            }
            _ if matches!(name, "start" | "usage" | "done" | "error") => {}
            _ => self.outcome.warn(
                format!("hosts ignore chunks of the type {}", excerpt(name)),
                "use `text_`, `thinking_` or `toolcall_` with `start`, `delta` or `end`",
            ),
        }
    }

    fn block_chunk(&mut self, kind: &str, part: &str, chunk: &Value) {
        let (outcome, name) = (&mut self.outcome, format!("`{kind}_{part}`"));
        let index = chunk["contentIndex"].as_u64().unwrap_or_else(|| {
            outcome.warn(
                format!("a {name} has no number as its `contentIndex`, so it goes to block 0"),
                IN_ORDER,
            );
            0
        });
        if index >= MAX_BLOCKS {
            return outcome.fail(
                format!("the `contentIndex` {index} is past the limit of {MAX_BLOCKS} blocks"),
                IN_ORDER,
            );
        }
        let fresh = || Block {
            kind: kind.to_owned(),
            is_open: true,
            ..Block::default()
        };
        match self.blocks.get(&index) {
            Some(_) if part == "start" => outcome.warn(
                format!("block {index} starts twice, which discards its content"),
                IN_ORDER,
            ),
            Some(block) if block.kind != kind => {
                return outcome.fail(
                    format!(
                        "a {name} goes to block {index}, which is a {} block",
                        block.kind
                    ),
                    IN_ORDER,
                );
            }
            Some(block) if !block.is_open => outcome.warn(
                format!("a {name} follows the end of block {index}"),
                IN_ORDER,
            ),
            None if part != "start" => outcome.warn(
                format!("a {name} comes before the start of block {index}"),
                IN_ORDER,
            ),
            _ => {}
        }
        let block = self.blocks.entry(index).or_insert_with(fresh);
        match (part, chunk["delta"].as_str()) {
            ("start", _) => *block = fresh(),
            ("delta", Some(delta)) => block.text.push_str(delta),
            ("delta", None) => outcome.fail(
                format!("a {name} has no text as its `delta`"),
                "put the new text under `delta`",
            ),
            _ => {
                (block.is_open, block.is_recorded) = (false, !chunk["recorded"].is_null());
                if let Some(content) = chunk["content"].as_str() {
                    content.clone_into(&mut block.text);
                }
            }
        }
        if let Some(id) = chunk["id"].as_str().filter(|id| !id.is_empty()) {
            id.clone_into(&mut block.call_id);
        }
    }

    /// Compares the streamed blocks with the final `message`, if that could be read.
    pub(super) fn finish(mut self, message: Option<&AssistantMessage>) -> Outcome {
        let is_whole = |m: &&AssistantMessage| {
            !matches!(m.stop_reason, StopReason::Error | StopReason::Aborted)
        };
        if let Some(message) = message.filter(is_whole) {
            for (index, block) in &self.blocks {
                block.compare(*index, message, &mut self.outcome);
            }
        }
        match self.chunks {
            0 => Outcome::skipped("it streamed nothing"),
            count => self
                .outcome
                .noting(format!("{} in order", counted(count, "chunk"))),
        }
    }
}

impl Block {
    fn compare(&self, index: u64, message: &AssistantMessage, outcome: &mut Outcome) {
        if self.is_open {
            outcome.warn(format!("block {index} never ends"), IN_ORDER);
        }
        let is_kept = |content: &Content| match (self.kind.as_str(), content) {
            ("text", Content::Text(kept)) => kept.text.contains(self.text.trim()),
            ("toolcall", Content::ToolCall(kept)) => kept.id == self.call_id,
            _ => false,
        };
        let is_lost = !message.content.iter().any(is_kept);
        match self.kind.as_str() {
            "toolcall" if self.call_id.is_empty() => outcome.fail(
                format!("the tool call in block {index} has no `id`"),
                "send `id`, `name` and `arguments` as fields of the chunk itself",
            ),
            "toolcall" if is_lost => {
                let recorded = if self.is_recorded { "recorded " } else { "" };
                outcome.fail(
                    format!("the final message lacks the {recorded}tool call of block {index}"),
                    IN_FULL,
                );
            }
            "text" if is_lost && !self.text.trim().is_empty() => {
                outcome.warn(
                    format!("the final message lacks the text of block {index}"),
                    IN_FULL,
                );
            }
            _ => {}
        }
    }
}
