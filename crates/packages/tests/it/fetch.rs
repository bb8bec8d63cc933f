//! Fetching crates from a folder that stands in for the registry.

use std::fs;
use std::path::Path;

use rpi_ext_packages::{Cargo, Error};
use tempfile::TempDir;

use crate::{CDYLIB, write};

const SOURCES: &str =
    "[source.crates-io]\nreplace-with = \"here\"\n[source.here]\ndirectory = \"registry\"\n";
const USES_SDK: &str = "[dependencies]\nsdk = \"1\"\n";
const LOCK: &str = r#"version = 3
[[package]]
name = "plugin"
version = "0.1.0"
dependencies = ["sdk"]
[[package]]
name = "sdk"
version = "1.0.0"
source = "registry+https://github.com/rust-lang/crates.io-index"
checksum = "00"
"#;

fn publish(root: &Path, name: &str, version: &str, rest: &str, code: &str) {
    let folder = root.join(format!("registry/{name}-{version}"));
    let head =
        format!("[package]\nname = \"{name}\"\nversion = \"{version}\"\nedition = \"2021\"\n");
    write(folder.join("Cargo.toml"), &(head + rest));
    write(folder.join("src/lib.rs"), code);
    write(
        folder.join(".cargo-checksum.json"),
        r#"{"files":{},"package":"00"}"#,
    );
}

#[test]
fn a_crate_builds_with_the_lock_file_that_it_ships() {
    let root = TempDir::new().unwrap();
    let root = root.path();
    write(root.join(".cargo/config.toml"), SOURCES);
    write(root.join("Cargo.toml"), "[workspace]\n");
    publish(root, "sdk", "1.0.0", "", "pub fn old() {}");
    publish(root, "sdk", "1.1.0", "", "");
    for version in ["0.1.0", "0.1.1"] {
        publish(
            root,
            "plugin",
            version,
            &format!("{CDYLIB}{USES_SDK}"),
            "pub use sdk::old;",
        );
    }
    write(root.join("registry/plugin-0.1.0/Cargo.lock"), LOCK);
    write(
        root.join("registry/plugin-0.1.0/.cargo/config.toml"),
        "not for us",
    );

    let cargo = Cargo::new().offline(true).target_dir(root.join("target"));
    let fetch = |spec: &str| cargo.fetch(&spec.parse()?, root.join("sources"));
    let build = |spec| cargo.build(&cargo.locate(fetch(spec)?, None)?);
    assert!(
        build("plugin@0.1.0")
            .unwrap()
            .starts_with(root.join("target"))
    );
    let unlocked = build("plugin").unwrap_err().to_string();
    assert!(
        unlocked.contains("unresolved import `sdk::old`"),
        "{unlocked}"
    );

    assert!(fetch("plugin@^0.1.0").unwrap().ends_with("plugin-0.1.1"));
    assert!(matches!(fetch("sdk"), Err(Error::NotAPlugin(_))));
    assert!(matches!(fetch("plugin@0.2.0"), Err(Error::Cargo { .. })));
    assert!(matches!(
        fetch("plugin@1\"\n[x]"),
        Err(Error::BadVersion { .. })
    ));
    assert_eq!(fs::read_dir(root.join("sources")).unwrap().count(), 2);
}
