//! Confinement on Linux: Landlock for files and other processes, and seccomp for the rest.

mod files;
pub(super) mod support;
mod syscalls;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rpi_ext_config::Grant;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs};
use seccompiler::BpfProgram;

use super::Confinement;
use super::paths::Access;

/// Everything that the child needs to confine itself, prepared by the parent.
struct Prepared {
    rulesets: Vec<OwnedFd>,
    filter: BpfProgram,
    memory: Option<u64>,
    leads_session: bool,
}

pub(super) fn confine(
    confinement: &Confinement,
    temp_dir: &Path,
    command: &mut Command,
) -> io::Result<()> {
    if let Some(code) = confinement.exclusions.shortage {
        return Err(io::Error::from_raw_os_error(code));
    }
    let sandbox = &confinement.sandbox;
    let mut allowed = syscalls::Allowed {
        network: sandbox.allows(&Grant::Net),
        file_attributes: true,
        new_session: !confinement.leads_session,
    };
    let mut rulesets = Vec::new();
    for rules in confinement.rules() {
        let mut written = rules.iter().filter(|rule| rule.access == Access::Write);
        allowed.file_attributes &= written.any(|rule| !rule.path.starts_with("/dev"));
        rulesets.push(files::ruleset(&rules, temp_dir, allowed.network)?);
    }
    let prepared = Prepared {
        rulesets,
        filter: syscalls::filter(allowed).map_err(io::Error::other)?,
        memory: sandbox.memory_limit().map(|limit| limit.bytes()),
        leads_session: confinement.leads_session,
    };
    // SAFETY: `enter` runs between `fork` and `exec`, where only async-signal-safe code may. It
    // makes system calls on values that exist already, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(move || prepared.enter()) };
    Ok(())
}

impl Prepared {
    /// Confines the calling process, which has one thread. An error keeps the program from starting.
    fn enter(&self) -> io::Result<()> {
        if self.leads_session {
            crate::system::lead_tree()?;
        }
        if let Some(bytes) = self.memory {
            limit_memory(bytes)?;
        }
        close_descriptors_at_exec()?;
        // Besides allowing Landlock and seccomp, this keeps `exec` from restoring root's capabilities.
        set_no_new_privs(true)?;
        drop_capabilities()?;
        self.rulesets.iter().try_for_each(files::enforce)?;
        seccompiler::apply_filter(&self.filter).map_err(|error| match error {
            seccompiler::Error::Prctl(cause) | seccompiler::Error::Seccomp(cause) => cause,
            _ => io::ErrorKind::InvalidInput.into(),
        })
    }
}

/// Limits the data segment. A limit on the address space would count what is only reserved.
fn limit_memory(bytes: u64) -> io::Result<()> {
    let present = getrlimit(Resource::Data);
    let lowered = |limit: Option<u64>| Some(limit.map_or(bytes, |limit| limit.min(bytes)));
    let limit = Rlimit {
        current: lowered(present.current),
        maximum: lowered(present.maximum),
    };
    Ok(setrlimit(Resource::Data, limit)?)
}

/// The descriptors stay open until `exec`, because one of them reports its failure to the parent.
fn close_descriptors_at_exec() -> io::Result<()> {
    let flags = libc::CLOSE_RANGE_CLOEXEC;
    // SAFETY: the call takes only numbers, and with this flag it closes nothing yet.
    checked(unsafe { libc::syscall(libc::SYS_close_range, 3_u32, u32::MAX, flags) })
}

fn drop_capabilities() -> io::Result<()> {
    let none = CapabilitySets {
        effective: CapabilitySet::empty(),
        permitted: CapabilitySet::empty(),
        inheritable: CapabilitySet::empty(),
    };
    Ok(set_capabilities(None, none)?)
}

fn checked(status: libc::c_long) -> io::Result<()> {
    match status {
        -1 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}
