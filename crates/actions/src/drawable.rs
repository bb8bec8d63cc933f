//! Keeps what plugins put on screen from commanding the terminal. `rpi` draws such text as it is.

use std::borrow::Cow;

use serde_json::Value;

use crate::Action;

/// `text` with its control characters spelled out, but for line ends, tabs and colours.
pub fn drawable(text: &str) -> Cow<'_, str> {
    let is_command = |&(at, character): &(usize, char)| match character {
        '\n' | '\t' | '\x7f' => false,
        '\r' => !text[at..].starts_with("\r\n"),
        '\x1b' => !starts_with_colour(&text[at..]),
        other => other.is_control(),
    };
    let (mut safe, mut copied) = (String::new(), 0);
    for (at, character) in text.char_indices().filter(is_command) {
        safe.push_str(&text[copied..at]);
        safe.extend(character.escape_default());
        copied = at + character.len_utf8();
    }
    match copied {
        0 => text.into(),
        _ => (safe + &text[copied..]).into(),
    }
}

/// Whether `text` starts with a Select Graphic Rendition sequence of ECMA-48.
fn starts_with_colour(text: &str) -> bool {
    let is_parameter = |c: char| c.is_ascii_digit() || c == ';' || c == ':';
    let parameters = text.strip_prefix("\x1b[");
    parameters.is_some_and(|rest| rest.trim_start_matches(is_parameter).starts_with('m'))
}

/// Makes every string in `value` [`drawable`], and tells whether that changed any.
pub fn make_drawable(value: &mut Value) -> bool {
    let either = |has_changed, inner| make_drawable(inner) || has_changed;
    match value {
        Value::Array(items) => items.iter_mut().fold(false, either),
        Value::Object(fields) => fields.values_mut().fold(false, either),
        Value::String(text) => match drawable(text) {
            Cow::Borrowed(_) => false,
            Cow::Owned(safe) => {
                *text = safe;
                true
            }
        },
        _ => false,
    }
}

/// Sanitises the arguments that end up on screen. What a plugin stores, to read it again, stays exact.
pub(crate) fn sanitise_arguments(action: Action, args: &mut Value) {
    use Action::{
        SendMessage, SendUserMessage, SetEditorText, SetSessionName, SetStatus, UiDialog,
    };
    if let SendMessage | SendUserMessage | SetEditorText | SetSessionName | SetStatus | UiDialog =
        action
    {
        let fields = args.as_object_mut().into_iter().flatten();
        for (_, shown) in fields.filter(|(key, _)| *key != "details") {
            make_drawable(shown);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_line_ends_tabs_and_colours_stay() {
        let harmless = "é\r\n\t\x1b[1;38:5:2mgreen\x1b[m";
        assert!(matches!(drawable(harmless), Cow::Borrowed(_)));
        for (text, shown) in [
            ("a\x1b]2;title\x07é", r"a\u{1b}]2;title\u{7}é"),
            (
                "\x1b[2J\x1b[>4;2m\x1b[31",
                r"\u{1b}[2J\u{1b}[>4;2m\u{1b}[31",
            ),
            ("\u{9b}2J over\rwritten", r"\u{9b}2J over\rwritten"),
        ] {
            assert_eq!(drawable(text), shown);
        }
    }
}
