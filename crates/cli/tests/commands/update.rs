//! `install` of several crates and from git, `outdated` and `update`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::install::{RECORDS, publish, write_plugin};
use super::user::{Ran, User};

pub(crate) fn git(user: &User, arguments: &[&str]) -> String {
    let mut git = Command::new("git");
    git.args(["-c", "user.name=t", "-c", "user.email=t@example.org"]);
    git.env("HOME", user.path(""))
        .current_dir(user.path("upstream"));
    Ran::from(git.args(arguments)).ok().trim().into()
}

/// Commits the plugin `name` in a subfolder of the repository `upstream`. Gives the short commit.
pub(crate) fn commit(user: &User, name: &str, version: &str, body: &str) -> String {
    write_plugin(user, "upstream/rust/plugin", name, version, body);
    git(user, &["init", "-q"]);
    git(user, &["add", "."]);
    git(user, &["commit", "-qm", version]);
    git(user, &["rev-parse", "HEAD"])[..8].into()
}

fn versions(user: &User) -> Vec<Value> {
    user.packages()
        .iter()
        .map(|p| p["version"].clone())
        .collect()
}

#[test]
fn a_failed_install_or_update_keeps_the_old_build_and_the_rest_go_on() {
    let user = User::new();
    publish(&user, "many-a", "1.0.0", "0");
    publish(&user, "many-b", "1.0.0", "0");
    let install = user.run(&["install", "many-a", "unheard-of", "many-b"]);
    install.assert(1, "1 of 3 failed: unheard-of");
    install.assert(1, "building many-b 1.0.0 (2 of 2)");
    assert_eq!(
        install.stdout,
        "installed many-a 1.0.0\ninstalled many-b 1.0.0\n"
    );
    assert_eq!(user.ok(&["outdated"]), "");

    publish(&user, "many-a", "1.1.0", "broken");
    publish(&user, "many-b", "2.0.0", "0");
    assert_eq!(
        user.ok(&["outdated"]),
        "many-a 1.0.0 -> 1.1.0\nmany-b 1.0.0 -> 2.0.0\n"
    );
    user.run(&["update"]).assert(1, "1 of 2 failed: many-a");
    assert_eq!(versions(&user), ["1.0.0", "2.0.0"]);
    assert_eq!(
        user.ok(&["update", "libmany_b"]),
        "many-b 2.0.0 is up to date\n"
    );
    user.run(&["update", "many"])
        .assert(1, "these are: many-a, many-b");
    assert_eq!(user.names_in("tmp"), [""; 0]);
}

#[test]
fn an_update_from_git_follows_the_branch_and_keeps_to_a_tag() {
    let user = User::new();
    let first = commit(&user, "from-git", "0.1.0", "0");
    git(&user, &["tag", "v1"]);
    let installed = user.ok(&["install", "--git", "upstream"]);
    assert_eq!(installed, format!("installed from-git 0.1.0 ({first})\n"));
    assert!(user.ok(&["update"]).ends_with("is up to date\n"));

    let second = commit(&user, "from-git", "0.1.0", "1 - 1");
    assert_eq!(
        user.ok(&["outdated"]),
        format!("from-git 0.1.0 ({first}) -> 0.1.0 ({second})\n")
    );
    let updated = Ran::from(user.command(&["update"]).current_dir(user.path("tmp"))).ok();
    assert_eq!(
        updated,
        format!("installed from-git 0.1.0 ({second}), replacing 0.1.0 ({first})\n")
    );

    let url = format!("file://{}", user.path("upstream").display());
    git(&user, &["branch", "side", "v1"]);
    for rev in ["side", &first, "v1"] {
        let pinned = user.ok(&["install", "--force", "--git", &url, "--rev", rev]);
        assert!(
            pinned.starts_with(&format!("installed from-git 0.1.0 ({first})")),
            "{rev}"
        );
    }
    assert_eq!(user.ok(&["outdated"]), "");
    user.run(&["install", "--git", &url, "--rev=--all"])
        .assert(1, "has no revision `--all`");
    user.run(&["install", "--git", "missing"])
        .assert(1, "git could not fetch missing");
    assert_eq!(user.names_in("tmp"), [""; 0]);
}

#[test]
fn an_update_from_a_folder_takes_changed_code_from_any_working_directory() {
    let user = User::new();
    write_plugin(&user, "local", "from-folder", "0.1.0", "0");
    user.ok(&["install", "--path", "local"]);
    let update = || Ran::from(user.command(&["update"]).current_dir(user.path("tmp")));
    assert_eq!(update().ok(), "from-folder 0.1.0 is up to date\n");
    write_plugin(
        &user,
        "local",
        "from-folder",
        "0.1.0",
        "std::hint::black_box(0)",
    );
    assert_eq!(
        update().ok(),
        "installed from-folder 0.1.0, replacing 0.1.0\n"
    );

    fs::remove_dir_all(user.path("local")).unwrap();
    update().assert(1, "local: No such file");
    assert_eq!(versions(&user), ["0.1.0"]);
}

#[test]
fn a_package_that_cannot_be_updated_here_says_how_it_can() {
    let user = User::new();
    let records = json!([
        {"name": "a", "version": "1.0.0", "source": "."},
        {"name": "b", "version": "1.0.0", "source": "prebuilt:https://example.org/b"},
    ]);
    user.write(RECORDS, &records.to_string());
    let all = user.run(&["update"]);
    all.assert(0, "rpi-ext install a --force --path DIR");
    all.assert(0, "rpi package update b");
    user.run(&["update", "b"]).assert(1, "rpi package update b");
}

#[test]
fn the_store_refuses_before_anything_is_built() {
    let user = User::new();
    write_plugin(&user, "early", "early", "0.1.0", "0");
    let assert_refused = |message| {
        let install = user.run(&["install", "--path", "early"]);
        install.assert(1, message);
        assert!(!install.stderr.contains("building"), "{}", install.stderr);
    };
    user.write(".rpi/agent/extensions/libearly.so", "by hand");
    assert_refused("belongs to no package");
    user.write(
        RECORDS,
        r#"[{"name":"other","version":"1.0.0","artifacts":["libearly.so"]}]"#,
    );
    assert_refused("belongs to the package other");
    user.write(".rpi/agent/resource-transaction.json", "{}");
    assert_refused("rpi package recover");
}
