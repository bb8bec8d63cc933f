//! Tells a passing lack of something in the system from other errors.

use std::{fmt, io};

use crate::system;

/// What the system has run out of. It is nobody's fault, and the same request may succeed later.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shortage {
    /// No more files can be open.
    Descriptors,
    /// No thread or process can be started.
    Threads,
    /// No memory is left.
    Memory,
}

impl Shortage {
    /// The shortage behind an error from opening or starting something, if that is its cause.
    pub fn of(error: &io::Error) -> Option<Self> {
        system::shortage(error.raw_os_error()?)
    }
}

/// Names the cause and the remedy.
impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Descriptors => "too many files are open; try again, or raise `ulimit -n`",
            Self::Threads => "no thread or process can be started; try again, or raise `ulimit -u`",
            Self::Memory => "the system is out of memory; free some and try again",
        })
    }
}
