//! A slash command that asks the user a question.

use crate::rpi::{Context, Plugin, Result};

pub(crate) fn register(plugin: &mut Plugin) {
    plugin.command("wave", "Waves at someone", wave);
}

/// `args` is the text after `/wave`. The user sees the answer, or the error.
fn wave(args: &str, cx: &Context) -> Result<String> {
    let name = match args {
        "" => cx.input("Wave at whom?")?.ok_or("nobody was named")?,
        name => name.to_owned(),
    };
    cx.set_status("wave", &format!("waved at {name}"))?;
    Ok(format!("Waving at {name}"))
}
