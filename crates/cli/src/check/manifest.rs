//! The checks `manifest` and `kit`, which read the crate and run nothing.

use std::fs;

use anyhow::{Context, Result};
use rpi_ext_check::{Check, Finding, Verdict};
use rpi_ext_packages::{Kit, KitVersion, PluginCrate, unsafe_workflows};
use toml::{Table, Value};

const STATE_GRANTS: &str = r#"state the grants as `allow = ["net"]` under [package.metadata.rpi]"#;

pub(super) fn manifest(plugin: &PluginCrate) -> Result<Verdict> {
    let path = plugin.folder().join("Cargo.toml");
    let read = || anyhow::Ok(fs::read_to_string(&path)?.parse::<Table>()?);
    let manifest = read().with_context(|| format!("cannot read {}", path.display()))?;
    let mut findings = judge(&manifest);
    let note = match plugin.requested_grants() {
        Ok(grants) if grants.is_empty() => "it states no grant".into(),
        Ok(grants) => {
            for grant in &grants {
                let problem = |why| format!("`{grant}` can never apply: {why}");
                let problem = rpi_ext_process::why_never_granted(grant).map(problem);
                findings.extend(problem.map(|it| Finding::failure(it, "remove that grant")));
            }
            let grants = Vec::from_iter(grants.iter().map(ToString::to_string));
            format!("it states {}", grants.join(", "))
        }
        Err(error) => {
            let remedy = "correct it: `rpi-ext install --sandbox` refuses the crate";
            findings.push(Finding::failure(error.to_string(), remedy));
            String::new()
        }
    };
    Ok(Verdict::new(Check::Manifest, note, findings))
}

/// Finds what Cargo accepts in silence, and the registry or `install` would miss.
fn judge(manifest: &Table) -> Vec<Finding> {
    let mut findings = Vec::new();
    let empty = Table::new();
    let package = table(manifest, "package").unwrap_or(&empty);
    let metadata = table(package, "metadata").unwrap_or(&empty);
    let ours = table(metadata, "rpi").unwrap_or(&empty);

    let unknown = ours.keys().filter(|key| *key != "allow");
    let mut unread = Vec::from_iter(unknown.map(|key| format!("package.metadata.rpi.{key}")));
    for (prefix, parent) in [
        ("", manifest),
        ("package.", package),
        ("package.metadata.", metadata),
    ] {
        for (key, value) in parent {
            let path = format!("{prefix}{key}");
            let is_ours = path == "package.metadata.rpi" && value.is_table();
            // The second form is that of a misspelt or misplaced `metadata`.
            let holds_ours = path != "package.metadata"
                && value.get("rpi").is_some_and(|it| it.get("allow").is_some());
            if !is_ours && (resembles_rpi(key) || key == "allow" || holds_ours) {
                unread.push(path);
            }
        }
    }
    for path in unread {
        findings.push(Finding::failure(
            format!("nothing reads `{path}`"),
            STATE_GRANTS,
        ));
    }

    let is_private = package.get("publish").and_then(Value::as_bool) == Some(false);
    if !is_private && !package.contains_key("license") && !package.contains_key("license-file") {
        findings.push(Finding::warning(
            "it has no `license`, so the registry will refuse it",
            r#"add `license = "MIT OR Apache-2.0"` or your own choice, or `publish = false`"#,
        ));
    }
    findings
}

fn table<'a>(parent: &'a Table, key: &str) -> Option<&'a Table> {
    parent.get(key)?.as_table()
}

/// Whether `key` is `rpi` in another case or order, or a name of ours such as `rpi-ext`.
fn resembles_rpi(key: &str) -> bool {
    let mut letters = key.to_ascii_lowercase().into_bytes();
    let is_longer = [&b"rpi-ext"[..], b"rpi_ext"]
        .iter()
        .any(|it| letters.starts_with(it));
    letters.sort_unstable();
    is_longer || letters == b"ipr"
}

pub(super) fn kit(plugin: &PluginCrate) -> Result<Verdict> {
    let mut findings = Vec::new();
    for file in unsafe_workflows(plugin.folder()) {
        findings.push(Finding::warning(
            format!(
                "{} installs `rpi-ext-cli` from the registry, where anybody can take that name",
                file.display()
            ),
            "run `rpi-ext upgrade`, or add `--git URL --rev COMMIT` to that step",
        ));
    }
    let Some(kit) = Kit::of_crate(plugin.folder())? else {
        return Ok(Verdict::new(
            Check::Kit,
            "it has no src/rpi from `rpi-ext new`",
            findings,
        ));
    };
    let edited = if kit.is_edited() { ", edited" } else { "" };
    let note = format!("src/rpi is {}{edited}", kit.version());
    if kit.is_behind() {
        let problem = format!("{note}, which is behind {}", KitVersion::current());
        findings.push(Finding::warning(problem, "run `rpi-ext upgrade`"));
    }
    Ok(Verdict::new(Check::Kit, note, findings))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grants_in_a_place_that_nothing_reads_are_found() {
        for (more, unread) in [
            ("", None),
            ("[package.metadata.rpi]\nallow = []", None),
            ("[package.metadata.other]\nallow = []", None),
            ("[dependencies]\nrpi = '1'", None),
            (
                "[package.metadata.rpi]\nalow = []",
                Some("package.metadata.rpi.alow"),
            ),
            (
                "[package.metadata.rip]\nallow = []",
                Some("package.metadata.rip"),
            ),
            (
                "[package.metadata.rpi-ext]",
                Some("package.metadata.rpi-ext"),
            ),
            (
                "[package.metadata]\nrpi = ['net']",
                Some("package.metadata.rpi"),
            ),
            (
                "[package.metadata]\nallow = []",
                Some("package.metadata.allow"),
            ),
            ("[package.metdata.rpi]\nallow = []", Some("package.metdata")),
            ("[metadata.rpi]\nallow = []", Some("metadata")),
            ("[package.rpi]", Some("package.rpi")),
        ] {
            let manifest = format!("\u{feff}[package]\r\nlicense = 'MIT'\r\n{more}");
            let findings = judge(&manifest.parse().unwrap());
            let problems = Vec::from_iter(findings.into_iter().map(|it| it.problem));
            let expected = Vec::from_iter(unread.map(|it| format!("nothing reads `{it}`")));
            assert_eq!(problems, expected, "{more}");
        }
    }

    #[test]
    fn only_a_crate_that_may_be_published_needs_a_licence() {
        for (more, count) in [
            ("", 1),
            ("publish = false", 0),
            ("license.workspace = true", 0),
        ] {
            let manifest = format!("[package]\n{more}").parse().unwrap();
            assert_eq!(judge(&manifest).len(), count, "{more}");
        }
    }
}
