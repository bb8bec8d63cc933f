//! A scratch home and project, so that programs and plugins never see the real ones.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::{env, fs};

use serde_json::Value;
use testing::{ProbeDir, TIMEOUT};
use xtask::corpus::Published;

pub(crate) const PARROT: [&str; 4] = ["--provider", "sample", "--model", "parrot"];

pub(crate) static RPI: LazyLock<PathBuf> = LazyLock::new(|| xtask::rpi::build().unwrap());

/// One test on one backend.
#[derive(Clone, Copy)]
pub(crate) struct Case {
    /// The test's path, from the crate's name on.
    pub(crate) path: &'static str,
    pub(crate) is_isolated: bool,
}

pub(crate) struct Home {
    pub(crate) probes: ProbeDir,
}

/// How a program ended.
#[derive(Debug)]
pub(crate) struct Exit {
    pub(crate) code: Option<i32>,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Home {
    /// An isolated home has no settings.
    pub(crate) fn new(is_isolated: bool) -> Self {
        let home = Self {
            probes: ProbeDir::new(),
        };
        for folder in [home.project(), home.extensions()] {
            fs::create_dir_all(folder).unwrap();
        }
        if !is_isolated {
            fs::write(home.settings(), "version = 1\n[default]\nisolate = false\n").unwrap();
        }
        home
    }

    /// With the provider `sample`, for [`PARROT`].
    pub(crate) fn with_parrot(is_isolated: bool) -> Self {
        let home = Self::new(is_isolated);
        home.add_sample("sample-provider");
        home
    }

    pub(crate) fn project(&self) -> PathBuf {
        self.probes.path().join("project")
    }

    pub(crate) fn settings(&self) -> PathBuf {
        self.extensions().with_file_name("plugins.toml")
    }

    /// Where `rpi` finds the user's plugins.
    pub(crate) fn extensions(&self) -> PathBuf {
        self.probes.path().join("home/.rpi/agent/extensions")
    }

    pub(crate) fn add_sample(&self, package: &str) {
        self.add(&testing::plugin(package));
    }

    pub(crate) fn add_published(&self, plugin: Published) {
        self.add(&plugin.library().unwrap());
    }

    fn add(&self, library: &Path) {
        fs::copy(
            library,
            self.extensions().join(library.file_name().unwrap()),
        )
        .unwrap();
    }

    pub(crate) fn add_probe(&self, name: &str, steps: Value) {
        self.probes
            .probe_at(&self.extensions().join(format!("lib{name}.so")), steps);
    }

    /// Adds the first half of a library, as an interrupted copy leaves it.
    pub(crate) fn add_truncated(&self, name: &str) {
        let whole = fs::read(testing::plugin("sample-timer")).unwrap();
        fs::write(
            self.extensions().join(format!("lib{name}.so")),
            &whole[..whole.len() / 2],
        )
        .unwrap();
    }

    /// `program` in the project, offline, and with no keys or proxies from our environment.
    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(self.project())
            .stdin(Stdio::null())
            .env_clear()
            .env("PATH", env::var_os("PATH").unwrap())
            .env("HOME", self.probes.path().join("home"))
            .env("LANG", "C.UTF-8")
            .env("RPI_OFFLINE", "1");
        command
    }

    /// A [`command`](Self::command) that is killed if it hangs.
    pub(crate) fn limited(&self, program: &Path) -> Command {
        let mut command = self.command("timeout");
        command
            .arg("--signal=KILL")
            .arg((2 * TIMEOUT).as_secs().to_string())
            .arg(program);
        command
    }

    pub(crate) fn rpi(&self, args: &[&str]) -> Exit {
        Exit::of(self.limited(&RPI).args(args))
    }

    /// The answer of `sample/parrot`, which calls a tool for each line `call TOOL JSON`.
    pub(crate) fn ask(&self, prompt: &str) -> String {
        self.rpi(&[&PARROT[..], &["-p", prompt]].concat()).answer()
    }
}

impl Exit {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// The output of a run that must have gone well.
    #[track_caller]
    pub(crate) fn answer(self) -> String {
        assert_eq!(self.code, Some(0), "{}\n{}", self.stdout, self.stderr);
        self.stdout.trim_end().to_owned()
    }
}

#[track_caller]
pub(crate) fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}
