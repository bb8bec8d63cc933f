//! Applies each chunk to the running message, and gives the event for it.

use std::collections::HashMap;

use rpi_ai::json_parse::parse_streaming_json;
use rpi_ai::{AssistantMessage, AssistantMessageEvent as Event, Content, ToolCall};
use serde_json::{Value, json};

use super::chunk::{Call, CallFields, Chunk, Delta, Kind, LONG_STREAM_BYTES, MAX_STREAM_BYTES};
use super::message::{RunningMessage, text, text_mut};

/// Every `contentIndex` must be below this.
const MAX_BLOCKS: usize = 4096;

/// Arguments up to this length are parsed again after every delta. Longer ones wait until they
/// have grown by half, which keeps the total work linear.
const ALWAYS_PARSED_BYTES: usize = 512;

pub(super) struct Assembler {
    running: RunningMessage,
    has_started: bool,
    /// How much text all deltas have had.
    delta_bytes: usize,
    arguments: HashMap<usize, ArgumentText>,
    recorded: Vec<ToolCall>,
}

#[derive(Default)]
struct ArgumentText {
    text: String,
    parsed_len: usize,
}

/// What came of applying a chunk.
#[expect(clippy::large_enum_variant, reason = "moved once, never stored")]
pub(super) enum Applied {
    Event(Event),
    Usage,
    Nothing,
    /// The chunk has text of one kind for the block at this index, which is of another kind.
    WrongKind(usize),
    /// The stream has to end, because the plugin streamed what this describes.
    PastLimit(String),
}

impl Assembler {
    pub(super) fn new(empty: AssistantMessage) -> Self {
        Self {
            running: RunningMessage::new(empty),
            has_started: false,
            delta_bytes: 0,
            arguments: HashMap::new(),
            recorded: Vec::new(),
        }
    }

    pub(super) fn message(&self) -> &AssistantMessage {
        self.running.get()
    }

    /// The calls that were streamed as already run.
    pub(super) fn into_recorded(self) -> Vec<ToolCall> {
        self.recorded
    }

    /// The length up to which waiting deltas should be joined.
    ///
    /// Each event that the consumer has yet to read holds a copy of the message. Joining more as
    /// the message grows keeps all those copies within a few times its final size.
    pub(super) fn merge_limit(&self) -> usize {
        match self.delta_bytes {
            bytes if bytes > LONG_STREAM_BYTES => bytes / 2,
            _ => 0,
        }
    }

    /// Gives the `Start` event the first time that it is called, and `None` after that.
    pub(super) fn start(&mut self) -> Option<Event> {
        let is_first = !std::mem::replace(&mut self.has_started, true);
        is_first.then(|| Event::Start {
            partial: self.running.snapshot(),
        })
    }

    pub(super) fn apply(&mut self, chunk: Chunk) -> Applied {
        match chunk {
            Chunk::Other => Applied::Nothing,
            Chunk::PastLimit => Applied::PastLimit(format!(
                "more than the limit of {} MiB",
                MAX_STREAM_BYTES >> 20
            )),
            Chunk::Usage(usage) => {
                self.running.set_usage(*usage);
                Applied::Usage
            }
            Chunk::Start { index, .. }
            | Chunk::Delta(Delta { index, .. })
            | Chunk::End { index, .. }
                if index >= MAX_BLOCKS =>
            {
                Applied::PastLimit(format!(
                    "a contentIndex past the limit of {MAX_BLOCKS} blocks"
                ))
            }
            Chunk::Start { kind, index, call } => self.start_block(kind, index, call),
            Chunk::Delta(delta) => self.extend_block(delta),
            Chunk::End {
                kind: Kind::ToolCall,
                index,
                call,
                ..
            } => self.end_call(index, *call.unwrap_or_default()),
            Chunk::End {
                kind,
                index,
                content,
                redacted,
                ..
            } => self.end_text(kind, index, content, redacted),
        }
    }

    fn start_block(&mut self, kind: Kind, content_index: usize, call: CallFields) -> Applied {
        *self.running.rewrite(content_index) = empty_block(kind, call.as_deref());
        self.arguments.remove(&content_index);
        let partial = self.running.snapshot();
        Applied::Event(match kind {
            Kind::Text => Event::TextStart {
                content_index,
                partial,
            },
            Kind::Thinking => Event::ThinkingStart {
                content_index,
                partial,
            },
            Kind::ToolCall => Event::ToolCallStart {
                content_index,
                partial,
            },
        })
    }

