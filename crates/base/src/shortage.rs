//! Tells a passing lack of something in the system from other errors.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

/// What the system has run out of. It is nobody's fault, and the same request may succeed later.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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
        #[cfg(unix)]
        return match error.raw_os_error()? {
            libc::EMFILE | libc::ENFILE | libc::ETOOMANYREFS => Some(Self::Descriptors),
            libc::EAGAIN => Some(Self::Threads),
            libc::ENOMEM | libc::ENOBUFS => Some(Self::Memory),
            _ => None,
        };
        // Windows has no fixed limit of handles or threads, so running out of either is a lack of memory.
        #[cfg(windows)]
        {
            use windows_sys::Win32::Foundation::*;
            let of_memory = [
                ERROR_NOT_ENOUGH_MEMORY,
                ERROR_OUTOFMEMORY,
                ERROR_NO_SYSTEM_RESOURCES,
                ERROR_COMMITMENT_LIMIT,
                ERROR_NOT_ENOUGH_QUOTA,
            ];
            of_memory
                .contains(&error.raw_os_error()?.cast_unsigned())
                .then_some(Self::Memory)
        }
    }

    /// What the user can do about it.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Descriptors => "try again, or raise `ulimit -n`",
            Self::Threads => "try again, or raise `ulimit -u`",
            Self::Memory => "free some and try again",
        }
    }
}

/// Names the cause. The alternate form, `{:#}`, adds the remedy.
impl fmt::Display for Shortage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Descriptors => "too many files are open",
            Self::Threads => "no thread or process can be started",
            Self::Memory => "the system is out of memory",
        })?;
        match f.alternate() {
            true => write!(f, "; {}", self.remedy()),
            false => Ok(()),
        }
    }
}
