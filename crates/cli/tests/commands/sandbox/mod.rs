//! What the kernel refuses a sandboxed plugin, each beside the setting that lifts the refusal.

mod files;
mod system;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::process::Command;

use serde_json::{Value, json};
use testing::ProbeDir;

use crate::user::{Ran, User};

const SETTINGS: &str = ".rpi/agent/plugins.toml";

/// A user with the folder `project`, who has installed the probe `libp`.
struct Sandboxed {
    user: User,
}

/// The outcome of each attempt, and what `rpi-ext` printed meanwhile.
struct Tried {
    outcomes: BTreeMap<String, String>,
    stderr: String,
}

impl Sandboxed {
    fn new(files: &[&str]) -> Self {
        let user = User::new();
        let library = user.path(".rpi/agent/extensions/libp.so");
        ProbeDir::new().probe_at(&library, json!([["tool", "try"]]));
        for file in files.iter().chain(&["project/README"]) {
            user.write(file, "{}");
        }
        Self { user }
    }

    fn allow(&self, grants: &[&str]) -> &Self {
        self.set(&format!("sandbox = true\nallow = {}", json!(grants)))
    }

    fn only_isolate(&self) -> &Self {
        self.set("isolate = true")
    }

    fn set(&self, settings: &str) -> &Self {
        self.write(SETTINGS, &format!("version = 1\n[plugin.p]\n{settings}\n"));
        self
    }

    /// The command that has the plugin make `attempts` in the project.
    fn call(&self, attempts: &Value) -> Command {
        let arguments = json!({"polls": [[["try", attempts], ["done", "$last"]]]});
        let mut command = self.command(&["call", "try", &arguments.to_string()]);
        command.current_dir(self.path("project"));
        command
    }

    fn tries(&self, attempts: &Value) -> Tried {
        Tried::of(&mut self.call(attempts))
    }

    fn link(&self, link: &str, target: &str) {
        std::os::unix::fs::symlink(self.path(target), self.path(link)).unwrap();
    }
}

impl Deref for Sandboxed {
    type Target = User;

    fn deref(&self) -> &User {
        &self.user
    }
}

impl Tried {
    fn of(command: &mut Command) -> Self {
        let ran = Ran::from(command);
        let stderr = ran.stderr.clone();
        let answer = ran.ok();
        let pairs = answer
            .split_whitespace()
            .map(|pair| pair.split_once('=').unwrap());
        let outcomes = pairs.map(|(label, outcome)| (label.into(), outcome.into()));
        Self {
            outcomes: outcomes.collect(),
            stderr,
        }
    }

    /// Asserts that the attempts in `labels`, which has spaces between, worked and no other did.
    #[track_caller]
    fn worked(self, labels: &str) -> Self {
        let worked = self.outcomes.iter().filter(|(_, outcome)| *outcome == "ok");
        let worked: BTreeSet<_> = worked.map(|(label, _)| &**label).collect();
        assert_eq!(
            worked,
            labels.split_whitespace().collect(),
            "{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    fn all_worked(self) {
        let labels: Vec<_> = self.outcomes.keys().cloned().collect();
        self.worked(&labels.join(" "));
    }

    #[track_caller]
    fn warned(self, text: &str) -> Self {
        assert!(self.stderr.contains(text), "no {text:?} in {}", self.stderr);
        self
    }
}
