//! Why a plugin did not load, and what the user can do about it.

use std::io;
use std::path::{Path, PathBuf};

use rpi_ext_base::Shortage;
use rpi_ext_config::{Notice, Severity, plugin_name};
use serde::{Deserialize, Serialize};

/// A library, or a folder of them, that did not load.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}", self.notice())]
#[non_exhaustive]
pub struct PluginLoadError {
    /// The file or folder.
    pub path: PathBuf,
    /// What is wrong with it.
    pub cause: LoadCause,
}

impl PluginLoadError {
    /// The failure of `path`.
    pub fn new(path: &Path, cause: LoadCause) -> Self {
        let path = path.to_owned();
        Self { path, cause }
    }

    /// What the user can do about it, with the plugin's name in each command.
    pub fn remedy(&self) -> String {
        self.cause.remedy(&plugin_name::of(&self.path))
    }

    /// The same as a notice.
    pub fn notice(&self) -> Notice {
        let cause = format!("skipped plugin {}: {}", self.path.display(), self.cause);
        let notice = Notice::new(cause).concerning(plugin_name::of(&self.path));
        notice
            .with_remedy(self.remedy())
            .with_severity(Severity::Failure)
    }
}

/// Why a library did not load. A `String` holds the details.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LoadCause {
    /// The file or folder cannot be read.
    #[error("it cannot be read ({0})")]
    Unreadable(String),
    /// The file is not a shared library for this system.
    #[error("it is not a library for this system ({0})")]
    Foreign(String),
    /// The file is cut short or its headers make no sense.
    #[error("the file is damaged ({0})")]
    Damaged(String),
    /// The private copy cannot be written, or code cannot run from its folder.
    #[error("its private copy cannot be used ({0})")]
    PrivateCopy(String),
    /// The system's loader refused it, mostly for a missing symbol or library.
    #[error("the system cannot link it ({0})")]
    Unlinkable(String),
    /// Earlier loads have used up what the system gives one process.
    #[error("this process has had too many loads")]
    TooManyLoads,
    /// The library has no plugin entry point.
    #[error("it does not export `rpi_plugin_register`")]
    NotAPlugin,
    /// It has only the named entry point of a retired ABI.
    #[error("it is outdated: it exports the retired entry point `{0}`")]
    Outdated(String),
    /// The plugin's registration panicked.
    #[error("it panicked during registration")]
    Panicked,
    /// Its registration returned nonzero.
    #[error("its registration returned status {status}{}", list(.rejections))]
    Refused {
        /// The return code.
        status: i32,
        /// The registrations that the host had rejected before.
        rejections: Vec<String>,
    },
    /// It claims standard input and output, which a worker does not have.
    #[error("it owns stdio, which an isolated plugin cannot")]
    OwnsStdio,
    /// No suitable worker program could be started.
    #[error("it is to be isolated, but {0}")]
    NoWorker(String),
    /// It claims standard input and output, which the sandbox keeps from it.
    #[error("it owns stdio, which a sandboxed plugin cannot")]
    OwnsStdioInSandbox,
    /// The system has run out of something, which is not the plugin's fault.
    #[error("it cannot be loaded now: {0}")]
    Shortage(Shortage),
    /// Its worker was killed because registration took too long.
    #[error("during registration it {0}")]
    Slow(String),
    /// Its worker died during registration.
    #[error("during registration it {0}")]
    Crashed(String),
    /// Its sandbox cannot be enforced.
    #[error("it is to be sandboxed, but {0}")]
    NoSandbox(String),
    /// The saved settings have a mistake that concerns it.
    #[error("its settings have a mistake ({0})")]
    Settings(String),
    /// The saved settings switch it off. A report lists such a plugin apart from the failures.
    #[error("it is disabled in plugins.toml")]
    Disabled,
    /// It needs thread-local storage of a kind that the process has run out of.
    #[error("it needs static thread-local storage, which a restart or isolation would renew")]
    NoThreadLocals,
    /// Another program held the lease of the package store for too long.
    #[error("another program is changing the installed plugins")]
    StoreBusy,
    /// The package store has the journal of an unfinished change, in the named file.
    #[error("`rpi` has left a change to these plugins unfinished ({0})")]
    StoreUnfinished(String),
    /// It has several builds, and the records that name the current one are unreadable.
    #[error("it has been upgraded, and the record of its current build cannot be read ({0})")]
    StoreRecords(String),
    /// The recorded build of a package is gone, and only earlier ones are left.
    #[error("its current build is missing, and an earlier one is not used in its place")]
    LostBuild,
}

