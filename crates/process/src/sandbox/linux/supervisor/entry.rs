//! From a path that the caller has passed to a held folder and one name in it.
//!
//! The rules judge the folder's real path plus that name. The supervisor then acts on the name
//! through the held folder, and follows no link. So nothing that the caller changes meanwhile can
//! lead the act elsewhere.

use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::fs::{
    AtFlags, CWD, FileType, Mode, OFlags, ResolveFlags, Stat, fstat, openat, openat2, readlink,
    readlinkat, statat,
};
use rustix::io::{Errno, Result};

use super::call::Call;
use crate::sandbox::exclusions::MAX_LINKS;
use crate::sandbox::rules::Kind;

/// Another supervisor may be stuck in a change on a lost network drive.
const LOCK_LIMIT: Duration = Duration::from_secs(10);

pub(super) struct Entry {
    pub(super) folder: OwnedFd,
    /// This has no slash, and is neither `.` nor `..`.
    pub(super) name: OsString,
    pub(super) path: PathBuf,
    /// What the name stood for when it was looked up, if anything.
    pub(super) kind: Option<Kind>,
    /// Whether the path ended in a slash.
    pub(super) wants_folder: bool,
}

/// What a call does with the last part of its path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Last {
    Follows,
    DoesNotFollow,
    /// It makes, removes or renames that very name.
    Changes,
}

impl Entry {
    /// Looks `text` up as the caller would, from its descriptor `start`.
    pub(super) fn find(call: &Call, start: libc::c_int, text: &[u8], last: Last) -> Result<Self> {
        let mut from = match text.first() {
            None => return Err(Errno::NOENT),
            Some(b'/') => None,
            Some(_) => Some(call.place(start)?),
        };
        let (mut text, mut wants_folder) = (text.to_owned(), false);
        for _ in 0..MAX_LINKS {
            let start = from.as_ref().map_or(CWD, AsFd::as_fd);
            while text.len() > 1 && text.pop_if(|byte| *byte == b'/').is_some() {
                wants_folder = true;
            }
            let (parent, name) = match text.iter().rposition(|byte| *byte == b'/') {
                Some(slash) => text.split_at(slash + 1),
                None => (&b"."[..], &text[..]),
            };
            if name.is_empty() || (matches!(name, b"." | b"..") && last == Last::Changes) {
                return Err(Errno::PERM);
            } else if matches!(name, b"." | b"..") {
                let real = real_path_of(&open_folder(start, &text)?)?;
                text = real.into_os_string().into_vec();
                continue;
            }
            let (folder, name) = (open_folder(start, parent)?, OsStr::from_bytes(name));
            let path = real_path_of(&folder)?.join(name);
            let kind = match statat(&folder, name, AtFlags::SYMLINK_NOFOLLOW) {
                Err(Errno::NOENT) => None,
                found => Some(kind_of(&found?)),
            };
            // For us, the links in `/proc/self` lead to the host's own files.
            if kind == Some(Kind::Link) && last == Last::Follows && !path.starts_with("/proc") {
                text = readlinkat(&folder, name, Vec::new())?.into_bytes();
                from = Some(folder);
                continue;
            } else if wants_folder && kind.is_some_and(|kind| kind != Kind::Folder) {
                return Err(Errno::NOTDIR);
            }
            return Ok(Self {
                folder,
                name: name.to_owned(),
                path,
                kind,
                wants_folder,
            });
        }
        Err(Errno::LOOP)
    }

    pub(super) fn folder_path(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Holds what the name stands for now, without opening it.
    pub(super) fn hold(&self) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat(&self.folder, &self.name, flags, Mode::empty())
    }

    /// Opens it, if it is still a regular file or a folder. Opening anything else could block this
    /// thread, or set a device going.
    pub(super) fn open(&self, flags: OFlags) -> Result<OwnedFd> {
        let held = self.hold()?;
        match kind_of(&fstat(&held)?) {
            Kind::File | Kind::Folder => openat(CWD, link_to(&held), flags, Mode::empty()),
            Kind::Link | Kind::Special => Err(Errno::ACCESS),
        }
    }
}

/// Runs `change` if `entries` are still where and what they were when they were judged. All
/// supervisors share a lock for this, so that one plugin cannot have a name swapped under another's
/// check.
pub(super) fn changing<T>(entries: &[&Entry], change: impl FnOnce() -> Result<T>) -> Result<T> {
    static CHANGING: Mutex<()> = Mutex::new(());
    let _lock = CHANGING.try_lock_for(LOCK_LIMIT).ok_or(Errno::BUSY)?;
    for entry in entries {
        let now = statat(&entry.folder, &entry.name, AtFlags::SYMLINK_NOFOLLOW).ok();
        let is_swapped = (entry.kind.zip(now)).is_some_and(|(kind, now)| kind != kind_of(&now));
        if is_swapped || real_path_of(&entry.folder)? != entry.folder_path() {
            return Err(Errno::NOENT);
        }
    }
    change()
}

fn open_folder(start: impl AsFd, path: &[u8]) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    openat2(
        start,
        path,
        flags,
        Mode::empty(),
        ResolveFlags::NO_MAGICLINKS,
    )
}

/// The path that leads to exactly what `held` stands for.
pub(super) fn link_to(held: &OwnedFd) -> String {
    format!("/proc/thread-self/fd/{}", held.as_raw_fd())
}

/// The kernel's own path of `held`. A pipe or a socket has none.
pub(super) fn real_path_of(held: &OwnedFd) -> Result<PathBuf> {
    let text = readlink(link_to(held), Vec::new())?.into_bytes();
    let path = PathBuf::from(OsString::from_vec(text));
    path.is_absolute().then_some(path).ok_or(Errno::PERM)
}

pub(super) fn kind_of(stat: &Stat) -> Kind {
    match FileType::from_raw_mode(stat.st_mode) {
        FileType::RegularFile => Kind::File,
        FileType::Directory => Kind::Folder,
        FileType::Symlink => Kind::Link,
        _ => Kind::Special,
    }
}
