//! Finds the environment variables that were meant for this host and do nothing.

use std::env;

use crate::Notice;
use crate::plugin_name::closest;

const KNOWN: [&str; 7] = [
    "RPI_EXT_ISOLATE",
    "RPI_EXT_WORKER",
    "RPI_EXT_COPY_DIR",
    "RPI_EXT_IN_PLACE",
    "RPI_EXTENSIONS_DIR",
    "RPI_EVENT_LOG",
    "RPI_EVENT_LOG_PATH",
];

/// These are on if they are `1`, and off otherwise.
const SWITCHES: [&str; 2] = ["RPI_EXT_IN_PLACE", "RPI_EVENT_LOG"];

/// A note for each variable of this process that has a mistake in its name or value.
pub fn ineffective() -> Vec<Notice> {
    let check = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        check(name.to_str()?, &value.to_string_lossy())
    };
    env::vars_os().filter_map(check).collect()
}

fn check(name: &str, value: &str) -> Option<Notice> {
    if SWITCHES.contains(&name) {
        let is_understood = ["1", "", "0", "false", "no", "off"].contains(&value);
        return (!is_understood).then(|| {
            Notice::new(format!("{name}={value} has no effect")).with_remedy("set it to 1")
        });
    }
    if KNOWN.contains(&name) || !name.get(..3)?.eq_ignore_ascii_case("rpi") {
        return None;
    }
    let intended = closest(name, KNOWN)
        .or((name == "RPI_EXT_SANDBOX").then_some("`sandbox` in plugins.toml"))?;
    let notice = Notice::new(format!("the variable {name} has no effect"));
    Some(notice.with_remedy(format!("did you mean {intended}?")))
}

#[cfg(test)]
mod tests {
    use super::check;

    #[test]
    fn only_a_mistake_is_reported() {
        for (name, value, remedy) in [
            ("RPI_EXT_ISOLATED", "all", "mean RPI_EXT_ISOLATE?"),
            ("RPI_EXTENSION_DIR", "/x", "mean RPI_EXTENSIONS_DIR?"),
            ("RPI_EXT_INPLACE", "1", "mean RPI_EXT_IN_PLACE?"),
            ("RPI_EVENT_LOG", "true", "set it to 1"),
        ] {
            assert!(check(name, value).unwrap().to_string().ends_with(remedy));
        }
        for (name, value) in [
            ("RPI_EXT_ISOLATE", "x"),
            ("RPI_OFFLINE", "1"),
            ("RPI_EVENT_LOG", "0"),
            ("A", ""),
        ] {
            assert_eq!(check(name, value), None);
        }
    }
}