impl LoadCause {
    /// The cause for an `error` of the system: a shortage if it is one, or else what `otherwise` makes
    /// of its text.
    pub fn of(error: &io::Error, otherwise: impl FnOnce(String) -> Self) -> Self {
        Shortage::of(error).map_or_else(|| otherwise(error.to_string()), Self::Shortage)
    }

    /// What the user can do about it, for the plugin `name`.
    pub fn remedy(&self, name: &str) -> String {
        let name = plugin_name::quoted(name);
        let remedy = match self {
            Self::Unreadable(_) => "check the path and its permissions",
            Self::Foreign(_) => "install a build for this system, or remove the file",
            Self::Damaged(_) => "reinstall or rebuild it",
            Self::PrivateCopy(_) => {
                "set RPI_EXT_COPY_DIR to a writable folder that is not mounted noexec"
            }
            Self::Unlinkable(_) => "install what it needs, or rebuild it on this system",
            Self::TooManyLoads => "restart the program, or isolate plugins that you reload often",
            Self::NotAPlugin => {
                "build it with the SDK's `export_plugin!`, or move it out of the plugin folder"
            }
            Self::Outdated(_) => "update it, or rebuild it with the current rpi-plugin-sdk",
            // The SDK's answer to an ABI version that it does not know.
            Self::Refused {
                status: 1,
                rejections,
            } if rejections.is_empty() => {
                "it may be outdated: update it, or rebuild it with the current rpi-plugin-sdk"
            }
            Self::Shortage(shortage) => shortage.remedy(),
            Self::Slow(_) => &format!(
                "if it is only slow, give it longer with `rpi-ext set {name} limits.registration 30s`"
            ),
            Self::Refused { .. } | Self::Panicked | Self::Crashed(_) => {
                "update it, or report this to its author"
            }
            Self::OwnsStdioInSandbox => &format!(
                "if you trust it without a sandbox, run `rpi-ext set {name} sandbox false`"
            ),
            Self::OwnsStdio => &format!(
                "load it in process: run `rpi-ext set {name} isolate false` and leave it out of \
                 RPI_EXT_ISOLATE, or pass --in-process"
            ),
            Self::NoThreadLocals => &format!(
                "restart the program, run `rpi-ext set {name} isolate true`, or raise \
                 glibc.rtld.optional_static_tls in GLIBC_TUNABLES"
            ),
            Self::Settings(_) | Self::StoreRecords(_) => "correct the file",
            Self::Disabled => &format!("switch it on with `rpi-ext enable {name}`"),
            Self::StoreBusy => "reload when it has finished",
            Self::StoreUnfinished(_) => {
                "run `rpi package recover --scope global`, or `--scope project` for a project's"
            }
            Self::LostBuild => &format!("install it again, or run `rpi-ext uninstall {name}`"),
            Self::NoSandbox(_) => &format!(
                "run it where it can be confined or, if you trust it, run `rpi-ext set {name} sandbox false`"
            ),
            Self::NoWorker(_) => {
                "unset RPI_EXT_WORKER, or set it to the path of the `rpi-ext` of this version"
            }
        };
        remedy.into()
    }
}

fn list(rejections: &[String]) -> String {
    match rejections.last() {
        Some(last) => format!(" after a rejection ({last})"),
        None => String::new(),
    }
}
