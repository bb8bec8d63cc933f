use std::fs;
use std::path::Path;

use rpi_ext_packages::{Cargo, Error, Rebuilder};
use tempfile::TempDir;

use crate::{CDYLIB, write, write_crate};

fn rebuilder(folder: &Path) -> Rebuilder {
    let cargo = Cargo::new().offline(true).target_dir(folder.join("out"));
    let plugin = cargo.locate(folder, None).unwrap();
    Rebuilder::new(cargo, plugin).unwrap()
}

fn assert_rebuilds(rebuilder: &mut Rebuilder) {
    assert!(rebuilder.wait().unwrap());
    assert!(rebuilder.build().unwrap().unwrap().exists());
}

#[test]
fn follows_renames_new_folders_included_files_and_the_manifest() {
    let root = TempDir::with_prefix("with space").unwrap();
    let plugin = root.path().join("plugin");
    write_crate(&plugin, CDYLIB);
    let mut rebuilder = rebuilder(&plugin);
    assert!(rebuilder.build().unwrap().is_some());
    assert!(rebuilder.build().unwrap().is_none());

    write(plugin.join("src/.lib.rs.tmp"), "pub mod deep;");
    fs::rename(plugin.join("src/.lib.rs.tmp"), plugin.join("src/lib.rs")).unwrap();
    assert!(rebuilder.wait().unwrap());
    let failure = rebuilder.build().unwrap_err().to_string();
    assert!(
        failure.contains("file not found for module `deep`"),
        "{failure}"
    );

    write(root.path().join("prompt.md"), "one");
    write(
        plugin.join("src/deep/mod.rs"),
        "pub const P: &str = include_str!(\"../../../prompt.md\");",
    );
    assert_rebuilds(&mut rebuilder);
    write(root.path().join("prompt.md"), "three");
    assert_rebuilds(&mut rebuilder);

    let manifest = fs::read_to_string(plugin.join("Cargo.toml")).unwrap();
    write(plugin.join("Cargo.toml"), "[package");
    assert!(rebuilder.wait().unwrap());
    assert!(matches!(rebuilder.build(), Err(Error::Cargo { .. })));
    write(
        plugin.join("Cargo.toml"),
        &manifest.replace("0.1.0", "0.2.0"),
    );
    assert_rebuilds(&mut rebuilder);
}

#[test]
fn follows_path_dependencies_that_have_never_compiled() {
    let root = TempDir::new().unwrap();
    let uses = |name| format!("[dependencies]\n{name} = {{ path = \"../{name}\" }}\n");
    write_crate(&root.path().join("plugin"), &(uses("near") + CDYLIB));
    write_crate(&root.path().join("near"), &uses("far"));
    write_crate(&root.path().join("far"), "");
    write(root.path().join("far/src/lib.rs"), "broken");
    let mut rebuilder = rebuilder(&root.path().join("plugin"));
    assert!(rebuilder.build().is_err());

    write(root.path().join("far/src/lib.rs"), "// mended");
    assert_rebuilds(&mut rebuilder);
    rebuilder.stopper().stop();
    assert!(!rebuilder.wait().unwrap());
}
