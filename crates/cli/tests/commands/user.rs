//! A user with a scratch home, who writes and installs plugins.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;
use testing::system;

/// All tests build in one target folder, so each needs crate names of its own.
pub(crate) struct User {
    home: TempDir,
    has_own_cargo: bool,
}

pub(crate) struct Ran {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl User {
    pub(crate) fn new() -> Self {
        let home = TempDir::new().unwrap();
        fs::create_dir(home.path().join("tmp")).unwrap();
        Self {
            home,
            has_own_cargo: false,
        }
    }

    /// A user who shares neither Cargo's home nor a target folder with other tests.
    pub(crate) fn with_own_cargo() -> Self {
        Self {
            has_own_cargo: true,
            ..Self::new()
        }
    }

    pub(crate) fn path(&self, relative: &str) -> PathBuf {
        self.home.path().join(relative)
    }

    pub(crate) fn write(&self, relative: &str, content: &str) {
        fs::create_dir_all(self.path(relative).parent().unwrap()).unwrap();
        fs::write(self.path(relative), content).unwrap();
    }

    /// Saves by rename, as many editors do.
    pub(crate) fn edit(&self, relative: &str, old: &str, new: &str) {
        let text = fs::read_to_string(self.path(relative)).unwrap();
        assert!(text.contains(old), "{relative} has no {old}");
        self.write("draft", &text.replace(old, new));
        fs::rename(self.path("draft"), self.path(relative)).unwrap();
    }

    pub(crate) fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.at_home(Command::new(env!("CARGO_BIN_EXE_rpi-ext")));
        command.args(arguments);
        command
    }

    /// Makes `command` run offline in this user's home.
    pub(crate) fn at_home(&self, mut command: Command) -> Command {
        // A shell's background job ignores SIGINT. `rpi-ext` would inherit that, and miss Ctrl-C.
        #[cfg(target_os = "linux")]
        // SAFETY: the default action is no function of ours, so any signal may have it.
        unsafe {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
        }
        for (name, _) in
            env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"RPI_"))
        {
            command.env_remove(name);
        }
        for (name, default) in [("CARGO_HOME", ".cargo"), ("RUSTUP_HOME", ".rustup")] {
            command.env(
                name,
                env::var_os(name).unwrap_or(env::home_dir().unwrap().join(default).into()),
            );
        }
        command
            .current_dir(self.home.path())
            .stdin(Stdio::null())
            .env(system::HOME, self.home.path())
            .env(system::TEMP, self.path("tmp"))
            .env(system::CACHE_HOME, self.path("cache"))
            .env("RPI_OFFLINE", "1")
            .env("CARGO_TERM_COLOR", "never")
            .env(
                "CARGO_TARGET_DIR",
                Path::new(env!("CARGO_TARGET_TMPDIR")).join("packages"),
            )
            .env("CARGO_PROFILE_DEV_DEBUG", "false")
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0");
        if self.has_own_cargo {
            command
                .env_remove("CARGO_HOME")
                .env_remove("CARGO_TARGET_DIR");
        }
        command
    }

    pub(crate) fn run(&self, arguments: &[&str]) -> Ran {
        Ran::from(&mut self.command(arguments))
    }

    /// The standard output of a command that must succeed.
    pub(crate) fn ok(&self, arguments: &[&str]) -> String {
        self.run(arguments).ok()
    }

    /// The `package` of each plugin in `list --json`.
    pub(crate) fn packages(&self) -> Vec<Value> {
        let list: Value = serde_json::from_str(&self.ok(&["list", "--json"])).unwrap();
        let plugins = list["plugins"].as_array().unwrap().iter();
        plugins.map(|plugin| plugin["package"].clone()).collect()
    }

    /// The names in a folder, sorted. A missing one has none.
    pub(crate) fn names_in(&self, relative: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(relative)).into_iter().flatten();
        let mut names: Vec<_> = entries
            .map(|e| e.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }
}

impl From<&mut Command> for Ran {
    fn from(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub(crate) fn assert(&self, code: i32, message: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(message),
            "{:?}: {}",
            self.code,
            self.stderr
        );
    }
}
