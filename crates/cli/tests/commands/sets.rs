//! `export` and `sync`.

use std::fs;
use std::process::Command;

use super::going_back::{settings, without_cargo};
use super::install::RECORDS;
use super::local_registry::{Release, built_from, gadget, installed, user};
use super::settings::SETTINGS;
use super::update::{commit, git};
use super::user::{Ran, User};

fn export(user: &User) -> String {
    let set = user.ok(&["export"]);
    user.write("set.toml", &set);
    set
}

fn empty_the_store(user: &User) {
    fs::remove_dir_all(user.path(".rpi")).unwrap();
}

#[test]
fn a_set_gives_the_same_builds_and_settings_once_the_user_agrees() {
    let user = user();
    let checksum = gadget("0.1.0").publish(&user);
    let tool = |version| Release {
        name: "tool",
        registry: "company",
        ..gadget(version)
    };
    tool("1.0.0").publish(&user);
    user.ok(&["install", "gadget"]);
    user.ok(&["install", "tool", "--registry", "company"]);
    user.ok(&["pin", "tool"]);
    user.write(
        SETTINGS,
        "version = 1\n[default]\nlimits.handler = '9s'\n[plugin.gadget]\nsandbox = true\nallow = ['net']\nenv.KEY = 'sesame'\n",
    );
    let set = export(&user);
    assert!(set.contains(&checksum) && !set.contains("sesame"), "{set}");
    gadget("0.2.0").publish(&user);
    tool("2.0.0").publish(&user);
    empty_the_store(&user);

    without_cargo(&user, &["sync", "--check", "set.toml"]).assert(1, "differ");
    let unasked = user.run(&["sync", "set.toml"]);
    unasked.assert(1, "pass --yes");
    assert!(
        unasked.stdout.contains("! gadget: allow = [\"net\"]"),
        "{}",
        unasked.stdout
    );
    assert!(!user.path(".rpi").exists());

    user.run(&["sync", "--yes", "set.toml"])
        .assert(0, "rpi-ext set gadget env.KEY VALUE");
    user.ok(&["set", "gadget", "env.KEY", "another"]);
    assert_eq!(installed(&user).unwrap(), "public 0.1.0");
    assert_eq!(built_from(&user, "libtool.so").unwrap(), "company 1.0.0");
    assert_eq!(user.ok(&["export"]), set);
    for arguments in [&["sync", "set.toml"][..], &["sync", "--check", "set.toml"]] {
        assert_eq!(without_cargo(&user, arguments).ok(), "");
    }

    // What tightens needs neither consent nor a build.
    user.ok(&["allow", "gadget", "steer"]);
    user.run(&["sync", "--check", "set.toml"])
        .assert(1, "differ");
    without_cargo(&user, &["sync", "set.toml"]).ok();
    assert!(!settings(&user).contains("steer") && settings(&user).contains("another"));
    user.edit("set.toml", "sandbox = true", "");
    user.run(&["sync", "set.toml"]).assert(1, "pass --yes");
}

#[test]
fn a_sync_goes_back_a_version_and_removes_others_only_when_told() {
    let user = user();
    gadget("0.1.0").publish(&user);
    user.ok(&["install", "gadget"]);
    export(&user);
    gadget("0.2.0").publish(&user);
    Release {
        name: "extra",
        ..gadget("1.0.0")
    }
    .publish(&user);
    user.ok(&["install", "gadget", "extra"]);

    user.run(&["sync", "set.toml"])
        .assert(0, "extra is not in the file");
    assert_eq!(installed(&user).unwrap(), "public 0.1.0");
    user.ok(&["sync", "--check", "set.toml"]);
    user.run(&["sync", "--check", "--prune", "set.toml"])
        .assert(1, "differ");
    assert_eq!(user.packages().len(), 2);
    user.ok(&["sync", "--prune", "set.toml"]);
    assert_eq!(user.names_in(".rpi/agent/extensions"), ["libgadget.so"]);
}

#[test]
fn a_set_gets_no_variable_of_an_absent_plugin_unasked() {
    let user = user();
    gadget("0.1.0").publish(&user);
    user.write(
        "set.toml",
        "version = 1\nplugin.gadget = { version = '0.1.0', registry = 'crates-io' }",
    );
    user.write(SETTINGS, "version = 1\nplugin.gadget.env.KEY = 'sesame'");
    let sync = user.run(&["sync", "set.toml"]);
    sync.assert(1, "pass --yes");
    assert!(
        sync.stdout.contains("! gadget: env.KEY,"),
        "{}",
        sync.stdout
    );
    user.run(&["install", "gadget"])
        .assert(0, "gadget gets env.KEY");
}

#[test]
fn other_contents_under_the_same_version_are_refused_before_any_build() {
    let user = user();
    gadget("0.1.0").publish(&user);
    Release {
        name: "near",
        ..gadget("0.1.0")
    }
    .write(&user, "near");
    user.ok(&["install", "gadget"]);
    user.ok(&["install", "--path", "near"]);
    let set = export(&user);
    // An install by `rpi` records no checksum, and the registry then tells it.
    fs::remove_dir_all(user.path(".rpi/agent/package-history")).unwrap();
    let first_checksum = |set: &str| {
        set.lines()
            .find(|it| it.starts_with("checksum"))
            .unwrap()
            .to_owned()
    };
    assert_eq!(first_checksum(&user.ok(&["export"])), first_checksum(&set));

    empty_the_store(&user);
    let files = &[("build.rs", "fn main() {}")];
    Release {
        files,
        ..gadget("0.1.0")
    }
    .publish(&user);
    user.edit("near/src/lib.rs", "{ 0 }", "{ 1 - 1 }");
    let sync = user.run(&["sync", "--yes", "set.toml"]);
    sync.assert(1, "the source of gadget has the checksum");
    sync.assert(1, "the source of near has the checksum");
    assert!(!sync.stderr.contains("building") && user.packages().is_empty());
}

