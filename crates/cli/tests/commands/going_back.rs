//! `pin`, `unpin` and `rollback`, and whose settings a new build gets.

use std::fs;

use super::local_registry::{Release, built_from, gadget, installed, user};
use super::settings::SETTINGS;
use super::user::{Ran, User};

pub(crate) fn settings(user: &User) -> String {
    fs::read_to_string(user.path(SETTINGS)).unwrap()
}

pub(crate) fn without_cargo(user: &User, arguments: &[&str]) -> Ran {
    let mut command = user.command(arguments);
    Ran::from(command.env("PATH", "/nowhere").env_remove("CARGO"))
}

#[test]
fn a_pinned_plugin_keeps_its_version_until_it_is_unpinned() {
    let user = user();
    gadget("0.1.0").publish(&user);
    user.ok(&["install", "gadget"]);
    user.run(&["pin", "other"]).assert(1, "these are: gadget");
    assert_eq!(user.ok(&["pin", "libgadget"]), "pinned gadget 0.1.0\n");
    assert_eq!(user.ok(&["outdated"]), "gadget 0.1.0 (pinned)\n");
    gadget("0.2.0").publish(&user);
    assert_eq!(user.ok(&["outdated"]), "gadget 0.1.0 -> 0.2.0 (pinned)\n");
    assert!(without_cargo(&user, &["update"]).ok().contains("is pinned"));
    user.run(&["install", "gadget"])
        .assert(1, "rpi-ext unpin gadget");

    fs::remove_file(user.path(".rpi/agent/extensions/libgadget.so")).unwrap();
    user.ok(&["update"]);
    assert_eq!(installed(&user).unwrap(), "public 0.1.0");
    user.ok(&["unpin", "gadget"]);
    user.ok(&["update"]);
    assert_eq!(installed(&user).unwrap(), "public 0.2.0");
}

#[test]
fn a_rollback_restores_build_record_and_grants_and_all_of_it_is_logged() {
    let user = user();
    let rest = "[package.metadata.rpi]\nallow = ['net']";
    Release {
        rest,
        ..gadget("0.1.0")
    }
    .publish(&user);
    user.ok(&["install", "--sandbox", "--yes", "gadget"]);
    user.run(&["rollback", "gadget"])
        .assert(1, "no earlier build");
    let first = (settings(&user), user.packages());
    let rest = "[package.metadata.rpi]\nallow = ['steer']";
    Release {
        rest,
        ..gadget("0.2.0")
    }
    .publish(&user);
    user.ok(&["update", "--yes"]);
    let second = (settings(&user), user.packages());

    let said = without_cargo(&user, &["rollback", "gadget"]).ok();
    assert_eq!(said, "rolled back to gadget 0.1.0, replacing 0.2.0\n");
    assert_eq!(installed(&user).unwrap(), "public 0.1.0");
    assert_eq!((settings(&user), user.packages()), first);
    assert_eq!(user.names_in(".rpi/agent/extensions"), ["libgadget.so"]);

    user.run(&["rollback", "gadget"]).assert(1, "steer");
    assert_eq!((settings(&user), user.packages()), first);
    user.ok(&["rollback", "gadget", "--yes"]);
    assert_eq!((settings(&user), user.packages()), second);

    let log = user.ok(&["log", "gadget"]);
    for entry in [
        "installed gadget 0.1.0;",
        "installed gadget 0.2.0, replacing 0.1.0",
        "rolled back to gadget 0.1.0",
    ] {
        assert!(log.contains(entry), "{log}");
    }
}

#[test]
fn settings_follow_a_library_to_its_new_name_and_back() {
    let user = user();
    gadget("0.1.0").publish(&user);
    user.ok(&["install", "gadget"]);
    let table = "version = 1\n\n# Why.\n[plugin.gadget]\nrequired = true # Always.\nsandbox = true\nallow = [\"net\"]\n";
    user.write(
        SETTINGS,
        &format!("{table}[plugin.widget]\nallow = ['steer']\n"),
    );
    Release {
        rest: "name = 'widget'",
        ..gadget("0.2.0")
    }
    .publish(&user);
    user.run(&["update"]).assert(1, "gives more in `allow`");

    user.write(SETTINGS, table);
    user.ok(&["update"]);
    assert_eq!(built_from(&user, "libwidget.so").unwrap(), "public 0.2.0");
    assert_eq!(settings(&user), table.replace("gadget", "widget"));
    user.ok(&["rollback", "gadget"]);
    assert_eq!(user.names_in(".rpi/agent/extensions"), ["libgadget.so"]);
    assert_eq!(settings(&user), table);
}

const TIGHT: &str = "version = 1\n[plugin.gadget]\nsandbox = true\nmemory = \"4GiB\"\n";
const LOOSE: &str = "allow = [\"net\"]\nenv = { KEY = \"sesame\" }\nisolate = false\n";

/// A user who has `gadget` with tight and loose settings, and a namesake in `company`.
fn user_with_namesakes() -> User {
    let user = user();
    gadget("1.0.0").publish(&user);
    Release {
        registry: "company",
        ..gadget("1.0.0")
    }
    .publish(&user);
    user.ok(&["install", "gadget"]);
    user.write(SETTINGS, &format!("{TIGHT}{LOOSE}"));
    user
}

#[test]
fn a_namesake_gets_only_what_tightens_and_the_rest_waits_for_its_owner() {
    let (user, all) = (user_with_namesakes(), format!("{TIGHT}{LOOSE}"));
    let namesake = ["install", "gadget", "--registry", "company", "--yes"];
    let warned = user.run(&namesake);
    warned.assert(0, "these settings are for gadget from crates-io");
    assert!(warned.stderr.contains("env.KEY") && !warned.stderr.contains("sesame"));
    assert_eq!(settings(&user), TIGHT);
    user.ok(&["rollback", "gadget"]);
    assert_eq!(settings(&user), all);

    user.ok(&["uninstall", "gadget"]);
    assert_eq!(settings(&user), TIGHT);
    user.ok(&namesake);
    assert_eq!(settings(&user), TIGHT);
    user.ok(&["install", "gadget"]);
    assert_eq!(settings(&user), all);
}

#[test]
fn a_namesake_inherits_nothing_after_an_uninstall_that_left_the_settings() {
    let user = user_with_namesakes();
    // `rpi uninstall` removes only these.
    for file in ["native-packages.json", "extensions/libgadget.so"] {
        fs::remove_file(user.path(&format!(".rpi/agent/{file}"))).unwrap();
    }
    user.ok(&["install", "gadget", "--registry", "company"]);
    assert_eq!(settings(&user), TIGHT);

    user.write(SETTINGS, &format!("{TIGHT}{LOOSE}[broken"));
    user.ok(&["uninstall", "gadget"]);
    user.write(SETTINGS, &format!("{TIGHT}allow = ['steer']\n"));
    user.ok(&["install", "gadget"]);
    assert_eq!(settings(&user), format!("{TIGHT}{LOOSE}"));
}
