//! `install` and `uninstall`.

use std::fs;

use serde_json::json;

use super::user::{Ran, User};

pub(crate) const RECORDS: &str = ".rpi/agent/native-packages.json";

/// Writes a plugin crate with no dependencies. Its registration runs `body`.
pub(crate) fn write_plugin(user: &User, folder: &str, name: &str, version: &str, body: &str) {
    user.write(
        &format!("{folder}/Cargo.toml"),
        &format!(
            "[package]\nname = \"{name}\"\nversion = \"{version}\"\nedition = \"2021\"\n[lib]\ncrate-type = [\"cdylib\"]\n"
        ),
    );
    user.write(
        &format!("{folder}/src/lib.rs"),
        &format!("#[no_mangle] pub extern \"C\" fn rpi_plugin_register() -> i32 {{ {body} }}"),
    );
}

/// Writes such a plugin into a folder that stands in for the registry.
pub(crate) fn publish(user: &User, name: &str, version: &str, body: &str) {
    user.write(
        ".cargo/config.toml",
        "[source.crates-io]\nreplace-with = \"here\"\n[source.here]\ndirectory = \"registry\"\n",
    );
    let folder = format!("registry/{name}-{version}");
    write_plugin(user, &folder, name, version, body);
    let checksums = r#"{"files":{},"package":"00"}"#;
    user.write(&format!("{folder}/.cargo-checksum.json"), checksums);
}

#[cfg(not(wine))] // It needs Cargo.
#[test]
fn a_new_plugin_is_installed_listed_called_and_removed() {
    let user = User::new();
    user.write(".rpi/auth.json", "{}");
    user.ok(&["new", "first-steps"]);
    let checked = user.ok(&["check", "first-steps", "--call", "hello", "{}"]);
    assert!(!checked.contains("warning"), "{checked}");
    let install = ["install", "--path", "first-steps"];
    assert_eq!(user.ok(&install), "installed first-steps 0.1.0\n");
    assert_eq!(user.names_in(".rpi"), ["agent", "logs"]);
    assert!(user.path(".rpi/agent/auth.json").exists());

    assert_eq!(
        user.ok(&["call", "hello", r#"{"name":"Ada"}"#]),
        "Hello, Ada!\n"
    );
    assert_eq!(user.ok(&["call", "hello", r#"{"name":1}"#]), "Hello, 1!\n");
    user.run(&["call", "hello", r#"{"name":[]}"#])
        .assert(1, "name");
    let source = user.path("first-steps");
    let listed = format!(
        "  package: first-steps 0.1.0\n  source: {}\n",
        source.display()
    );
    assert!(user.ok(&["list"]).contains(&listed));

    user.edit("first-steps/src/lib.rs", "Hello, ", "Welcome, ");
    assert!(user.ok(&install).contains("already installed; use --force"));
    user.ok(&["install", "first-steps", "--path", "first-steps", "--force"]);
    assert_eq!(user.ok(&["call", "hello"]), "Welcome, world!\n");

    user.run(&["uninstall", "first"])
        .assert(0, "these are: first-steps");
    assert_eq!(
        user.ok(&["uninstall", "libfirst_steps"]),
        "uninstalled first-steps 0.1.0\n"
    );
    assert_eq!(
        user.names_in(".rpi/agent"),
        [
            ".resource-lease",
            "auth.json",
            "extensions",
            "native-packages.lock"
        ]
    );
    assert!(user.names_in(".rpi/agent/extensions").is_empty());
}

#[cfg(not(wine))] // It needs Cargo.
#[test]
fn a_bare_version_is_exact_and_one_that_would_not_load_is_refused() {
    let user = User::new();
    publish(&user, "versions", "1.0.0", "0");
    publish(&user, "versions", "1.1.0", "0");
    publish(&user, "versions", "2.0.0", "7");
    publish(&user, "versions", "3.0.0", "std::process::abort()");
    // Any user can put this there.
    user.write("tmp/.cargo/config.toml", "not for us");

    assert_eq!(
        user.ok(&["install", "versions@1.0.0"]),
        "installed versions 1.0.0\n"
    );
    let upgrade = user.ok(&["install", "versions", "--version", "^1"]);
    assert_eq!(upgrade, "installed versions 1.1.0, replacing 1.0.0\n");
    user.run(&["install", "versions@1.0.0"])
        .assert(1, "1.1.0 is installed; use --force");
    user.run(&["install", "versions@2.0.0"])
        .assert(1, "its registration returned status 7");
    user.run(&["install", "versions"])
        .assert(1, "versions 3.0.0 was not installed");
    user.run(&["install", "unheard-of"])
        .assert(1, "could not fetch unheard-of");

    assert_eq!(
        user.packages(),
        [json!({"name": "versions", "version": "1.1.0", "source": "registry"})]
    );
    assert_eq!(user.names_in("tmp"), [".cargo"]);
}

#[test]
fn list_reports_damaged_records_and_lost_libraries_and_goes_on() {
    let user = User::new();
    user.write(
        RECORDS,
        r#"[{"name":"count","version":"2.0.0","source":"prebuilt:x","artifacts":["libc1.so"]}]"#,
    );
    user.run(&["list"]).assert(0, "count has lost its libc1.so");
    fs::create_dir(user.path(".rpi/agent/extensions")).unwrap();
    fs::copy(
        testing::plugin("sample-count"),
        user.path(".rpi/agent/extensions/libc1.so"),
    )
    .unwrap();
    assert_eq!(
        user.packages(),
        [json!({"name": "count", "version": "2.0.0", "source": "prebuilt:x"})]
    );

    user.write(RECORDS, "[{");
    user.run(&["list"])
        .assert(0, "native-packages.json is damaged");
    assert_eq!(user.packages(), [json!(null)]);
    user.run(&["install", "anything"]).assert(1, "is damaged");
    user.run(&["uninstall", "count"]).assert(1, "is damaged");
    assert_eq!(fs::read(user.path(RECORDS)).unwrap(), b"[{");
}

#[test]
fn mistaken_arguments_are_usage_errors() {
    let user = User::new();
    user.run(&["install"]).assert(2, "NAME[@VERSION]");
    user.run(&["install", "./folder"])
        .assert(2, "--path for a folder");
    user.run(&["install", "a@latest"])
        .assert(2, "`latest` is not a version");
    user.run(&["install", "a@1", "--version", "2"])
        .assert(2, "given twice");
    user.run(&["install", "a@1", "--path", "."])
        .assert(2, "give the name alone");
    user.run(&["install", "a", "b", "--version", "1"])
        .assert(2, "--version is for one crate");
    user.run(&["install", "a", "--rev", "main"])
        .assert(2, "--git");
    user.run(&["dev", "--call", "hello", "{"])
        .assert(2, "must be a JSON object");
    assert_eq!(user.names_in(""), ["tmp"]);
}

#[test]
fn completions_know_the_subcommands_and_their_flags() {
    let script = User::new().ok(&["completions", "bash"]);
    assert!(script.contains("uninstall") && script.contains("--offline"));
}

#[cfg(not(wine))] // It needs Cargo.
#[test]
#[ignore = "downloads and builds a published plugin"]
fn corpus_todo_installs_from_the_registry_and_answers() {
    let user = User::new();
    Ran::from(
        user.command(&["install", "rpi-todo@0.3.1"])
            .env_remove("RPI_OFFLINE"),
    )
    .ok();
    user.ok(&["call", "todo", r#"{"action":"list"}"#]);
    assert!(
        user.ok(&["call", "todo", r#"{"action":"add","text":"water"}"#])
            .contains("water")
    );
}
