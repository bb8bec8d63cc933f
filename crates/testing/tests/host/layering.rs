use std::collections::BTreeSet;

use cargo_metadata::{DependencyKind, Metadata, MetadataCommand};

const BASE: [&str; 2] = ["rpi-ext-actions", "rpi-ext-registry"];

fn metadata() -> Metadata {
    MetadataCommand::new().no_deps().exec().unwrap()
}

/// Our crates that `package` needs, however indirectly, and what those name directly.
fn needs(metadata: &Metadata, package: &str) -> BTreeSet<String> {
    let ours = metadata.packages.iter().filter(|p| p.name == package);
    let direct = ours
        .flat_map(|p| &p.dependencies)
        .filter(|d| d.kind != DependencyKind::Development);
    direct
        .flat_map(|d| needs(metadata, &d.name).into_iter().chain([d.name.clone()]))
        .collect()
}

#[test]
fn each_crate_uses_only_the_layers_below_it() {
    let metadata = metadata();
    let layers: [(&str, &[&str]); 7] = [
        ("rpi-ext-actions", &[]),
        ("rpi-ext-registry", &[]),
        ("rpi-ext-loader", &[]),
        ("rpi-ext-tools", &[]),
        ("rpi-ext-events", &[]),
        ("rpi-ext-providers", &["rpi-ext-events"]),
        ("rpi-ext-isolate", &["rpi-ext-loader"]),
    ];
    for (package, beside_base) in layers {
        let mut ours = needs(&metadata, package);
        assert!(!ours.is_empty(), "{package} is gone");
        ours.retain(|name| name.starts_with("rpi-ext") && !BASE.contains(&name.as_str()));
        assert_eq!(Vec::from_iter(ours), beside_base, "{package}");
    }
    let facade = needs(&metadata, "rpi-extensions");
    assert!(
        ["clap", "notify", "anyhow", "rpi-ext-packages"]
            .iter()
            .all(|name| !facade.contains(*name))
    );
}

#[test]
fn nothing_depends_on_the_harness() {
    let lock = std::fs::read_to_string(metadata().workspace_root.join("Cargo.lock")).unwrap();
    assert!(lock.contains("\"rpi-agent\"") && !lock.contains("rpi-harness"));
}
