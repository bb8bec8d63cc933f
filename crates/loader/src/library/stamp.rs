//! Tells files, and the versions of one file, apart without reading them.

use std::fs::Metadata;
use std::time::{Duration, SystemTime};

/// The metadata that changes when a file is rewritten or replaced.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Stamp {
    pub(super) len: u64,
    pub(super) modified: Option<SystemTime>,
    inode: Option<Inode>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Inode {
    device_and_number: (u64, u64),
    changed: (i64, i64),
}

impl Stamp {
    pub(crate) fn of(metadata: &Metadata) -> Self {
        #[cfg(unix)]
        let inode = {
            use std::os::unix::fs::MetadataExt;
            Some(Inode {
                device_and_number: (metadata.dev(), metadata.ino()),
                changed: (metadata.ctime(), metadata.ctime_nsec()),
            })
        };
        #[cfg(not(unix))]
        let inode = None;
        Self {
            len: metadata.len(),
            modified: metadata.modified().ok(),
            inode,
        }
    }

    /// What all names of this file have in common, on systems that tell.
    pub(crate) fn identity(&self) -> Option<(u64, u64)> {
        self.inode.map(|inode| inode.device_and_number)
    }

    pub(super) fn is_same_file(&self, other: &Self) -> bool {
        self.identity().is_some() && self.identity() == other.identity()
    }

    /// When the file last changed, to the second. Unlike `modified`, no program can set this back.
    pub(super) fn changed(&self) -> Option<SystemTime> {
        let seconds = u64::try_from(self.inode?.changed.0).ok()?;
        SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds))
    }
}