#[test]
fn a_set_has_a_commit_and_no_password() {
    let user = user();
    let first = commit(&user, "from-git", "0.1.0", "0");
    git(&user, &["branch", "-M", "trunk"]);
    // Git's own settings lead both URLs to the folder, so nothing is contacted.
    let [secret, plain] = ["me:sesame@", ""].map(|login| format!("https://{login}git.invalid/"));
    let home = user.path("");
    let rules = format!(
        "[url \"{}\"]\ninsteadOf = {secret}\ninsteadOf = {plain}\n",
        home.display()
    );
    user.write(".gitconfig", &rules);
    user.ok(&[
        "install",
        "--git",
        &format!("{secret}upstream"),
        "--rev",
        "trunk",
    ]);
    let set = export(&user);
    assert!(
        !(set.clone() + &user.ok(&["log"])).contains("sesame"),
        "{set}"
    );
    assert_eq!(user.ok(&["sync", "--check", "set.toml"]), "");

    let second = commit(&user, "from-git", "0.1.0", "1 - 1");
    empty_the_store(&user);
    assert!(
        user.ok(&["sync", "set.toml"])
            .ends_with(&format!("installed from-git 0.1.0 ({first})\n"))
    );
    assert!(
        user.ok(&["outdated"])
            .ends_with(&format!("-> 0.1.0 ({second})\n"))
    );
}

#[test]
fn a_release_that_rpi_downloaded_is_exported_as_its_commit() {
    let (user, commit) = (user(), "a".repeat(40));
    let record = serde_json::json!([{
        "name": "gadget", "version": "1.0.0", "source": "prebuilt:https://git.invalid/gadget",
        "prebuilt": {"source_commit": commit}, "artifacts": ["libgadget.so"],
    }, {"name": "typed", "version": "1.0.0", "source": "."}]);
    user.write(RECORDS, &record.to_string());
    user.write(".rpi/agent/extensions/libgadget.so", "");
    let expected = format!("git = \"https://git.invalid/gadget\"\ncommit = \"{commit}\"\n");
    assert!(export(&user).ends_with(&expected));
    user.run(&["export"]).assert(0, "typed is left out");
    assert_eq!(without_cargo(&user, &["sync", "set.toml"]).ok(), "");
}

#[test]
fn a_version_1_set_opens_whole_however_it_was_saved_and_a_mistake_changes_nothing() {
    let (user, set) = (user(), include_str!("set-version-1.toml"));
    let check = |bytes: &[u8]| {
        fs::write(user.path("set.toml"), bytes).unwrap();
        user.run(&["sync", "--check", "set.toml"])
    };
    let clean = check(set.as_bytes()).stdout;
    assert_eq!(clean.lines().count(), 5, "{clean}");
    let windows = format!("\u{feff}{}", set.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(
        [check(windows.as_bytes()).stdout, check(&utf16).stdout],
        [&*clean; 2]
    );

    for (old, new, message) in [
        ("version = 1\n", "version = 2\n", "later format"),
        ("version = 1\n", "", "needs `version = 1`"),
        ("pinned ", "pinned\u{a0}", "line 8: the line has U+00A0"),
        ("pinned", "pined", "line 8: unknown field `pined`"),
        ("\"0.3.1\"", "\"^0.3\"", "line 5"),
        ("\"crates-io\"", "\"company\"", "the URL of an index"),
        ("commit = \"0123", "commit = \"", "whole `commit`"),
        ("plugin.near", "plugin.\"../near\"", "not a crate name"),
        ("sandbox", "sandbx", "did you mean `sandbox`"),
        ("[\"net\"]", "\"net\"", "must be a list"),
        (
            "sandbox = true",
            "\"env.LD_PRELOAD\" = \"x\"",
            "values of variables",
        ),
    ] {
        user.write("set.toml", &set.replace(old, new));
        user.run(&["sync", "--yes", "set.toml"]).assert(1, message);
    }
    assert!(!user.path(".rpi").exists());
}

#[test]
#[ignore = "downloads and builds published plugins and rpi"]
fn corpus_three_published_plugins_are_synced_into_an_empty_home_where_rpi_uses_them() {
    let (first, second) = (User::new(), User::new());
    let online = |user: &User, arguments: &[&str]| {
        Ran::from(user.command(arguments).env_remove("RPI_OFFLINE")).ok()
    };
    online(
        &first,
        &["install", "rpi-todo@0.3.1", "rpi-run-stats@0.1.4"],
    );
    online(&first, &["install", "--sandbox", "rpi-permissions@0.1.7"]);
    first.ok(&["allow", "rpi-permissions", "read:."]);
    let set = export(&first);
    second.write("set.toml", &set);
    online(&second, &["sync", "--yes", "set.toml"]);
    assert_eq!(second.ok(&["export"]), set);
    assert!(second.ok(&["list"]).contains("sandboxed, with read:."));

    second.write("project/note", "");
    let mut rpi = second.at_home(Command::new(xtask::rpi::build().unwrap()));
    rpi.current_dir(second.path("project"))
        .env("RPI_EXT_WORKER", env!("CARGO_BIN_EXE_rpi-ext"))
        .args(["--provider", "sample", "--model", "parrot", "--extension"])
        .arg(testing::plugin("sample-provider"))
        .arg("-p")
        .arg("call todo {\"action\":\"add\",\"text\":\"water\"}\ncall permissions {\"action\":\"list\"}");
    let answer = Ran::from(&mut rpi).ok();
    assert!(
        answer.contains("water") && answer.contains(r#""rules":{"allow":[]"#),
        "{answer}"
    );
}
