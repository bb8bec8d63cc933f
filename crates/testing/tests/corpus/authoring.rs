//! The commands of the published `rpi` that build a plugin from source.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use crate::home::{Case, Exit, Home, PARROT, RPI};
use crate::terminal::Terminal;

on_both_backends!(dev_reloads_an_edit);

/// Lets `rpi` find our toolchain and the crates in its cache.
fn lend_cargo(command: &mut Command) -> &mut Command {
    for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
        let chosen = env::var_os(name).map(PathBuf::from);
        command.env(
            name,
            chosen.unwrap_or_else(|| env::home_dir().unwrap().join(default)),
        );
    }
    command
        .envs(env::var_os("RUSTUP_TOOLCHAIN").map(|name| ("RUSTUP_TOOLCHAIN", name)))
        .env("CARGO_NET_OFFLINE", "true")
}

/// A new plugin, with the tool `hello`.
fn scaffold(home: &Home, name: &str) -> PathBuf {
    let folder = home.project().join(name);
    rpi_ext_packages::scaffold(&folder).unwrap();
    folder
}

fn edit(file: &Path, old: &str, new: &str) {
    fs::write(file, fs::read_to_string(file).unwrap().replace(old, new)).unwrap();
}

#[test]
#[ignore = "builds crates from the registry"]
fn an_installed_plugin_runs_until_it_is_uninstalled() {
    let home = Home::with_parrot(false);
    let mut install = home.command(&*RPI);
    install
        .args(["install", "greeter", "--path"])
        .arg(scaffold(&home, "greeter"));
    Exit::of(lend_cargo(&mut install)).answer();
    assert_eq!(home.ask("call hello {}"), "The tools said: Hello, world!");
    home.rpi(&["uninstall", "greeter"]).answer();
    assert_eq!(
        home.ask("call hello {}"),
        "The tools said: Tool hello not found"
    );
}

fn dev_reloads_an_edit(case: Case) {
    let home = Home::with_parrot(case.is_isolated);
    // The two backends share the dependencies, but not the library's file.
    let plugin = scaffold(&home, &format!("isolated-{}", case.is_isolated));
    let prepare = |command: &mut Command| {
        lend_cargo(command)
            .current_dir(&plugin)
            .env("CARGO_TARGET_DIR", xtask::target_dir("corpus/dev"));
    };
    // The first build may take longer than we wait for the screen.
    let mut build = home.command("cargo");
    prepare(&mut build);
    Exit::of(build.arg("build")).answer();

    let tui = Terminal::open_with(&home, &[&["dev"], &PARROT[..]].concat(), prepare);
    tui.enter("call hello {}");
    tui.sees("The tools said: Hello, world!");
    tui.settle();
    edit(
        &plugin.join("src/lib.rs"),
        "Hello, {name}!",
        "Goodbye, {name}!",
    );
    tui.sees("Reloaded");
    tui.enter("call hello {}");
    tui.sees("The tools said: Goodbye, world!");
}
