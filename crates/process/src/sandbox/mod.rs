//! Confinement by the kernel. The parent prepares it, and the child enters it before its program
//! starts, so it binds every thread, constructor and descendant.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod exclusions;
#[cfg(target_os = "linux")]
mod linux;
mod paths;
#[cfg(target_os = "linux")]
mod temp_dir;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, io};

use rpi_ext_config::{Grant, Sandbox};

use crate::Shortage;
use exclusions::Exclusions;
use paths::{Access, PathRule};

/// Why a process cannot be confined.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SandboxError {
    /// The system lacks what the sandbox is built on.
    #[error("the sandbox needs seccomp and Landlock ABI 6 (Linux 6.12), and {0}")]
    Unsupported(String),
    /// The private temporary folder cannot be made.
    #[error("no private folder can be made in {}: {}", .0.display(), .1)]
    TempDir(PathBuf, io::Error),
    /// The kernel did not take the rules.
    #[error("Landlock or seccomp did not take the rules: {0}")]
    Rules(io::Error),
}

/// A shortage stays the system's own error, so that [`Shortage::of`] knows it.
impl From<SandboxError> for io::Error {
    fn from(error: SandboxError) -> Self {
        match error {
            SandboxError::TempDir(_, cause) | SandboxError::Rules(cause)
                if Shortage::of(&cause).is_some() =>
            {
                cause
            }
            other => Self::other(other),
        }
    }
}

/// Tells whether this system can confine a process.
///
/// # Errors
/// If this system cannot confine a process. The error names what it lacks.
pub fn sandbox_support() -> Result<(), SandboxError> {
    #[cfg(target_os = "linux")]
    return linux::support::check().map_err(SandboxError::Unsupported);
    #[cfg(not(target_os = "linux"))]
    Err(SandboxError::Unsupported("this system is not Linux".into()))
}

/// What a program and its descendants may reach.
///
/// ```no_run
/// use std::process::Command;
/// use rpi_ext_process::Confinement;
///
/// let mut make = Command::new("make");
/// let confinement = Confinement::new().read("/src/app").write("/src/app/build");
/// let _confined = confinement.apply(&mut make)?;
/// make.status()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone)]
pub struct Confinement {
    /// Decides the network, the variables and the memory.
    sandbox: Sandbox,
    exclusions: Exclusions,
    /// What each layer of `sandbox` grants. A path must be in all of them, or in `own_paths`.
    layers: Vec<Vec<PathRule>>,
    /// The system's folders, and the paths that the caller has added.
    own_paths: Vec<(PathBuf, Access)>,
    temp_parent: PathBuf,
    /// Whether the program starts as the root of a tree, which no descendant can leave.
    leads_session: bool,
    warnings: Vec<String>,
}

impl Default for Confinement {
    fn default() -> Self {
        Self::new()
    }
}

impl Confinement {
    /// Lets a program read the system's folders and write a private `TMPDIR`. It has no network, and
    /// sees only harmless variables and those that are set on its [`Command`]. It stays in this
    /// process's session, so the terminal's Ctrl-C reaches it.
    pub fn new() -> Self {
        Self {
            leads_session: false,
            ..Self::for_plugin(&Sandbox::new(), None, &[])
        }
    }

    /// The confinement of a plugin that works in `project`. None of its descendants can leave its
    /// process tree, and no grant lets it write the `read_only` paths.
    ///
    /// Links are followed now and never again, and missing `write:` folders are created.
    pub fn for_plugin(sandbox: &Sandbox, project: Option<&Path>, read_only: &[PathBuf]) -> Self {
        let mut exclusions = Exclusions::new(project, sandbox.excluded());
        let read_only = read_only.iter().map(PathBuf::as_path);
        for path in read_only.chain(sandbox.protected()) {
            exclusions.protect(path);
        }
        let mut warnings = Vec::new();
        let layers = sandbox.layers();
        let layers = layers.map(|layer| paths::resolve(layer.grants(), &exclusions, &mut warnings));
        Self {
            sandbox: sandbox.clone(),
            layers: layers.collect(),
            exclusions,
            own_paths: paths::of_system(sandbox.allows(&Grant::Net)),
            temp_parent: env::temp_dir(),
            leads_session: true,
            warnings,
        }
    }

