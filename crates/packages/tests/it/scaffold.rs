use std::fs;

use rpi_ext_packages::{Cargo, Error, scaffold};
use tempfile::TempDir;

use crate::write;

#[test]
fn a_new_crate_is_readable_inside_and_outside_a_workspaces_members() {
    let root = TempDir::new().unwrap();
    write(
        root.path().join("Cargo.toml"),
        "[workspace]\nmembers = [\"plugins/*\"]\n",
    );
    for folder in ["plugins/member", "stranger"] {
        scaffold(root.path().join(folder)).unwrap();
        let plugin = Cargo::new().locate(root.path().join(folder), None).unwrap();
        assert!(folder.ends_with(plugin.name()));
    }
    assert_eq!(
        Cargo::new().locate(root.path(), None).unwrap().name(),
        "member"
    );
}

#[test]
fn a_bad_name_or_a_used_folder_is_refused_with_nothing_written() {
    let root = TempDir::new().unwrap();
    for name in ["1st", "my plugin", "a\"b", "-x", "naïve"] {
        assert!(matches!(
            scaffold(root.path().join(name)),
            Err(Error::BadNewName(_))
        ));
    }
    assert_eq!(fs::read_dir(root.path()).unwrap().count(), 0);

    write(root.path().join("used/README.md"), "mine");
    assert!(matches!(
        scaffold(root.path().join("used")),
        Err(Error::Exists(_))
    ));
    assert_eq!(
        fs::read(root.path().join("used/README.md")).unwrap(),
        b"mine"
    );
}
