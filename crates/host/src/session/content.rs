//! The content of messages, and an estimate of how many tokens it takes.

use std::borrow::Cow;
use std::io;

use rpi_agent::AgentMessage;
use rpi_ai::{Content, StopReason, UserContent};
use serde::Serialize;

/// APIs scale an image down until it takes about this many tokens.
const IMAGE_TOKENS: u64 = 1600;
/// The role and the other marks around a message or a block take about this many tokens.
const FRAME_TOKENS: u64 = 8;

pub(super) fn blocks_of(content: UserContent) -> Vec<Content> {
    match content {
        UserContent::Text(text) => vec![Content::text(text)],
        UserContent::Blocks(blocks) => blocks,
    }
}

pub(super) fn content_of(message: &AgentMessage) -> Cow<'_, [Content]> {
    match message {
        AgentMessage::User(prompt) => match &prompt.content {
            UserContent::Blocks(blocks) => blocks.into(),
            text => blocks_of(text.clone()).into(),
        },
        AgentMessage::Assistant(answer) => (&answer.content).into(),
        AgentMessage::ToolResult(result) => (&result.content).into(),
        AgentMessage::Custom(custom) => (&custom.content).into(),
    }
}

/// Whether there is nothing in `blocks` but white space.
pub(super) fn is_blank(blocks: &[Content]) -> bool {
    blocks
        .iter()
        .all(|block| matches!(block, Content::Text(text) if text.text.trim().is_empty()))
}

/// Whether `message` is an answer that ended in an error or was cancelled.
pub(super) fn has_failed(message: &AgentMessage) -> bool {
    let reason = message.as_assistant().map(|answer| answer.stop_reason);
    matches!(reason, Some(StopReason::Error | StopReason::Aborted))
}

/// A token holds about four ASCII characters, or one other character.
fn quarter_tokens(byte: u8) -> u64 {
    match byte {
        ..0x80 => 1,
        0xC0.. => 4,
        _ => 0,
    }
}

fn count_quarters(bytes: &[u8]) -> u64 {
    match bytes.is_ascii() {
        true => bytes.len() as u64,
        false => bytes.iter().copied().map(quarter_tokens).sum(),
    }
}

pub(super) fn text_tokens(text: &str) -> u64 {
    count_quarters(text.as_bytes()).div_ceil(4)
}

pub(super) fn json_tokens(value: &impl Serialize) -> u64 {
    struct Counter(u64);
    impl io::Write for Counter {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0 += count_quarters(bytes);
            Ok(bytes.len())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    let mut counter = Counter(0);
    // The counter never fails, and every key here is a string.
    let _ = serde_json::to_writer(&mut counter, value);
    counter.0.div_ceil(4)
}

pub(super) fn block_tokens(block: &Content) -> u64 {
    FRAME_TOKENS
        + match block {
            Content::Text(text) => text_tokens(&text.text),
            Content::Thinking(thinking) => text_tokens(&thinking.thinking),
            Content::Image(_) => IMAGE_TOKENS,
            Content::ToolCall(call) => text_tokens(&call.name) + json_tokens(&call.arguments),
        }
}

/// A failed answer takes none, because it is never sent.
pub(super) fn message_tokens(message: &AgentMessage) -> u64 {
    match has_failed(message) {
        true => 0,
        false => content_of(message).iter().map(block_tokens).sum(),
    }
}

/// Shortens `text` to about `max_tokens`. Its start and its end stay, with a note between them.
pub(super) fn truncate(text: &mut String, max_tokens: u64) {
    const NOTE_TOKENS: u64 = 32;
    if text_tokens(text) <= max_tokens {
        return;
    }
    let half = max_tokens.saturating_sub(NOTE_TOKENS) * 2;
    let bytes_that_fit = |characters: &mut dyn Iterator<Item = char>| -> usize {
        let mut quarters = 0;
        let fitting = characters.take_while(|character| {
            quarters += if character.is_ascii() { 1 } else { 4 };
            quarters <= half
        });
        fitting.map(char::len_utf8).sum()
    };
    let start = bytes_that_fit(&mut text.chars());
    let end = text.len() - bytes_that_fit(&mut text.chars().rev());
    let note = format!(
        "\n\n[{} bytes are left out here, to fit the model's context window]\n\n",
        end - start
    );
    text.replace_range(start..end, &note);
}
