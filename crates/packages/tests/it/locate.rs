//! Choosing the plugin in a workspace.

use rpi_ext_packages::{Cargo, Error};
use tempfile::TempDir;

use crate::{CDYLIB, write, write_crate};

#[test]
fn picks_the_named_plugin_then_the_enclosing_one_then_the_only_one() {
    let root = TempDir::new().unwrap();
    let root = root.path();
    let pick = |folder: &str, name| {
        let found = Cargo::new().locate(root.join(folder), name);
        found.map(|plugin| plugin.name().to_owned())
    };
    assert!(matches!(pick("", None), Err(Error::NoManifest(_))));
    assert!(matches!(pick("missing", None), Err(Error::Io { .. })));

    write(root.join("Cargo.toml"), "[workspace]\nmembers = [\"*\"]\n");
    write_crate(&root.join("plain"), "");
    assert!(matches!(pick("", None), Err(Error::NotAPlugin(name)) if name == "plain"));
    write_crate(&root.join("one"), CDYLIB);
    assert_eq!(pick("", None).unwrap(), "one");

    write_crate(&root.join("two"), CDYLIB);
    assert!(matches!(pick("", None), Err(Error::SeveralPlugins(names)) if names == ["one", "two"]));
    assert_eq!(pick("two/src", None).unwrap(), "two");
    assert_eq!(pick("two/Cargo.toml", None).unwrap(), "two");
    assert_eq!(pick("two", Some("one")).unwrap(), "one");
    assert!(matches!(pick("", Some("plain")), Err(Error::NotAPlugin(_))));
    assert!(matches!(
        pick("", Some("three")),
        Err(Error::NoSuchCrate { .. })
    ));
}
