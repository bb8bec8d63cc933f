//! The least grants of published plugins, which state none themselves.

use super::Grant;

/// The corpus tests run each plugin under its row, and the manual repeats the table.
const KNOWN: [(&str, &[&str]); 12] = [
    ("rpi-ask-user", &[]),
    ("rpi-edit-diagnostics", &["steer", "write:."]),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_parses() {
        for (name, grants) in KNOWN {
            assert_eq!(known_grants(name).unwrap().len(), grants.len());
        }
        assert_eq!(known_grants("rpi-unheard-of"), None);
    }
}
