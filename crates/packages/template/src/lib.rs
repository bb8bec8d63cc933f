//! A plugin for rpi.

mod command;
mod guard;
mod provider;
mod rpi;

use rpi::{Context, Plugin, Result};

/// Says what the plugin offers. It runs each time the plugin is loaded.
fn register(plugin: &mut Plugin) {
    plugin.tool("hello", "Greets someone by name", hello);
    command::register(plugin);
    guard::register(plugin);
    provider::register(plugin);
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Greeting {
    /// Who to greet
    name: Option<String>,
}

/// The model sees the text, or the error.
fn hello(greeting: Greeting, _cx: &Context) -> Result<String> {
    let name = greeting.name.as_deref().unwrap_or("world");
    Ok(format!("Hello, {name}!"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hello_needs_no_name() {
        let host = rpi::TestHost::new();
        let answer = hello(Greeting { name: None }, &host.context());
        assert_eq!(answer.unwrap(), "Hello, world!");
    }
}
