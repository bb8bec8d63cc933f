//! What the file system under a folder allows.

use std::path::Path;

/// Whether `folder` is mounted so that no code may run from it. Only Linux is asked.
pub(crate) fn is_noexec(folder: &Path) -> bool {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{StatVfsMountFlags, statvfs};
        statvfs(folder).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC))
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = folder;
        false
    }
}
