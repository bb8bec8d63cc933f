//! The least grants of published plugins, which state none themselves.

use super::Grant;

/// The corpus tests run each plugin under its row, and the manual repeats the table.
const KNOWN: [(&str, &[&str]); 15] = [
    ("rpi-ask-user", &[]),
    ("rpi-btw", &["steer"]),
    ("rpi-durable", &[]),
    ("rpi-edit-diagnostics", &["steer", "write:."]),
    ("rpi-goal", &["steer"]),
    (
        "rpi-langfuse",
        &[
            "net:*.langfuse.com",
            "env:LANGFUSE_*",
            "read:~/.rpi/agent/langfuse.json",
        ],
    ),
    (
        "rpi-lens",
        &[
            "read:~/.gitconfig",
            "read:~/.config/git",
            "read:~/.cargo",
            "read:~/.rustup",
            "env:CARGO_HOME",
            "env:RUSTUP_HOME",
            "write:target",
        ],
    ),
    ("rpi-memory", &["write:.rpi/memory.json"]),
    ("rpi-permission-gate", &[]),
    ("rpi-permissions", &["write:.pi"]),
    ("rpi-plan-mode", &["steer"]),
    ("rpi-run-stats", &[]),
    ("rpi-subagents", &["steer"]),
    ("rpi-todo", &[]),
    ("rpi-webfetch", &["net:*"]),
];

/// The grants with which the crate `name` of the Cargo registry does its job, if they are known.
pub fn known_grants(name: &str) -> Option<Vec<Grant>> {
    let (_, grants) = KNOWN.iter().find(|(known, _)| *known == name)?;
    grants.iter().map(|grant| grant.parse().ok()).collect()
}

// Windows, which has no sandbox, writes the paths differently.
#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn every_row_parses_and_is_in_the_manual() {
        let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/use/sandbox.md");
        let manual = std::fs::read_to_string(manual).unwrap();
        for (name, _) in KNOWN {
            let grants = known_grants(name).unwrap();
            let cell = Vec::from_iter(grants.iter().map(|grant| format!("`{grant}`"))).join(", ");
            let cell = if cell.is_empty() { "None" } else { &cell };
            assert!(manual.contains(&format!("| `{name}` | {cell} |")), "{name}");
        }
        assert_eq!(known_grants("rpi-unheard-of"), None);
    }
}
