//! Keeps the line that the user is typing in `dev` below whatever is printed meanwhile.
//!
//! The line editor has a printer for this, but with it the editor stalls on pasted text.

use std::io::{self, Write};

use parking_lot::Mutex;

static DRAFT: Mutex<Option<Draft>> = Mutex::new(None);

/// The prompt and the text after it.
struct Draft {
    prompt: &'static str,
    text: String,
    /// The cursor's place in `text`, in bytes.
    cursor: usize,
    columns: usize,
    is_on_screen: bool,
}

/// Notes that the editor is about to show `prompt` on a terminal of this width.
pub(crate) fn begin(prompt: &'static str, columns: usize) {
    *DRAFT.lock() = Some(Draft {
        prompt,
        text: String::new(),
        cursor: 0,
        columns: columns.max(1),
        is_on_screen: true,
    });
}

/// Notes what the editor now shows.
pub(crate) fn update(text: &str, cursor: usize) {
    if let Some(draft) = &mut *DRAFT.lock() {
        (draft.text, draft.cursor, draft.is_on_screen) = (text.to_owned(), cursor, true);
    }
}

/// Notes that the editor has returned, and gives the text that it last showed.
pub(crate) fn end() -> String {
    DRAFT.lock().take().map(|it| it.text).unwrap_or_default()
}

/// Takes the line off the screen until something is printed, so that Cargo can write there.
pub(crate) fn hide() {
    DRAFT.lock().iter_mut().for_each(Draft::erase);
}

/// Runs `print` with the line off the screen, and draws the line again below its output.
pub(crate) fn print_above<T>(print: impl FnOnce() -> T) -> T {
    let mut guard = DRAFT.lock();
    let Some(draft) = &mut *guard else {
        drop(guard);
        return print();
    };
    draft.erase();
    let printed = print();
    let (before, after) = draft.text.split_at(draft.cursor);
    // The two sequences save the cursor's place and return to it.
    let _ = write!(io::stderr(), "{}{before}\x1b7{after}\x1b8", draft.prompt);
    draft.is_on_screen = true;
    printed
}

impl Draft {
    fn erase(&mut self) {
        if std::mem::take(&mut self.is_on_screen) {
            let width = self.prompt.len() + self.text[..self.cursor].chars().count();
            let up = "\x1b[A".repeat(width / self.columns);
            let _ = write!(io::stderr(), "\r{up}\x1b[J");
        }
    }
}
