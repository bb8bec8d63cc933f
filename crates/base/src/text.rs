//! Makes text from plugins safe to show, and finds characters that are not what they seem.

use std::borrow::Cow;

/// `text` with every control character but newline and tab spelled out, so that it cannot
/// command a terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe = |c: char| c.is_control() && c != '\n' && c != '\t';
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut safe = String::with_capacity(text.len());
    for c in text.replace("\r\n", "\n").chars() {
        if is_unsafe(c) {
            safe.extend(c.escape_default());
        } else {
            safe.push(c);
        }
    }
    safe.into()
}

/// Names a character in the line of TOML at `position` that was pasted from a web page or a
/// document. The line looks right, so the parser's own message would not help.
pub fn look_alike(text: &str, position: usize) -> Option<String> {
    let start = text.get(..position)?.rfind('\n').map_or(0, |end| end + 1);
    let before_comment = text[start..].split(['\n', '#']).next()?;
    before_comment.chars().find_map(|found| {
        let plain = match found {
            '“' | '”' | '„' | '‘' | '’' => "quote",
            _ if !found.is_ascii() && found.is_whitespace() => "space",
            _ => return None,
        };
        let code = u32::from(found);
        Some(format!(
            "the line has U+{code:04X} in place of a plain {plain}"
        ))
    })
}