    fn extend_block(
        &mut self,
        Delta {
            kind,
            index,
            text: delta,
            partial,
            call,
        }: Delta,
    ) -> Applied {
        self.delta_bytes += delta.len();
        if kind == Kind::ToolCall {
            self.arguments
                .entry(index)
                .or_default()
                .text
                .push_str(&delta);
        }
        if let Some(whole) = partial {
            self.running = RunningMessage::new(*whole);
        } else if kind == Kind::ToolCall {
            if self.has_block(kind, index, call.as_deref())
                && let Some(parsed) = self
                    .arguments
                    .get_mut(&index)
                    .and_then(ArgumentText::parse_if_due)
                && let Content::ToolCall(call) = self.running.rewrite(index)
            {
                call.arguments = parsed;
            }
        } else if self.has_block(kind, index, None) {
            self.running.append(index, &delta);
        } else {
            return Applied::WrongKind(index);
        }
        let (content_index, partial) = (index, self.running.snapshot());
        Applied::Event(match kind {
            Kind::Text => Event::TextDelta {
                content_index,
                delta,
                partial,
            },
            Kind::Thinking => Event::ThinkingDelta {
                content_index,
                delta,
                partial,
            },
            Kind::ToolCall => Event::ToolCallDelta {
                content_index,
                delta,
                partial,
            },
        })
    }

    fn end_text(
        &mut self,
        kind: Kind,
        content_index: usize,
        content: Option<String>,
        redacted: bool,
    ) -> Applied {
        if !self.has_block(kind, content_index, None) {
            return Applied::WrongKind(content_index);
        }
        let block = &self.running.get().content[content_index];
        let streamed = text(block).unwrap_or_default();
        let content = content.unwrap_or_else(|| streamed.to_owned());
        // An end usually changes nothing, and then its event needs no copy of the message.
        if content != streamed || matches!(block, Content::Thinking(it) if it.redacted != redacted)
        {
            let block = self.running.rewrite(content_index);
            if let Some(text) = text_mut(block) {
                text.clone_from(&content);
            }
            if let Content::Thinking(thinking) = block {
                thinking.redacted = redacted;
            }
        }
        let partial = self.running.snapshot();
        Applied::Event(match kind {
            Kind::Thinking => Event::ThinkingEnd {
                content_index,
                content,
                partial,
            },
            _ => Event::TextEnd {
                content_index,
                content,
                partial,
            },
        })
    }

    fn end_call(&mut self, content_index: usize, given: Call) -> Applied {
        let streamed = self.arguments.remove(&content_index);
        let mut detached = new_call(&given);
        let is_in_message = self.has_block(Kind::ToolCall, content_index, Some(&given));
        let call = match is_in_message.then(|| self.running.rewrite(content_index)) {
            Some(Content::ToolCall(call)) => call,
            _ => &mut detached,
        };
        for (field, value) in [(&mut call.id, given.id), (&mut call.name, given.name)] {
            if !value.is_empty() {
                *field = value;
            }
        }
        if let Some(arguments) = given.arguments.or_else(|| streamed?.parse_rest()) {
            call.arguments = arguments;
        }
        call.recorded = given.recorded;

        let tool_call = call.clone();
        if tool_call.recorded.is_some() {
            self.recorded.push(tool_call.clone());
        }
        let partial = self.running.snapshot();
        Applied::Event(Event::ToolCallEnd {
            content_index,
            tool_call,
            partial,
        })
    }

    /// Whether the block at `index` is of this kind. If the message has no such block yet, it is
    /// created with this kind.
    fn has_block(&mut self, kind: Kind, index: usize, call: Option<&Call>) -> bool {
        match (self.running.get().content.get(index), kind) {
            (None, _) => {
                *self.running.rewrite(index) = empty_block(kind, call);
                true
            }
            (Some(Content::Text(_)), Kind::Text)
            | (Some(Content::Thinking(_)), Kind::Thinking)
            | (Some(Content::ToolCall(_)), Kind::ToolCall) => true,
            (Some(_), _) => false,
        }
    }
}

impl ArgumentText {
    fn parse_if_due(&mut self) -> Option<Value> {
        let length = self.text.len();
        (length <= ALWAYS_PARSED_BYTES || length >= self.parsed_len + self.parsed_len / 2).then(
            || {
                self.parsed_len = length;
                parse_streaming_json(Some(&self.text))
            },
        )
    }

    fn parse_rest(self) -> Option<Value> {
        (self.parsed_len < self.text.len()).then(|| parse_streaming_json(Some(&self.text)))
    }
}

fn empty_block(kind: Kind, call: Option<&Call>) -> Content {
    match kind {
        Kind::Text => Content::text(""),
        Kind::Thinking => Content::thinking(""),
        Kind::ToolCall => Content::ToolCall(new_call(call.unwrap_or(&Call::default()))),
    }
}

fn new_call(given: &Call) -> ToolCall {
    ToolCall {
        kind: Default::default(),
        id: given.id.clone(),
        name: given.name.clone(),
        arguments: given.arguments.clone().unwrap_or_else(|| json!({})),
        thought_signature: None,
        namespace: None,
        recorded: None,
    }
}
