//! Tells which variables, entry types and statuses are named after a plugin.

use crate::plugin_name::normalize;

/// `plugin` without its prefixes, such as `plan-mode` for `librpi_plan_mode`.
pub fn short_name(plugin: &str) -> String {
    let plugin = normalize(plugin);
    words(plugin.strip_prefix("lib").unwrap_or(&plugin)).join("-")
}

/// If `text` is the short name of `plugin`, alone or before a separator, the number of words in
/// that name. So of two plugins, the one with the greater answer has the better claim.
///
/// `todo`, `todo-state`, `rpi.todo.v1` and `TODO_FILE` are all named after `librpi_todo`.
pub fn named_after(plugin: &str, text: &str) -> Option<usize> {
    let plugin = short_name(plugin);
    let name = words(&plugin);
    (!name.is_empty() && words(&normalize(text)).starts_with(&name)).then_some(name.len())
}

/// Leaves out the `rpi` with which most plugins' names start.
fn words(text: &str) -> Vec<&str> {
    let words = text.split(|c: char| !c.is_alphanumeric());
    let words = words.filter(|word| !word.is_empty());
    words.skip_while(|word| *word == "rpi").collect()
}
