//! Landlock's rules.
//!
//! Landlock can only allow. To leave a path out of a folder, the folder is split: its other entries
//! are allowed one by one, and so on down to the excluded path.

use std::error::Error;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, RulesetError, Scope, make_bitflags,
};
use rustix::fs::{CWD, Dir, FileType, Mode, OFlags, ResolveFlags, fstat, open, openat, openat2};

use super::checked;
use crate::sandbox::exclusions::{is_within, unless_short};
use crate::sandbox::paths::{Access, PathRule, THIS_PROCESS};

const VERSION: ABI = ABI::V6;
const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{Execute | ReadFile | ReadDir});
/// These are all other rights, but for making device files.
const WRITE: BitFlags<AccessFs> = make_bitflags!(AccessFs::{
    WriteFile | Truncate | IoctlDev | RemoveDir | RemoveFile | Refer
    | MakeDir | MakeReg | MakeSock | MakeFifo | MakeSym
});

/// A ruleset that allows `rules` and `temp_dir`, and no signal to a process outside.
pub(super) fn ruleset(rules: &[PathRule], temp_dir: &Path, network: bool) -> io::Result<OwnedFd> {
    let mut ruleset = create(network).map_err(system_error)?;
    for rule in rules {
        let rights = match rule.access {
            Access::Read => READ,
            Access::Write => WRITE,
        };
        allow(&mut ruleset, &rule.path, rights, &rule.excluded)?;
    }
    allow(&mut ruleset, temp_dir, READ | WRITE, &[])?;
    // A worker lists `/proc` to find its children when the host has died.
    allow(
        &mut ruleset,
        "/proc".as_ref(),
        AccessFs::ReadDir.into(),
        &[],
    )?;
    Option::from(ruleset).ok_or(io::ErrorKind::Unsupported.into())
}

fn create(network: bool) -> Result<RulesetCreated, RulesetError> {
    let mut ruleset = Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(VERSION))?
        .scope(Scope::from_all(VERSION))?;
    if !network {
        ruleset = ruleset.handle_access(AccessNet::from_all(VERSION))?;
    }
    ruleset.create()
}

/// Skips a path that is missing, or has a link in it. The plugin may have made that link since its
/// grants were resolved.
fn allow(
    ruleset: &mut RulesetCreated,
    path: &Path,
    rights: BitFlags<AccessFs>,
    excluded: &[PathBuf],
) -> io::Result<()> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let links = match path.starts_with(THIS_PROCESS) {
        true => ResolveFlags::empty(),
        false => ResolveFlags::NO_SYMLINKS,
    };
    let Some(file) = unless_short(openat2(CWD, path, flags, Mode::empty(), links))? else {
        return Ok(());
    };
    let mut add = |rights| match ruleset.add_rule(PathBeneath::new(file.as_fd(), rights)) {
        Ok(_) => Ok(()),
        Err(error) => Err(system_error(error)),
    };
    if !FileType::from_raw_mode(fstat(&file)?.st_mode).is_dir() {
        return add(rights & AccessFs::from_file(VERSION));
    } else if !excluded.iter().any(|inner| inner.starts_with(path)) {
        return add(rights);
    } else if rights.contains(AccessFs::ReadDir) {
        add(AccessFs::ReadDir.into())?;
    }
    let folder = openat(
        &file,
        c".",
        OFlags::DIRECTORY | OFlags::CLOEXEC,
        Mode::empty(),
    );
    let entries = unless_short(folder.and_then(Dir::new))?;
    for entry in entries.into_iter().flatten().flatten() {
        let name = OsStr::from_bytes(entry.file_name().to_bytes());
        let inner = path.join(name);
        if name != "." && name != ".." && !excluded.iter().any(|outer| is_within(&inner, outer)) {
            allow(ruleset, &inner, rights, excluded)?;
        }
    }
    Ok(())
}

/// Keeps the system's error code, by which callers know a shortage.
fn system_error(error: RulesetError) -> io::Error {
    let cause = error.source().and_then(|cause| cause.downcast_ref());
    match cause.and_then(io::Error::raw_os_error) {
        Some(code) => io::Error::from_raw_os_error(code),
        None => io::Error::other(error),
    }
}

/// The kernel's `struct landlock_path_beneath_attr`.
#[repr(C, packed)]
struct PathBeneathAttr {
    allowed_access: u64,
    parent_fd: i32,
}

const LANDLOCK_RULE_PATH_BENEATH: libc::c_uint = 1;

/// Adds the caller's own folder in `/proc` to `ruleset`, and confines the caller.
///
/// This runs between `fork` and `exec`. It makes the system calls itself, because the `landlock`
/// crate does not promise to be safe there.
pub(super) fn enforce(ruleset: &OwnedFd) -> io::Result<()> {
    let ruleset = ruleset.as_raw_fd();
    if let Ok(own) = open(c"/proc/self", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) {
        let rule = PathBeneathAttr {
            allowed_access: (AccessFs::ReadFile | AccessFs::ReadDir).bits(),
            parent_fd: own.as_raw_fd(),
        };
        let (call, kind) = (libc::SYS_landlock_add_rule, LANDLOCK_RULE_PATH_BENEATH);
        // SAFETY: the kernel only reads `rule`, which has the layout that `kind` announces.
        checked(unsafe { libc::syscall(call, ruleset, kind, &raw const rule, 0_u32) })?;
    }
    // SAFETY: the call takes only numbers.
    checked(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset, 0_u32) })
}
