//! A guard that asks the user before a tool touches a `.env` file.

use crate::rpi::{Context, Plugin, Result, ToolCall, Verdict};

pub(crate) fn register(plugin: &mut Plugin) {
    plugin.guard(judge);
}

/// An error blocks the call too, so it does not run where there is no user to ask.
fn judge(call: &ToolCall, cx: &Context) -> Result<Verdict> {
    let touches_secrets = call.arguments.to_string().contains(".env");
    if touches_secrets && !cx.confirm(&format!("Let `{}` touch .env?", call.name))? {
        return Ok(Verdict::Block("the user keeps .env private".into()));
    }
    Ok(Verdict::Allow)
}
