//! The memory limit of a sandboxed plugin, and its written form.

use std::fmt;
use std::str::FromStr;

use bytesize::{ByteSize, GIB, MIB};

/// With much less, a worker cannot start the threads that it needs to shut down.
const MIN_BYTES: u64 = 64 * MIB;

/// How much a process may allocate: at least 64 MiB. It is written as in `512MiB` or `2GB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct MemoryLimit(u64);

/// A value that is no [`MemoryLimit`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error(
    "`{}` is not a memory limit: give a size of at least 64MiB with its unit, such as `512MiB`",
    rpi_ext_base::printable(.0)
)]
pub struct MemoryLimitError(String);

impl MemoryLimit {
    /// A limit of `bytes`.
    ///
    /// # Errors
    /// If that is less than 64 MiB.
    pub fn from_bytes(bytes: u64) -> Result<Self, MemoryLimitError> {
        match bytes >= MIN_BYTES {
            true => Ok(Self(bytes)),
            false => Err(MemoryLimitError(bytes.to_string())),
        }
    }

    /// The limit in bytes.
    pub fn bytes(self) -> u64 {
        self.0
    }
}

impl FromStr for MemoryLimit {
    type Err = MemoryLimitError;

    fn from_str(text: &str) -> Result<Self, MemoryLimitError> {
        let size = text.trim().parse::<ByteSize>().ok();
        size.and_then(|size| Self::from_bytes(size.as_u64()).ok())
            .ok_or_else(|| MemoryLimitError(text.to_owned()))
    }
}

impl fmt::Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let units = [(GIB, "GiB"), (MIB, "MiB"), (1_000_000, "MB")];
        let whole = units
            .into_iter()
            .find(|(size, _)| self.0.is_multiple_of(*size));
        let (size, unit) = whole.unwrap_or((1, "B"));
        write!(f, "{}{unit}", self.0 / size)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for (typed, written) in [
            ("64MiB", "64MiB"),
            (" 1.5 gib", "1536MiB"),
            ("2GB", "2000MB"),
        ] {
            let limit: MemoryLimit = typed.parse().unwrap();
            assert_eq!(limit.to_string(), written);
            assert_eq!(written.parse(), Ok(limit));
        }
        for wrong in ["", "lots", "512", "63MiB", "-1GiB"] {
            assert!(wrong.parse::<MemoryLimit>().is_err(), "{wrong}");
        }
    }
}
