//! The program that workers are started from.

use std::path::{Path, PathBuf};
use std::{env, io};

/// One build of a program. On Windows it is only a path: a running program cannot be overwritten.
#[derive(Debug)]
pub struct Program(PathBuf);

impl Program {
    /// The program that is at `path` now. If there is none, starting it says so.
    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    /// The program that this process runs.
    ///
    /// # Errors
    /// If the system does not say which that is.
    pub fn current() -> io::Result<Self> {
        env::current_exe().map(Self)
    }

    /// Where it was found, for messages.
    pub fn path(&self) -> &Path {
        &self.0
    }

    /// The path by which to start it now.
    pub fn executable(&self) -> &Path {
        &self.0
    }
}
