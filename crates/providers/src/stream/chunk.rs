//! Parses one chunk of JSON from `emit`. A field that is missing or of the wrong type gets its
//! default.

use std::borrow::Cow;
use std::iter;
use std::sync::atomic::{AtomicU16, Ordering};

use rpi_ai::{AssistantMessage, Usage};
use rpi_ext_registry::normalise::parse_json;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// Waiting deltas are joined up to this length.
pub(super) const MAX_MERGED_BYTES: usize = 4096;
/// Past this much text, the copies of the message in a stream's events matter, so it sends fewer.
pub(super) const LONG_STREAM_BYTES: usize = 64 << 10;
/// The most that the [sizes](Parsed::size) of one stream's chunks may add up to.
pub(super) const MAX_STREAM_BYTES: usize = 32 << 20;
/// Each chunk counts for this much more than its content, so that empty ones cannot go on for ever.
const BYTES_PER_CHUNK: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Thinking,
    ToolCall,
}

#[derive(Debug)]
pub(super) enum Chunk {
    /// The type is `start`, or one that the host does not know.
    Other,
    /// This stands in for the chunk that took the stream past its limit.
    PastLimit,
    Usage(Box<Usage>),
    Start {
        kind: Kind,
        index: usize,
        call: CallFields,
    },
    Delta(Delta),
    End {
        kind: Kind,
        index: usize,
        content: Option<String>,
        redacted: bool,
        call: CallFields,
    },
}

#[derive(Debug)]
pub(super) struct Delta {
    pub(super) kind: Kind,
    pub(super) index: usize,
    pub(super) text: String,
    /// The whole message, this delta included.
    pub(super) partial: Option<Box<AssistantMessage>>,
    pub(super) call: CallFields,
}

/// What a chunk says of a tool call. It is boxed, because most chunks say nothing.
pub(super) type CallFields = Option<Box<Call>>;

#[derive(Debug, Default)]
pub(super) struct Call {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: Option<Value>,
    pub(super) recorded: Option<Value>,
}

/// A chunk, with the type that it gave itself and how much it adds to its stream.
pub(super) struct Parsed<'a> {
    pub(super) type_name: Cow<'a, str>,
    pub(super) size: usize,
    pub(super) chunk: Chunk,
}

/// Gives `None` for an object without a type, and an error for what is no chunk at all.
pub(super) fn parse<'a>(json: &'a str, split: &SplitPair) -> Result<Option<Parsed<'a>>, String> {
    // Serde would also take an array for a struct.
    if !json.trim_start().starts_with('{') {
        return Err("it is not a JSON object".into());
    }
    if let Some(delta) = TextDelta::parse(json).filter(|_| !split.is_waiting()) {
        return Ok(Some(delta));
    }
    let fields: Fields<'a> = serde_json::from_str(json).map_err(|error| error.to_string())?;
    let parsed = |type_name: Cow<'a, str>| {
        let chunk = fields.chunk(&type_name, split)?;
        Ok(Parsed {
            type_name,
            size: fields.size() + chunk.delta_bytes(),
            chunk,
        })
    };
    text(fields.r#type).map(parsed).transpose()
}

/// Nearly all chunks are well-formed text deltas, which this reads in half the time of [`Fields`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct TextDelta<'a> {
    r#type: &'a str,
    content_index: usize,
    delta: String,
}

impl<'a> TextDelta<'a> {
    fn parse(json: &'a str) -> Option<Parsed<'a>> {
        let plain = serde_json::from_str::<Self>(json).ok();
        plain
            .filter(|it| it.r#type == "text_delta")
            .map(|it| Parsed {
                type_name: it.r#type.into(),
                size: BYTES_PER_CHUNK + it.delta.len(),
                chunk: Chunk::Delta(Delta {
                    kind: Kind::Text,
                    index: it.content_index,
                    text: it.delta,
                    partial: None,
                    call: None,
                }),
            })
    }
}

/// The keys of a chunk, not yet parsed. `content` and `recorded` are `Some` even if they are `null`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields<'a> {
    #[serde(borrow)]
    r#type: Option<&'a RawValue>,
    content_index: Option<&'a RawValue>,
    delta: Option<&'a RawValue>,
    partial: Option<&'a RawValue>,
    #[serde(deserialize_with = "present")]
    content: Option<&'a RawValue>,
    redacted: Option<&'a RawValue>,
    usage: Option<&'a RawValue>,
    id: Option<&'a RawValue>,
    name: Option<&'a RawValue>,
    arguments: Option<&'a RawValue>,
    #[serde(deserialize_with = "present")]
    recorded: Option<&'a RawValue>,
}

fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

fn read<T: DeserializeOwned>(field: Option<&RawValue>) -> Option<T> {
    parse_json(field?.get()).ok()
}

fn text(field: Option<&RawValue>) -> Option<Cow<'_, str>> {
    let quoted = field?.get().strip_prefix('"')?.strip_suffix('"')?;
    // The string has been checked as JSON, so if it has no escapes it needs no parsing.
    if quoted.contains('\\') {
        read::<String>(field).map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(quoted))
    }
}

