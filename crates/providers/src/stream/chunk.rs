//! One chunk of JSON from `emit`. A field that is missing or of the wrong type has its default.

use std::borrow::Cow;

use rpi_ai::{AssistantMessage, Usage};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// Waiting deltas are joined up to this length.
const MAX_MERGED_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Text,
    Thinking,
    ToolCall,
}

#[derive(Debug)]
pub(super) enum Chunk {
    /// `start`, or a type that we do not know.
    Other,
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

/// What a chunk says of a tool call. Boxed, since most chunks say nothing.
pub(super) type CallFields = Option<Box<Call>>;

#[derive(Debug, Default)]
pub(super) struct Call {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) arguments: Option<Value>,
    pub(super) recorded: Option<Value>,
}

/// `Some` for each key that is there, even with `null`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Fields<'a> {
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

fn read<'a, T: Deserialize<'a>>(field: Option<&'a RawValue>) -> Option<T> {
    serde_json::from_str(field?.get()).ok()
}

fn text(field: Option<&RawValue>) -> Option<Cow<'_, str>> {
    let quoted = field?.get().strip_prefix('"')?.strip_suffix('"')?;
    // It is valid JSON already, so without escapes it is its own text.
    if quoted.contains('\\') {
        read::<String>(field).map(Cow::Owned)
    } else {
        Some(Cow::Borrowed(quoted))
    }
}

fn owned(field: Option<&RawValue>) -> String {
    text(field).unwrap_or_default().into_owned()
}

impl<'a> Fields<'a> {
    pub(super) fn parse(json: &'a str) -> Result<Self, String> {
        // Serde would also take an array for a struct.
        if !json.trim_start().starts_with('{') {
            return Err("it is not a JSON object".into());
        }
        serde_json::from_str(json).map_err(|error| error.to_string())
    }

    pub(super) fn type_name(&self) -> Option<Cow<'a, str>> {
        text(self.r#type)
    }

    pub(super) fn chunk(&self, type_name: &str) -> Result<Chunk, String> {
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
                text: owned(self.delta),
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
            let parsed = field.map(|raw| serde_json::from_str::<Value>(raw.get()));
            parsed.transpose().map_err(|error| error.to_string())
        };
        Ok(Box::new(Call {
            id: owned(self.id),
            name: owned(self.name),
            arguments: value(self.arguments)?.filter(Value::is_object),
            recorded: value(self.recorded)?,
        }))
    }

    /// Missing counts are zero.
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

impl Chunk {
    /// Appends `next` to this chunk if both are plain deltas of one block, or gives it back.
    pub(super) fn merge(&mut self, next: Self) -> Option<Self> {
        match (self, next) {
            (Self::Delta(last), Self::Delta(next))
                if (last.kind, last.index) == (next.kind, next.index)
                    && last.partial.is_none()
                    && next.partial.is_none()
                    && last.text.len() + next.text.len() <= MAX_MERGED_BYTES =>
            {
                last.text.push_str(&next.text);
                None
            }
            (_, next) => Some(next),
        }
    }
}
