//! An example plugin: the model takes notes, and the user lists and removes them.
//!
//! In a crate from `rpi-ext new` this file works as it is, without the `path` attribute.

#[path = "../../../crates/packages/template/src/rpi/mod.rs"]
mod rpi;

use rpi::{Context, Event, Plugin, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The kind of our session entries, and the key of our status.
const NOTES: &str = "notes";

fn register(plugin: &mut Plugin) {
    plugin.tool("remember", "Keeps a note for later", remember);
    plugin.command("notes", "Lists the notes", list);
    plugin.command("forget", "Removes a note", forget);
    plugin.on(Event::SessionStart, |_, cx| show_count(cx));
}

#[derive(Deserialize, JsonSchema)]
struct Note {
    /// What to remember, in one line
    #[schemars(length(min = 1))]
    text: String,
    /// Whether to ask the user first
    #[serde(default)]
    ask: bool,
}

/// One entry of the session. Tool calls run in parallel, so each stores its change, not the list.
#[derive(Serialize, Deserialize)]
enum Change {
    Added(String),
    Removed(String),
}

fn remember(note: Note, cx: &Context) -> Result<&'static str> {
    if note.ask && !cx.confirm(&format!("Remember \"{}\"?", note.text))? {
        return Err("the user does not want this note".into());
    }
    cx.append_entry(NOTES, Change::Added(note.text))?;
    show_count(cx)?;
    Ok("Noted.")
}

fn list(_args: &str, cx: &Context) -> Result<String> {
    Ok(match notes(cx)?.as_slice() {
        [] => "There are no notes.".into(),
        notes => notes.join("\n"),
    })
}

fn forget(_args: &str, cx: &Context) -> Result<&'static str> {
    let Some(note) = cx.select("Forget which note?", &notes(cx)?)? else {
        return Ok("Nothing is forgotten.");
    };
    cx.append_entry(NOTES, Change::Removed(note))?;
    show_count(cx)?;
    Ok("Forgotten.")
}

fn notes(cx: &Context) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    for change in cx.entries(NOTES)? {
        match change {
            Change::Added(text) => notes.push(text),
            Change::Removed(text) => notes.retain(|note| *note != text),
        }
    }
    Ok(notes)
}

fn show_count(cx: &Context) -> Result {
    match notes(cx)?.len() {
        0 => cx.set_status(NOTES, ""),
        count => cx.set_status(NOTES, &format!("notes: {count}")),
    }
}