fn owned(field: Option<&RawValue>) -> String {
    text(field).unwrap_or_default().into_owned()
}

impl Fields<'_> {
    /// How much the chunk adds to its stream, besides its delta. `partial` repeats earlier chunks,
    /// so it counts only if it is past the limit by itself.
    fn size(&self) -> usize {
        let length = |field: Option<&RawValue>| field.map_or(0, |raw| raw.get().len());
        let added = [
            self.content,
            self.id,
            self.name,
            self.arguments,
            self.recorded,
        ];
        match length(self.partial) {
            whole if whole > MAX_STREAM_BYTES => whole,
            _ => BYTES_PER_CHUNK + added.map(length).iter().sum::<usize>(),
        }
    }

    fn chunk(&self, type_name: &str, split: &SplitPair) -> Result<Chunk, String> {
        let (kind, stage) = match type_name.split_once('_') {
            Some(("text", stage)) => (Kind::Text, stage),
            Some(("thinking", stage)) => (Kind::Thinking, stage),
            Some(("toolcall", stage)) => (Kind::ToolCall, stage),
            _ if type_name == "usage" => {
                return Ok(self.usage().map_or(Chunk::Other, Chunk::Usage));
            }
            _ => return Ok(Chunk::Other),
        };
        let index = read(self.content_index).unwrap_or(0);
        let call = (kind == Kind::ToolCall).then(|| self.call()).transpose()?;
        Ok(match stage {
            "start" => Chunk::Start { kind, index, call },
            "delta" => Chunk::Delta(Delta {
                kind,
                index,
                text: split
                    .rejoin(self.delta)
                    .unwrap_or_else(|| owned(self.delta)),
                partial: read(self.partial),
                call,
            }),
            "end" => Chunk::End {
                kind,
                index,
                content: self.content.map(|content| owned(Some(content))),
                redacted: read(self.redacted).unwrap_or(false),
                call,
            },
            _ => Chunk::Other,
        })
    }

    fn call(&self) -> Result<Box<Call>, String> {
        // This fails for values that are nested too deeply, which must not pass as absent.
        let value = |field: Option<&RawValue>| {
            let parsed = field.map(|raw| parse_json::<Value>(raw.get()));
            parsed.transpose().map_err(|error| error.to_string())
        };
        Ok(Box::new(Call {
            id: owned(self.id),
            name: owned(self.name),
            arguments: value(self.arguments)?.filter(Value::is_object),
            recorded: value(self.recorded)?,
        }))
    }

    /// Reads `usage`, in which a missing count is zero.
    fn usage(&self) -> Option<Box<Usage>> {
        let mut usage = serde_json::to_value(Usage::zero()).ok()?;
        overlay(&mut usage, Value::Object(read(self.usage)?));
        serde_json::from_value(usage).ok()
    }
}

fn overlay(base: &mut Value, given: Value) {
    match (base, given) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(given)) => {
            for (key, value) in given {
                overlay(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, given) => *base = given,
    }
}

/// The first half of a surrogate pair with which the last delta ended.
///
/// A plugin whose strings are UTF-16 may cut one inside an emoji. The half is held back until the
/// next delta brings the other.
#[derive(Default)]
pub(super) struct SplitPair(AtomicU16);

impl SplitPair {
    fn is_waiting(&self) -> bool {
        self.0.load(Ordering::Relaxed) != 0
    }

