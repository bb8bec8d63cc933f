//! `install --sandbox`, and updates of a sandboxed plugin.

use std::fs;

use super::install::{publish, write_plugin};
use super::user::User;

const SETTINGS: &str = ".rpi/agent/plugins.toml";

/// Publishes a plugin that asks for `grants`. It refuses to load if it can read the user's
/// `.secret`, and its build fails if its build script can.
fn publish_asking(user: &User, name: &str, version: &str, grants: &str) {
    user.write(".secret", "key");
    let can_read = format!("std::fs::read({:?}).is_ok()", user.path(".secret"));
    publish(user, name, version, &format!("{can_read}.into()"));
    let folder = format!("registry/{name}-{version}");
    user.write(
        &format!("{folder}/build.rs"),
        &format!("fn main() {{ assert!(!{can_read}) }}"),
    );
    let metadata = format!("[package.metadata.rpi]\nallow = {grants}\n[lib]");
    user.edit(&format!("{folder}/Cargo.toml"), "[lib]", &metadata);
}

fn settings(user: &User) -> String {
    fs::read_to_string(user.path(SETTINGS)).unwrap()
}

#[test]
fn a_plugin_that_is_installed_already_gets_its_sandbox_too() {
    let user = User::new();
    write_plugin(&user, "late", "late-sandbox", "0.1.0", "0");
    user.ok(&["install", "--path", "late"]);
    user.write(
        SETTINGS,
        "version = 1\n[plugin.late-sandbox]\nallow = [\"net\"]\n",
    );
    assert!(
        user.ok(&["install", "--path", "late", "--sandbox"])
            .contains("already installed")
    );
    assert!(settings(&user).contains("allow = [\"net\"]\nsandbox = true"));
}

#[test]
fn mistakes_in_the_request_or_the_settings_are_refused_before_the_build() {
    let user = User::new();
    let assert_refused = |message| {
        let install = user.run(&["install", "--sandbox", "--yes", "mistaken"]);
        install.assert(1, message);
        assert!(!install.stderr.contains("building"), "{}", install.stderr);
    };
    publish_asking(&user, "mistaken", "1.0.0", r#"["everything"]"#);
    assert_refused("`everything`");
    publish_asking(&user, "mistaken", "1.0.1", r#""net""#);
    assert_refused("[package.metadata.rpi] of mistaken is wrong");
    user.write(
        SETTINGS,
        "version = 1\n[plugin.mistaken]\nsandbox = \"yes\"\n",
    );
    assert_refused("plugins.toml");
}

#[test]
fn a_disabled_plugin_is_installed_without_being_loaded() {
    let user = User::new();
    publish(&user, "switched-off", "1.0.0", "std::process::abort()");
    user.write(
        SETTINGS,
        "version = 1\n[plugin.switched-off]\nenabled = false\n",
    );
    user.run(&["install", "switched-off"])
        .assert(0, "it is disabled");
}
