//! What the kernel refuses a sandboxed plugin, each beside the setting that lifts the refusal.

/// Makes two tests of each function: as the user who runs the tests, and as another, which needs root.
macro_rules! as_two_users {
    ($($test:ident),+ $(,)?) => {
        as_two_users!(as_this_user None; $($test)+);
        as_two_users!(as_root_becoming_another_user Some(65534); $($test)+);
    };
    ($module:ident $id:expr; $($test:ident)+) => {
        mod $module {$(
            #[test]
            fn $test() {
                super::super::USER_ID.set($id);
                super::$test();
            }
        )+}
    };
}

mod files;
mod grants;
mod hosts;
mod refusals;
mod secrets;
mod system;

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::process::Command;

use serde_json::{Value, json};
use testing::ProbeDir;

use crate::user::{Ran, User};

const SETTINGS: &str = ".rpi/agent/plugins.toml";

thread_local! {
    /// The user as whom this test runs `rpi-ext`, if it is another.
    static USER_ID: Cell<Option<u32>> = const { Cell::new(None) };
}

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

    /// `rpi-ext` in the project, with none of this machine's proxies. Another user is given the home
    /// folder as it is now, and a copy of the program that they can reach.
    fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.user.command(arguments);
        if let Some(id) = USER_ID.get() {
            let copy = self.path("rpi-ext");
            // Copying it here would leave it open for writing in the other tests' forks.
            let copied = Command::new("cp")
                .arg("-u")
                .arg(command.get_program())
                .arg(&copy)
                .status();
            let mut chown = Command::new("chown");
            let given = chown
                .arg("-hR")
                .arg(format!("{id}:{id}"))
                .arg(self.path(""))
                .status();
            assert!(
                copied.unwrap().success() && given.unwrap().success(),
                "this needs root"
            );
            command = self.at_home(Command::new(copy));
            command
                .args(arguments)
                .uid(id)
                .gid(id)
                .env_remove("CARGO_HOME");
        }
        for name in rpi_ext_config::PROXY_VARIABLES {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command.current_dir(self.path("project"));
        command
    }

    /// The command that has the plugin make `attempts`.
    fn call(&self, attempts: &Value) -> Command {
        self.call_ending(attempts, "done")
    }

    fn call_ending(&self, attempts: &Value, ending: &str) -> Command {
        let arguments = json!({"polls": [[["try", attempts], [ending, "$last"]]]});
        self.command(&["call", "try", &arguments.to_string()])
    }

    fn read(&self, relative: &str) -> String {
        fs::read_to_string(self.path(relative)).unwrap()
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
