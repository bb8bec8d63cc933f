//! A guard that asks the user before a tool touches a `.env` file.

use crate::rpi::{Context, Plugin, Result, ToolCall};

pub(crate) fn register(plugin: &mut Plugin) {
    plugin.guard(allows);
}

/// The call runs only on `Ok(true)`, so it is blocked where there is no user to ask.
fn allows(call: &ToolCall, cx: &Context) -> Result<bool> {
    if !call.arguments.to_string().contains(".env") {
        return Ok(true);
    }
    cx.confirm(&format!("Let `{}` touch .env?", call.name))
}
