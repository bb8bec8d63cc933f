//! `rpi-ext upgrade`, from the crate that the first release wrote.

use std::fs;
use std::process::Command;

use super::{in_repository, passes, run_in};
use crate::user::{Ran, User};

const WORKFLOW: &str = ".github/workflows/ci.yml";

/// Unpacks what the first release wrote for `new greeter --with command,guard,provider`.
fn old_crate(user: &User, name: &str) {
    fs::create_dir(user.path(name)).unwrap();
    let archive = in_repository("crates/cli/tests/fixtures/crate-with-kit-1.tar.gz");
    let mut tar = Command::new("tar");
    tar.args(["-xmz", "--no-same-owner", "-f"]).arg(archive);
    Ran::from(tar.current_dir(user.path(name))).ok();
    user.edit(&format!("{name}/Cargo.toml"), "greeter", name);
}

fn read(user: &User, file: &str) -> String {
    fs::read_to_string(user.path(file)).unwrap()
}

fn kit_of(user: &User, name: &str) -> Vec<(String, String)> {
    let with_text = |file: String| (read(user, &format!("{name}/src/rpi/{file}")), file);
    let files = user.names_in(&format!("{name}/src/rpi"));
    files.into_iter().map(with_text).collect()
}

#[test]
fn a_crate_of_the_first_release_upgrades_and_still_works() {
    let user = User::new();
    old_crate(&user, "aged");
    // This is how Git on Windows checks a file out.
    user.edit("aged/src/rpi/tool.rs", "\n", "\r\n");
    user.edit(&format!("aged/{WORKFLOW}"), "\n", "\r\n");
    let check = || user.ok(&["check", "aged", "--only", "kit"]);
    let warned = check();
    assert!(
        warned.contains("is behind kit") && warned.contains("anybody can take"),
        "{warned}"
    );
    let said = user.ok(&["upgrade", "aged"]);
    assert!(
        said.contains("in place of kit 1 of rpi-ext 0.16.0"),
        "{said}"
    );

    user.ok(&["new", "fresh"]);
    assert_eq!(kit_of(&user, "aged"), kit_of(&user, "fresh"));
    let workflow = |name| read(&user, &format!("{name}/{WORKFLOW}"));
    assert_eq!(workflow("aged"), workflow("fresh"));
    let again = run_in(&user, "aged/src", &["upgrade"]);
    assert_eq!(again.stderr, "");
    assert!(again.ok().starts_with("aged is up to date"));

    user.edit("aged/tests/guard.txt", "Yes\n  2. No", "No\n  2. Yes");
    passes(&user, "aged", &["test"], "4 passed");
    assert!(check().ends_with("4 passed\n"));
}

#[test]
fn an_edited_kit_is_replaced_only_by_force_and_then_kept() {
    let user = User::new();
    old_crate(&user, "old");
    user.ok(&["new", "new"]);
    let current = kit_of(&user, "new");
    for name in ["old", "new"] {
        user.edit(&format!("{name}/src/rpi/dialog.rs"), "(25)", "(5)");
        user.write(&format!("{name}/src/rpi/mine.rs"), "// mine");
        let edited = kit_of(&user, name);
        user.run(&["upgrade", name]).assert(1, "pass --force");
        assert_eq!(kit_of(&user, name), edited);

        user.write(&format!("{name}/src/rpi-edited-1/mod.rs"), "an earlier one");
        let said = user.ok(&["upgrade", name, "--force"]);
        assert!(said.contains("rpi-edited-2"), "{said}");
        assert_eq!(kit_of(&user, name), current);
        for (text, file) in edited {
            assert_eq!(
                read(&user, &format!("{name}/src/rpi-edited-2/{file}")),
                text
            );
        }
    }
}

#[test]
fn what_is_not_an_older_kit_is_left_alone() {
    let user = User::new();
    user.ok(&["new", "mine"]);
    let step = "- run: cargo install rpi-ext-cli --locked\n";
    user.write(&format!("mine/{WORKFLOW}"), step);
    user.write("mine/src/rpi/mod.rs~", "an editor's backup");
    user.run(&["upgrade", "mine"])
        .assert(0, "anybody can take that name");
    assert_eq!(read(&user, &format!("mine/{WORKFLOW}")), step);

    user.edit("mine/src/rpi/mod.rs", ", kit ", ", kit 9");
    user.run(&["upgrade", "mine"])
        .assert(1, "newer than this program's");

    user.write("mine/src/rpi/mod.rs", "// My own module of this name.\n");
    user.run(&["upgrade", "mine", "--force"])
        .assert(1, "nothing to upgrade");
}
