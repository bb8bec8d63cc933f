use std::io;
use std::path::{Path, PathBuf};

/// The result of all that can fail here.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong. Each message ends with what the user can do about it.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the messages describe the fields")]
pub enum Error {
    /// A file or folder cannot be used.
    #[error("cannot {verb} {}: {cause}", path.display())]
    Io {
        verb: &'static str,
        path: PathBuf,
        cause: io::Error,
    },
    /// The text is not the name of a crate.
    #[error("`{0}` is not a crate name; use letters, digits, `-` and `_`, or --path for a folder")]
    BadName(String),
    /// The text is neither a version nor a requirement.
    #[error("`{text}` is not a version ({cause}); write one like 0.3.1, or a range like ^0.3")]
    BadVersion { text: String, cause: String },
    /// Cargo does not start.
    #[error("cannot run cargo ({0}); install Rust from https://rustup.rs")]
    NoCargo(io::Error),
    /// Cargo reported a failure. `output` is empty if the user has seen it already.
    #[error("cargo could not {task}; {}", explain(.output))]
    Cargo { task: String, output: String },
    /// No manifest is in the folder or above it.
    #[error("{} is not in a crate: it has no Cargo.toml; create one with `rpi-ext new`", .0.display())]
    NoManifest(PathBuf),
    /// The named crate, or every crate of a workspace, builds no dynamic library.
    #[error(
        "{0} is not a plugin; a plugin has `crate-type = [\"cdylib\"]` under [lib] in Cargo.toml"
    )]
    NotAPlugin(String),
    /// The workspace has no crate of that name.
    #[error("the workspace has no crate `{name}`; its plugins are: {}", plugins.join(", "))]
    NoSuchCrate { name: String, plugins: Vec<String> },
    /// The workspace has several plugins, and none was named.
    #[error("the workspace has several plugins; name one of: {}", .0.join(", "))]
    SeveralPlugins(Vec<String>),
    /// The library was built, but would not load.
    #[error("{name} was not installed, and nothing was changed: {cause}")]
    Unloadable { name: String, cause: String },
    /// The store's records make no sense.
    #[error("{} is damaged ({cause}), so it was left as it is; correct it, or move it away and install again with --force", path.display())]
    Damaged { path: PathBuf, cause: String },
    /// `rpi` was killed while it had the records under another name.
    #[error("an interrupted `rpi` left the package records in {}; rename that file to native-packages.json, or delete it", .0.display())]
    StrandedRecords(PathBuf),
    /// Another process keeps the store's lock.
    #[error("another install or uninstall holds {}; try again when it has finished", .0.display())]
    Busy(PathBuf),
    /// The installed version is newer, or cannot be compared.
    #[error("{name} {installed} is installed; use --force to replace it with {wanted}")]
    NotAnUpgrade {
        name: String,
        installed: String,
        wanted: String,
    },
    /// The library's file name is another package's.
    #[error("{file} belongs to the package {owner}; uninstall that first")]
    Owned { file: String, owner: String },
    /// A file of that name is there, and no package owns it.
    #[error("{} exists and belongs to no package; use --force to replace it", .0.display())]
    Unowned(PathBuf),
    /// A link or a folder is where the store keeps a file.
    #[error("{} is not a regular file; move it away", .0.display())]
    Irregular(PathBuf),
    /// The name cannot be that of a new crate.
    #[error(
        "`{0}` cannot name a plugin; start with a letter, then use letters, digits, `-` and `_`"
    )]
    BadNewName(String),
    /// The place for a new crate is taken.
    #[error("{} exists already; choose another name", .0.display())]
    Exists(PathBuf),
    /// The system gives no notice of changed files.
    #[error(
        "cannot watch the sources ({0}); close other programs that watch files, or raise the system's limit"
    )]
    Watch(String),
}

fn explain(output: &str) -> String {
    match output.trim_end() {
        "" => "see its messages above".into(),
        output => format!("it said:\n{output}"),
    }
}

/// Names the file in an I/O error.
pub(crate) trait At<T> {
    fn at(self, verb: &'static str, path: &Path) -> Result<T>;
}

impl<T, E: Into<io::Error>> At<T> for Result<T, E> {
    fn at(self, verb: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io {
            verb,
            path: path.to_owned(),
            cause: cause.into(),
        })
    }
}
