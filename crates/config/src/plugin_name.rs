//! The names by which users refer to a plugin's library.

use std::path::Path;

use crate::store_layout::without_version;

/// The name of the plugin at `path` in messages: the file's stem, with its `lib` prefix and
/// without the version suffix of an upgraded package.
pub fn of(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    without_version(&stem.to_string_lossy()).to_owned()
}

/// `name` in the form in which names are compared: trimmed, in lower case, and with `_` for `-`.
pub fn normalize(name: &str) -> String {
    name.trim().to_lowercase().replace('-', "_")
}

/// Whether a user who types `name` means the plugin at `path`.
///
/// `rpi-todo`, `librpi_todo` and `librpi_todo.so` all mean the same library.
pub fn matches(name: &str, path: &Path) -> bool {
    let stem = normalize(&of(path));
    let file = normalize(&path.file_name().unwrap_or_default().to_string_lossy());
    [Some(&*stem), stem.strip_prefix("lib"), Some(&*file)].contains(&Some(&normalize(name)))
}

/// `name` as one word of a command line that a user may paste into a shell.
pub fn quoted(name: &str) -> String {
    shlex::try_quote(name).unwrap_or_default().into_owned()
}
