//! Whether the running kernel has what the sandbox needs.

use std::env::consts::ARCH;
use std::sync::OnceLock;
use std::{io, ptr, thread};

use super::{floor, syscalls};
use rpi_ext_base::Shortage;

/// The first version that keeps signals and abstract sockets inside the sandbox.
const LANDLOCK_ABI: libc::c_long = 6;
const LANDLOCK_CREATE_RULESET_VERSION: libc::c_uint = 1;

/// An error completes "the sandbox needs …, and".
pub(crate) fn check() -> Result<(), String> {
    if seccompiler::TargetArch::try_from(ARCH).is_err() {
        return Err(format!("it has no seccomp filter for {ARCH}"));
    }
    match landlock_abi() {
        Ok(LANDLOCK_ABI..) => {}
        Ok(older) => return Err(format!("this kernel has Landlock ABI {older}")),
        Err(error) if error.raw_os_error() == Some(libc::EOPNOTSUPP) => {
            return Err("Landlock is switched off; add it to the kernel's `lsm=` option".into());
        }
        Err(error) => return Err(format!("Landlock is not available here: {error}")),
    }
    // Some vendors' kernels report a version whose features they lack.
    if let Err(error) = floor::create(false)
        && Shortage::of(&error).is_none()
    {
        return Err(format!(
            "this kernel reports that version, but refuses its rules: {error}"
        ));
    }
    seccomp().map_err(|error| format!("seccomp is not available here: {error}"))
}

/// Whether a filter can have a listener. It cannot if one of this process's own filters has one,
/// as under WSL 2's mirrored networking.
pub(crate) fn can_supervise() -> io::Result<bool> {
    static ANSWER: OnceLock<bool> = OnceLock::new();
    if let Some(answer) = ANSWER.get() {
        return Ok(*answer);
    }
    // The filter binds only this thread, and ends with it.
    let probe = thread::Builder::new().spawn(|| {
        rustix::thread::set_no_new_privs(true)?;
        syscalls::install_with_listener(&syscalls::allow_all()).map(drop)
    });
    match probe?.join() {
        Ok(Err(error)) if Shortage::of(&error).is_some() => Err(error),
        result => Ok(*ANSWER.get_or_init(|| matches!(result, Ok(Ok(()))))),
    }
}

fn landlock_abi() -> io::Result<libc::c_long> {
    let (no_rules, flags) = (ptr::null::<libc::c_void>(), LANDLOCK_CREATE_RULESET_VERSION);
    // SAFETY: with this flag the call takes a null pointer and a size of 0, and only gives a number.
    match unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, no_rules, 0_usize, flags) } {
        -1 => Err(io::Error::last_os_error()),
        version => Ok(version),
    }
}

fn seccomp() -> io::Result<()> {
    let (ask, action) = (libc::SECCOMP_GET_ACTION_AVAIL, libc::SECCOMP_RET_ERRNO);
    // SAFETY: this operation only reads the `u32` behind the pointer, which outlives the call.
    match unsafe { libc::syscall(libc::SYS_seccomp, ask, 0_u32, &raw const action) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
