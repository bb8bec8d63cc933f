//! Which crate may depend on which.

use std::collections::BTreeSet;

use cargo_metadata::{DependencyKind, Metadata, MetadataCommand};

/// Each of our crates by its folder, with those that it may use besides what these use.
const LAYERS: [(&str, &[&str]); 15] = [
    ("base", &[]),
    ("config", &["base"]),
    ("process", &["config"]),
    ("actions", &["config"]),
    ("registry", &["actions"]),
    ("loader", &["registry"]),
    ("tools", &["registry"]),
    ("events", &["registry"]),
    ("providers", &["events"]),
    ("isolate", &["loader", "process"]),
    ("host", &["isolate", "tools", "providers"]),
    ("extensions", &["host"]),
    ("packages", &["process"]),
    ("check", &["loader", "tools", "providers", "process"]),
    ("cli", &["extensions", "packages", "check", "process"]),
];

fn package_name(folder: &str) -> String {
    match folder {
        "extensions" => "rpi-extensions".into(),
        _ => format!("rpi-ext-{folder}"),
    }
}

/// The packages below the crate in `folder`, however far.
fn allowed(folder: &str) -> BTreeSet<String> {
    let layer = LAYERS.iter().find(|(name, _)| *name == folder);
    let (_, below) = layer.unwrap_or_else(|| panic!("`{folder}` has no layer"));
    let below = below.iter();
    below
        .flat_map(|lower| allowed(lower).into_iter().chain([package_name(lower)]))
        .collect()
}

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
    for package in metadata.packages.iter().filter(|p| p.publish.is_none()) {
        let folder = package.manifest_path.parent().unwrap().file_name().unwrap();
        let mut ours = needs(&metadata, &package.name);
        ours.retain(|name| name.starts_with("rpi-ext"));
        let forbidden = &ours - &allowed(folder);
        assert!(forbidden.is_empty(), "{folder} uses {forbidden:?}");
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