    /// Lets it read and run `path`, even inside the agent folder. A missing path is skipped.
    #[must_use]
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.own_paths.push((path.into(), Access::Read));
        self
    }

    /// Lets it read and write `path`, even inside the agent folder. A missing path is skipped.
    #[must_use]
    pub fn write(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.own_paths.push((path.clone(), Access::Write));
        self.read(path)
    }

    /// Leaves `path` out of the folders given to [`read`](Self::read) and [`write`](Self::write),
    /// as the agent folder always is.
    #[must_use]
    pub fn hide(mut self, path: impl AsRef<Path>) -> Self {
        self.exclusions.hide(path.as_ref());
        self
    }

    /// Makes the private `TMPDIR` in `folder`, and not in the system's temporary folder.
    #[must_use]
    pub fn temp_in(mut self, folder: impl Into<PathBuf>) -> Self {
        self.temp_parent = folder.into();
        self
    }

    /// The grants that were dropped, each as a sentence that follows the plugin's name.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Confines the program that `command` will start. Set its variables first.
    ///
    /// Its standard streams are the only descriptors that it inherits.
    ///
    /// # Errors
    /// If it cannot be confined. It must not be run then.
    pub fn apply(&self, command: &mut Command) -> Result<Confined, SandboxError> {
        sandbox_support()?;
        #[cfg(target_os = "linux")]
        {
            let temp_dir = temp_dir::TempDir::create(&self.temp_parent)
                .map_err(|error| SandboxError::TempDir(self.temp_parent.clone(), error))?;
            self.filter_variables(command);
            command.env("TMPDIR", temp_dir.path());
            linux::confine(self, temp_dir.path(), command).map_err(SandboxError::Rules)?;
            Ok(Confined {
                temp_dir,
                proc_folder: None,
            })
        }
        #[cfg(not(target_os = "linux"))]
        unreachable!("no other system supports the sandbox, so {command:?} has been refused")
    }

    fn filter_variables(&self, command: &mut Command) {
        let chosen = command.get_envs();
        let chosen = chosen.map(|(name, value)| (name.to_owned(), value.map(ToOwned::to_owned)));
        let chosen: Vec<_> = chosen.collect();
        let allowed = env::vars_os().filter(|(name, _)| self.sandbox.allows_variable(name));
        command.env_clear().envs(allowed);
        for (name, value) in chosen {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }

    /// The rules of each layer, with the caller's paths added.
    fn rules(&self) -> impl Iterator<Item = Vec<PathRule>> {
        let own = self.own_paths.iter();
        let own = own.map(|(path, access)| PathRule::trusted(path, *access, &self.exclusions));
        let own: Vec<_> = own.collect();
        let layers = self.layers.iter();
        layers.map(move |granted| [&own[..], granted].concat())
    }
}

/// What a confined program needs while it runs. Dropping this removes its private `TMPDIR`.
#[derive(Debug)]
#[must_use = "keep it until the program has ended"]
pub struct Confined {
    #[cfg(target_os = "linux")]
    temp_dir: temp_dir::TempDir,
    proc_folder: Option<File>,
}

impl Confined {
    /// Keeps the folder of the process `id` in `/proc` open. Its rule names an inode, and the kernel
    /// makes a new one whenever it has dropped the folder from its cache.
    pub(crate) fn attach(&mut self, id: u32) {
        self.proc_folder = File::open(format!("/proc/{id}")).ok();
    }

    /// The program's private `TMPDIR`.
    pub fn temp_dir(&self) -> &Path {
        #[cfg(target_os = "linux")]
        return self.temp_dir.path();
        #[cfg(not(target_os = "linux"))]
        unreachable!("no other system confines a program")
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_command_reaches_only_the_paths_and_variables_that_it_is_given() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| root.path().join(name);
        for file in ["src/a", "src/keys", "out/a", "other/a"] {
            fs::create_dir_all(path(file).parent().unwrap()).unwrap();
            fs::write(path(file), "text").unwrap();
        }
        let confinement = Confinement::new().read(path("src")).write(path("out"));
        let confinement = confinement.hide(path("src/keys")).temp_in(path("tmp"));
        let works = |line: &str, is_confined: bool| {
            let mut shell = Command::new("sh");
            shell.args(["-c", line]).current_dir(&root).env("OWN", "1");
            let _confined = is_confined.then(|| confinement.apply(&mut shell).unwrap());
            shell.output().unwrap().status.success()
        };
        for line in ["cp -p src/a out/b", "echo >$TMPDIR/a", "printenv OWN PATH"] {
            assert!(works(line, true), "{line}");
        }
        for line in [
            "cat other/a",
            "cat src/keys",
            "echo >>src/a",
            "printenv CARGO_PKG_NAME",
            "kill -0 $PPID",
        ] {
            assert!(!works(line, true) && works(line, false), "{line}");
        }
        assert_eq!(fs::read_dir(path("tmp")).unwrap().count(), 0);
    }
}
