//! A provider whose one model, `echo/parrot`, repeats the prompt.

use crate::rpi::{Plugin, Provider, Reply, Request, Result};

pub(crate) fn register(plugin: &mut Plugin) {
    let provider = Provider {
        id: "echo",
        models: &["parrot"],
        context_window: 128_000,
        max_tokens: 4096,
        api_key_env: None,
    };
    plugin.provider(provider, answer);
}

/// Each `write` reaches the user at once, and fails when the request has been cancelled.
fn answer(request: &Request, reply: &mut Reply) -> Result {
    reply.write("You said: ")?;
    for word in request.prompt().split_inclusive(' ') {
        reply.write(word)?;
    }
    Ok(())
}
