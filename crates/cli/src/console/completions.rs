//! Finds the ways in which a partly typed line can go on.

use rpi_extensions::{EventKind, ExtensionHost, RegistrySnapshot};
use serde_json::Value;

use super::input::{DIRECTIVES, split_word};
use super::model;

/// Text that can replace the end of a line.
#[derive(Debug, Default)]
pub(crate) struct Completions {
    /// How many bytes at the end of the line each item replaces.
    pub(crate) replaced: usize,
    /// Each item's text, and its description if it has one.
    pub(crate) items: Vec<(String, Option<String>)>,
}

impl Completions {
    /// Those of `words` that start with `typed`.
    pub(crate) fn of(typed: &str, words: impl IntoIterator<Item = String>) -> Self {
        let words = words.into_iter().filter(|word| word.starts_with(typed));
        // A plugin chooses most of these words, and they are written to the terminal.
        let words = words.filter(|word| !word.contains(char::is_control));
        let mut items: Vec<_> = words.map(|word| (word, None)).collect();
        items.dedup();
        let replaced = typed.len();
        Self { replaced, items }
    }
}

/// The ways in which `line` can go on. It blocks while the plugin answers.
pub(super) fn complete(host: &ExtensionHost, line: &str) -> Completions {
    let plugins = host.plugin_set();
    let Some(plugin) = plugins.snapshot() else {
        return Completions::default();
    };
    let line = line.trim_start();
    let (word, rest) = split_word(line);
    if word == line {
        let commands = plugin.commands().iter();
        let commands = commands.map(|it| format!("/{} ", it.name.trim_start_matches('/')));
        let directives = DIRECTIVES.map(|(form, _)| format!("{} ", split_word(form).0));
        return Completions::of(word, tool_names(plugin).chain(commands).chain(directives));
    }
    match (word, rest.strip_prefix("calls ")) {
        (":model", Some(call)) => complete_call(plugin, call),
        (":model", None) => {
            let models = host.models().into_iter();
            let models = models.map(|model| format!("{}/{}", model.provider, model.id));
            let words = ["says ", "calls ", model::NAME].map(String::from);
            Completions::of(rest, words.into_iter().chain(models))
        }
        (":event", _) => {
            let kinds = (0..).map_while(EventKind::from_number);
            let handled = kinds.filter(|kind| !plugin.handlers_of(*kind).is_empty());
            Completions::of(rest, handled.map(|kind| kind.to_string()))
        }
        (":prompt" | ":complete", _) => ask_plugin(plugin, rest),
        _ if word.starts_with('/') => ask_plugin(plugin, line),
        _ => complete_call(plugin, line),
    }
}

/// The completions that the plugin itself offers for `text` in the editor of `rpi`.
pub(super) fn ask_plugin(plugin: &RegistrySnapshot, text: &str) -> Completions {
    let (command, mut typed) = split_word(text);
    let mut offered = Vec::new();
    if command.starts_with('/') {
        offered = plugin.complete_arguments(command, typed);
    }
    if offered.is_empty() {
        typed = text.rsplit(char::is_whitespace).next().unwrap_or_default();
        offered = plugin.complete(text, text.len());
    }
    let items = offered.into_iter().map(|it| (it.text, it.description));
    Completions {
        replaced: typed.len(),
        items: items.collect(),
    }
}

fn tool_names(plugin: &RegistrySnapshot) -> impl Iterator<Item = String> {
    plugin.tools().iter().map(|it| format!("{} ", it.tool.name))
}

/// Completes `TOOL JSON`: the tool's name, and then the names of its arguments.
fn complete_call(plugin: &RegistrySnapshot, call: &str) -> Completions {
    let (name, json) = split_word(call);
    match plugin.tool(name) {
        Some(tool) if name != call => complete_key(tool.tool.parameters.as_value(), json),
        _ => Completions::of(call, tool_names(plugin)),
    }
}

/// Offers the properties of `schema` that `json` lacks, if `json` ends where a key belongs.
fn complete_key(schema: &Value, json: &str) -> Completions {
    let start = json.rfind(['{', ',']).map_or(0, |at| at + 1);
    let (before, typed) = (&json[..start], json[start..].trim_start());
    let opening = if before.is_empty() { "{" } else { "" };
    // A key belongs here if one more entry would close the object.
    let closed = serde_json::from_str::<Value>(&format!(r#"{opening}{before}"":0}}"#));
    let (Ok(given), Some(properties)) = (closed, schema["properties"].as_object()) else {
        return Completions::default();
    };
    let missing = properties.iter().filter(|(key, _)| {
        given.get(key).is_none() && key.starts_with(typed.trim_start_matches('"'))
    });
    let items = missing.map(|(key, property)| {
        let description = property["description"].as_str().map(str::to_owned);
        (format!("{opening}{}:", Value::from(&**key)), description)
    });
    Completions {
        replaced: typed.len(),
        items: items.collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_is_offered_only_where_one_belongs() {
        let schema = serde_json::json!({"properties": {"name": {}, "note": {}}});
        for (json, replaced, expected) in [
            ("", 0, r#"{"name": {"note":"#),
            ("na", 2, r#"{"name":"#),
            (r#"{"no"#, 3, r#""note":"#),
            (r#"{"name":"a,b", "#, 0, r#""note":"#),
            (r#"{"name":"a, n"#, 0, ""),
            (r#"{"name":{"n"#, 0, ""),
            (r#"{"name":[1,"#, 0, ""),
        ] {
            let found = complete_key(&schema, json);
            let texts: Vec<_> = found.items.into_iter().map(|(text, _)| text).collect();
            assert_eq!((found.replaced, &*texts.join(" ")), (replaced, expected));
        }
    }
}
