//! Checks the `rpi` that the user would start, and the worker that it would use.
//!
//! Neither is run, because `rpi` loads plugins at every start. Their files show what they are.

use std::env::{self, consts::EXE_SUFFIX};
use std::fs;
use std::path::{Path, PathBuf};

use memchr::memmem;

use super::Finding;

/// Only this host reads this variable, so its name is in every program that is built on it.
const HOST_MARK: &str = "RPI_EXT_WORKER";
/// The first release of this host lacks this text, and ignores the saved settings.
const SETTINGS_MARK: &str = "plugins.toml";

const INSTALL: &str = "run `cargo xtask install` in a checkout of rpi-extensions";

/// `has_settings` tells whether the user counts on anything that another host would ignore.
pub(super) fn check(has_settings: bool, needs_worker: bool) -> Vec<Finding> {
    let rpi = on_path("rpi");
    let mut findings = vec![check_rpi(rpi.as_deref(), has_settings)];
    findings.push(check_worker(rpi.as_deref(), needs_worker));
    findings
}

fn check_rpi(rpi: Option<&Path>, has_settings: bool) -> Finding {
    let Some(rpi) = rpi else {
        return Finding::warning("rpi", "there is no `rpi` on PATH".into(), INSTALL);
    };
    let (name, content) = (rpi.display(), fs::read(rpi).unwrap_or_default());
    let ignores =
        "so it ignores plugins.toml: it disables, requires, isolates and sandboxes nothing";
    let lacks = |what| {
        Finding::problem(
            has_settings,
            "rpi",
            format!("{name} {what}, {ignores}"),
            INSTALL,
        )
    };
    if holds(&content, HOST_MARK) && holds(&content, SETTINGS_MARK) {
        Finding::ok("rpi", format!("{name} is built on this host"))
    } else if holds(&content, HOST_MARK) {
        lacks("is built on an earlier release of this host")
    } else if content.is_empty() || content.starts_with(b"#!") {
        let text = format!(
            "{name} is a script or cannot be read, so it may not start an rpi that has this host"
        );
        Finding::warning(
            "rpi",
            text,
            format!("put the program itself first on PATH, or {INSTALL}"),
        )
    } else {
        lacks("is not built on this host")
    }
}

/// Looks for the worker in the order in which the host in `rpi` does.
fn check_worker(rpi: Option<&Path>, is_needed: bool) -> Finding {
    let chosen = env::var_os("RPI_EXT_WORKER").filter(|path| !path.is_empty());
    let is_chosen = chosen.is_some();
    let beside = || {
        let beside = fs::canonicalize(rpi?)
            .ok()?
            .with_file_name(format!("rpi-ext{EXE_SUFFIX}"));
        beside.is_file().then_some(beside)
    };
    let remedy = match is_chosen {
        true => "unset RPI_EXT_WORKER, or set it to the path of rpi-ext",
        false => "put this rpi-ext beside rpi or on PATH, or set RPI_EXT_WORKER to its path",
    };
    let found = chosen
        .map(PathBuf::from)
        .or_else(beside)
        .or_else(|| on_path("rpi-ext"));
    let Some(worker) = found else {
        let text = "rpi would find no rpi-ext, so it cannot isolate or sandbox a plugin";
        return Finding::problem(is_needed && rpi.is_some(), "worker", text.into(), remedy);
    };
    let (name, this) = (worker.display(), env::current_exe().unwrap_or_default());
    let sound = Finding::ok("worker", format!("{name} runs the isolated plugins"));
    if same_file::is_same_file(&worker, &this).unwrap_or(false) {
        return sound;
    }
    let content = match worker.is_file() {
        true => fs::read(&worker).unwrap_or_default(),
        false => Vec::new(),
    };
    if !holds(&content, HOST_MARK) {
        let text = format!("{name} is missing or is no worker, so no isolated plugin loads");
        Finding::problem(is_needed || is_chosen, "worker", text, remedy)
    } else if fs::read(this).is_ok_and(|ours| ours == content) {
        sound
    } else {
        let text = format!("rpi would use {name}, which is another build than this rpi-ext");
        Finding::warning(
            "worker",
            text,
            format!("if isolated plugins fail to load, {INSTALL}"),
        )
    }
}

fn holds(content: &[u8], text: &str) -> bool {
    memmem::find(content, text.as_bytes()).is_some()
}

fn on_path(program: &str) -> Option<PathBuf> {
    let folders = env::var_os("PATH").unwrap_or_default();
    let mut files = env::split_paths(&folders).map(|it| it.join(format!("{program}{EXE_SUFFIX}")));
    files.find(|file| file.is_absolute() && file.is_file())
}