    /// Gives the text of `delta` if it ends or begins inside a pair, and otherwise `None`.
    fn rejoin(&self, delta: Option<&RawValue>) -> Option<String> {
        let quoted = delta?.get().strip_prefix('"')?.strip_suffix('"')?;
        let (body, half) = Self::split_off(quoted).unwrap_or((quoted, 0));
        let earlier = self.0.load(Ordering::Relaxed);
        if (earlier, half) == (0, 0) {
            return None;
        }
        self.0.store(half, Ordering::Relaxed);
        let json = match earlier {
            0 => format!(r#""{body}""#),
            _ => format!(r#""\u{earlier:04x}{body}""#),
        };
        parse_json(&json).ok()
    }

    fn split_off(quoted: &str) -> Option<(&str, u16)> {
        let (body, escape) = quoted.split_at_checked(quoted.len().checked_sub(6)?)?;
        let unit = u16::from_str_radix(escape.strip_prefix(r"\u")?, 16).ok()?;
        let backslashes = body.len() - body.trim_end_matches('\\').len();
        ((0xd800..=0xdbff).contains(&unit) && backslashes % 2 == 0).then_some((body, unit))
    }
}

/// Joins the neighbouring deltas among `chunks`, up to `limit` bytes.
pub(super) fn merged(chunks: Vec<Chunk>, limit: usize) -> impl Iterator<Item = Chunk> {
    let (mut chunks, mut unmerged) = (chunks.into_iter(), None);
    iter::from_fn(move || {
        let mut chunk = unmerged.take().or_else(|| chunks.next())?;
        unmerged = chunks.find_map(|next| chunk.merge(next, limit));
        Some(chunk)
    })
}

impl Chunk {
    pub(super) fn delta_bytes(&self) -> usize {
        match self {
            Self::Delta(delta) => delta.text.len(),
            _ => 0,
        }
    }

    /// Appends `next` to this chunk if both are plain deltas of one block and together have at most
    /// `limit` bytes. Otherwise it gives `next` back.
    pub(super) fn merge(&mut self, next: Self, limit: usize) -> Option<Self> {
        match (self, next) {
            (Self::Delta(last), Self::Delta(next))
                if (last.kind, last.index) == (next.kind, next.index)
                    && last.partial.is_none()
                    && next.partial.is_none()
                    && last.text.len() + next.text.len() <= limit =>
            {
                last.text.push_str(&next.text);
                None
            }
            (_, next) => Some(next),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(json: &str, split: &SplitPair) -> Result<Chunk, String> {
        Ok(super::parse(json, split)?.unwrap().chunk)
    }

    fn delta(kind: &str, index: usize, escaped: &str, split: &SplitPair) -> Chunk {
        let json =
            format!(r#"{{"type":"{kind}_delta","contentIndex":{index},"delta":"{escaped}"}}"#);
        parse(&json, split).unwrap()
    }

    fn describe(chunk: Chunk) -> String {
        match chunk {
            Chunk::Start { kind, index, .. } => format!("start {kind:?} {index}"),
            Chunk::Delta(delta) => format!("{:?} {} {}", delta.kind, delta.index, delta.text),
            Chunk::End { content, .. } => format!("end {content:?}"),
            Chunk::Usage(usage) => format!("usage {} {}", usage.input, usage.output),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn a_missing_or_wrong_field_gets_its_default() {
        for (json, expected) in [
            (
                r#"{"type":"thinking_start","contentIndex":2}"#,
                Some("start Thinking 2"),
            ),
            (
                r#"{"type":"toolcall_start","contentIndex":-1}"#,
                Some("start ToolCall 0"),
            ),
            (
                r#"{"type":"text_delta","delta":"a\"b"}"#,
                Some(r#"Text 0 a"b"#),
            ),
            (r#"{"type":"text_delta","delta":7}"#, Some("Text 0 ")),
            (r#"{"type":"text_end"}"#, Some("end None")),
            (
                r#"{"type":"text_end","content":null}"#,
                Some(r#"end Some("")"#),
            ),
            (
                r#"{"type":"usage","usage":{"input":3,"output":null}}"#,
                Some("usage 3 0"),
            ),
            (r#"{"type":"usage"}"#, Some("Other")),
            (r#"{"type":"audio_delta"}"#, Some("Other")),
            (r#"["text_delta"]"#, None),
            ("{", None),
        ] {
            let chunk = parse(json, &SplitPair::default()).ok();
            assert_eq!(chunk.map(describe).as_deref(), expected, "{json}");
        }
    }

    #[test]
    fn a_plain_delta_reads_as_one_with_more_keys_does() {
        for fields in [
            r#""type":"text_delta","contentIndex":3,"delta":"a\n\"\u00e9\ud83d\udc4b""#,
            r#""delta":"","contentIndex":0,"type":"text_delta""#,
            r#""type":"text\u005fdelta","contentIndex":1,"delta":"a""#,
            r#""type":"text_delta","contentIndex":1.0,"delta":"\udc4b""#,
            r#""type":"thinking_delta","contentIndex":1,"delta":"a""#,
        ] {
            let [plain, other] = ["", r#","more":1"#].map(|more| {
                let json = format!("{{{fields}{more}}}");
                let parsed = super::parse(&json, &SplitPair::default()).unwrap().unwrap();
                (parsed.size, describe(parsed.chunk))
            });
            assert_eq!(plain, other);
        }
    }

    #[test]
    fn half_an_emoji_waits_for_the_other() {
        for (deltas, expected) in [
            ([r"a\ud83d", r"\udc4bb"], ["a", "👋b"]),
            ([r"\ud83d\udc4b", "b"], ["👋", "b"]),
            ([r"\\ud83d", "b"], [r"\ud83d", "b"]),
            ([r"\ud83d", "b"], ["", "\u{fffd}b"]),
        ] {
            let split = SplitPair::default();
            let texts = deltas.map(|it| describe(delta("text", 0, it, &split)));
            assert_eq!(texts, expected.map(|it| format!("Text 0 {it}")));
        }
    }

    #[test]
    fn only_neighbouring_deltas_of_one_block_merge_up_to_the_limit() {
        let deltas = [
            ("text", 0, "a"),
            ("text", 0, "bc"),
            ("text", 0, "d"),
            ("text", 1, "e"),
            ("thinking", 1, "f"),
        ];
        let chunks =
            deltas.map(|(kind, index, text)| delta(kind, index, text, &SplitPair::default()));
        let merged = Vec::from_iter(merged(chunks.into(), 3).map(describe));
        assert_eq!(
            merged,
            ["Text 0 abc", "Text 0 d", "Text 1 e", "Thinking 1 f"]
        );
    }
}
