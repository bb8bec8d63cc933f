//! What a new crate holds, and where one is refused.

use std::fs;
use std::path::{Path, PathBuf};

use rpi_ext_packages::{Cargo, Error, Example, scaffold, scaffold_with};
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

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(folder).sort_by_file_name();
    let entries = entries.into_iter().map(Result::unwrap);
    entries
        .filter(|entry| entry.file_type().is_file())
        .map(|entry| entry.path().strip_prefix(folder).unwrap().to_owned())
        .collect()
}

#[test]
fn with_every_example_a_new_crate_is_the_whole_template() {
    let root = TempDir::new().unwrap();
    let (new, template) = (root.path().join("whole"), Path::new("template"));
    scaffold_with(&new, Example::ALL).unwrap();
    for folder in ["src", "tests"] {
        let (new, template) = (new.join(folder), template.join(folder));
        assert_eq!(files_in(&new), files_in(&template));
    }
    let lib = fs::read_to_string(new.join("src/lib.rs")).unwrap();
    assert_eq!(lib, include_str!("../../template/src/lib.rs"));
    assert!(lib.lines().count() <= 40);
    assert!(!lib.contains("unsafe") && !lib.contains("rpi_plugin_sdk"));
}

#[test]
fn an_example_that_was_not_chosen_leaves_no_trace() {
    let root = TempDir::new().unwrap();
    let new = root.path().join("guarded");
    scaffold_with(&new, &[Example::Guard, Example::Guard]).unwrap();
    let lib = fs::read_to_string(new.join("src/lib.rs")).unwrap();
    assert_eq!(lib.matches("guard").count(), 2);
    assert!(!lib.contains("command") && !lib.contains("provider"));
    assert!(new.join("src/guard.rs").exists() && !new.join("src/command.rs").exists());
    assert_eq!(
        files_in(&new.join("tests")),
        ["guard.txt", "hello.txt"].map(PathBuf::from)
    );
}
