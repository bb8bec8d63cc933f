//! Reads the JSON that plugins write.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// A session file wraps each value in a few more levels, and cannot be read again past 127.
const MAX_DEPTH: usize = 112;

/// Parses `text`, in which an escape may be half of a surrogate pair.
///
/// JavaScript and Python write such an escape when a string was cut inside an emoji. It is read as
/// U+FFFD. A byte order mark is skipped.
///
/// # Errors
/// If the text is malformed in any other way.
pub fn parse_json<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let text = text.trim_start_matches('\u{feff}');
    serde_json::from_str(text).or_else(|error| match without_lone_surrogates(text) {
        Some(normalised) => serde_json::from_str(&normalised),
        None => Err(error),
    })
}

/// Gives `None` if `text` has no lone surrogate.
fn without_lone_surrogates(text: &str) -> Option<String> {
    const ESCAPE_BYTES: usize = r"\u0000".len();
    let unit_at = |at: usize| {
        let digits = text.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?;
        u16::from_str_radix(digits, 16).ok()
    };
    let (mut normalised, mut at) = (None, 0);
    while let Some(offset) = text.bytes().skip(at).position(|byte| byte == b'\\') {
        at += offset;
        at += match (unit_at(at), unit_at(at + ESCAPE_BYTES)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 2 * ESCAPE_BYTES,
            (Some(0xd800..=0xdfff), _) => {
                let copy = normalised.get_or_insert_with(|| text.to_owned());
                copy.replace_range(at..at + ESCAPE_BYTES, r"\ufffd");
                ESCAPE_BYTES
            }
            _ => 2,
        };
    }
    normalised
}

/// Whether `value` is nested so deeply that a session which stored it could not be opened again.
pub fn is_too_deep(value: &Value) -> bool {
    fn exceeds(value: &Value, levels: usize) -> bool {
        let is_too_deep = |inner| levels == 0 || exceeds(inner, levels - 1);
        match value {
            Value::Array(items) => items.iter().any(is_too_deep),
            Value::Object(fields) => fields.values().any(is_too_deep),
            _ => false,
        }
    }
    exceeds(value, MAX_DEPTH)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lone_surrogates_are_replaced() {
        for (json, text) in [
            (r#""a\ud83d""#, "a\u{fffd}"),
            (r#""\ude00\ud83d\ude00\uD83Dé""#, "\u{fffd}😀\u{fffd}é"),
            (r#""\\ud83d \ud83d\n""#, "\\ud83d \u{fffd}\n"),
            ("\u{feff}\"a\"", "a"),
        ] {
            assert_eq!(parse_json::<String>(json).unwrap(), text);
        }
        assert!(parse_json::<String>(r#""\é\ud83d\"#).is_err());
    }
}
