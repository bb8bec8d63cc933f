//! The seccomp filter, which refuses what Landlock does not cover. A refused call fails with `EPERM`.
#![allow(
    clippy::useless_conversion,
    reason = "`c_long` has 32 bits on some systems"
)]

use std::collections::BTreeMap;
use std::env::consts::ARCH;

use libc::{c_int, c_long};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

/// What the filter lets through, beyond what every confined program may do.
#[derive(Clone, Copy)]
pub(super) struct Allowed {
    /// TCP and UDP sockets.
    pub(super) network: bool,
    /// Changing a file's mode, owner, times and extended attributes.
    pub(super) file_attributes: bool,
    /// Leaving the session, which lets a process outlive the killing of its tree.
    pub(super) new_session: bool,
}

/// The last call of Linux 6.12 is `mseal`. Calls from 424 on have one number on every architecture.
const LAST_KNOWN_CALL: u32 = 462;
const SYS_CLONE3: u32 = 435;
const SYS_FCHMODAT2: c_long = 452;
const IOPRIO_WHO_PROCESS: c_int = 1;
const SOCK_TYPE_MASK: c_int = 0xf;

const ALWAYS_REFUSED: &[c_long] = &[
    // A ring performs operations, such as opening a socket, that no filter sees.
    libc::SYS_io_uring_setup,
    libc::SYS_io_uring_enter,
    libc::SYS_io_uring_register,
    // Keyrings hold the user's secrets.
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    // System V objects and message queues are shared with all the user's processes.
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
    // A build script could take over Cargo or its descriptor of the terminal, and read what the user
    // types. And a thread that asks the host to trace it keeps its process from being reaped.
    libc::SYS_pidfd_getfd,
    libc::SYS_process_vm_readv,
    libc::SYS_process_vm_writev,
    libc::SYS_ptrace,
    // These watch the rest of the system, or expose much more of the kernel.
    libc::SYS_bpf,
    libc::SYS_fanotify_init,
    libc::SYS_perf_event_open,
    libc::SYS_setns,
    libc::SYS_syslog,
    libc::SYS_userfaultfd,
];

const FILE_ATTRIBUTE_CALLS: &[c_long] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    SYS_FCHMODAT2,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

/// Each takes a process id first, and may be used only with 0, which means the caller.
const CALLS_ON_PROCESSES: [c_long; 5] = [
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setattr,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
];

/// `TIOCSTI` and `TIOCLINUX` type into a terminal that the program has inherited.
const TERMINAL_IOCTLS: [u32; 2] = [0x5412, 0x541c];
/// The groups of `ioctl`s that file systems serve: the common ones, FAT, XFS, Btrfs, Ceph, bcachefs and F2FS.
/// Landlock checks none of them. Given a descriptor that is open only for reading, some change the
/// file, and one makes a readable snapshot of a whole subvolume.
const FILE_SYSTEM_IOCTL_GROUPS: [u8; 8] = [b'f', b'v', b'r', b'X', 0x94, 0x97, 0xbc, 0xf5];
/// `FICLONE`, `FICLONERANGE`, `FS_IOC_FIEMAP` and `FS_IOC_GETFLAGS`, which copying uses.
const HARMLESS_IOCTLS: [u32; 4] = [0x4004_9409, 0x4020_940d, 0xc020_660b, 0x8008_6601];

/// A comparison of the argument at an index. Only its low 32 bits count, as they do for the kernel.
type Test = (u8, SeccompCmpOp, c_int);

pub(super) fn filter(allowed: Allowed) -> Result<BpfProgram, BackendError> {
    let condition = |(index, op, value): Test| {
        SeccompCondition::new(
            index,
            SeccompCmpArgLen::Dword,
            op,
            value.cast_unsigned().into(),
        )
    };
    let rule = |tests: Vec<Test>| {
        SeccompRule::new(tests.into_iter().map(condition).collect::<Result<_, _>>()?)
    };
    let mut rules = BTreeMap::new();
    for (call, cases) in refusals(allowed) {
        let cases = cases.into_iter().map(rule).collect::<Result<_, _>>()?;
        rules.insert(call.into(), cases);
    }
    let refuse = SeccompAction::Errno(libc::EPERM.cast_unsigned());
    let filter = SeccompFilter::new(rules, SeccompAction::Allow, refuse, ARCH.try_into()?)?;
    Ok([hide_unchecked_calls(), filter.try_into()?].concat())
}

/// Each call with the cases in which it is refused. A case holds if all its tests do, and a call
/// without cases is always refused.
fn refusals(allowed: Allowed) -> BTreeMap<c_long, Vec<Vec<Test>>> {
    let mut always = ALWAYS_REFUSED.to_vec();
    if !allowed.file_attributes {
        always.extend(FILE_ATTRIBUTE_CALLS);
    }
    if !allowed.new_session {
        always.push(libc::SYS_setsid);
    }
    let mut refusals: BTreeMap<_, _> = always.into_iter().map(|call| (call, Vec::new())).collect();

    let mut sockets = Vec::new();
    if allowed.network {
        sockets = other_socket_types([libc::SOCK_STREAM, libc::SOCK_DGRAM]);
        sockets.push(none_of(0, &[libc::AF_INET, libc::AF_INET6]));
        sockets.push(none_of(2, &[0, libc::IPPROTO_TCP, libc::IPPROTO_UDP]));
    }
    refusals.insert(libc::SYS_socket, sockets);
    // One end of a datagram pair can be connected to any Unix socket.
    let mut pairs = other_socket_types([libc::SOCK_STREAM, libc::SOCK_SEQPACKET]);
    pairs.push(none_of(0, &[libc::AF_UNIX]));
    refusals.insert(libc::SYS_socketpair, pairs);

    refusals.extend(CALLS_ON_PROCESSES.map(|call| (call, vec![none_of(0, &[0])])));
    // These take the kind of target, and then its id.
    let other_target = |process| vec![none_of(0, &[process]), none_of(1, &[0])];
    refusals.insert(
        libc::SYS_setpriority,
        other_target(libc::PRIO_PROCESS as c_int),
    );
    refusals.insert(libc::SYS_ioprio_set, other_target(IOPRIO_WHO_PROCESS));

    // A user namespace would give the capabilities back.
    let new_user = vec![vec![(0, mask(libc::CLONE_NEWUSER), libc::CLONE_NEWUSER)]];
    refusals.insert(libc::SYS_clone, new_user.clone());
    refusals.insert(libc::SYS_unshare, new_user);

    // A lease on a file makes every program wait that opens the file to write it.
    refusals.insert(libc::SYS_fcntl, vec![vec![(1, Eq, libc::F_SETLEASE)]]);
    refusals.insert(libc::SYS_ioctl, refused_ioctls());
    refusals
}

fn refused_ioctls() -> Vec<Vec<Test>> {
    let of_terminals = TERMINAL_IOCTLS.map(|request| vec![(1, Eq, request.cast_signed())]);
    let of_file_systems = FILE_SYSTEM_IOCTL_GROUPS.map(|group| {
        let in_group = vec![(1, mask(0xff00), c_int::from(group) << 8)];
        [in_group, none_of(1, &HARMLESS_IOCTLS.map(u32::cast_signed))].concat()
    });
    [&of_terminals[..], &of_file_systems].concat()
}

fn none_of(index: u8, values: &[c_int]) -> Vec<Test> {
    values.iter().map(|value| (index, Ne, *value)).collect()
}

fn mask(bits: c_int) -> SeccompCmpOp {
    MaskedEq(bits.cast_unsigned().into())
}

/// The type shares its argument with flags, so each other type needs a case of its own.
fn other_socket_types(allowed: [c_int; 2]) -> Vec<Vec<Test>> {
    let others = (0..=SOCK_TYPE_MASK).filter(|kind| !allowed.contains(kind));
    others
        .map(|kind| vec![(1, mask(SOCK_TYPE_MASK), kind)])
        .collect()
}

/// Steps that answer `ENOSYS`, so that programs fall back to older calls that the filter knows.
///
/// They cover `clone3`, whose flags a filter cannot read, and every call newer than Linux 6.12. The
/// x32 calls, which `seccompiler` does not check, have higher numbers still.
fn hide_unchecked_calls() -> BpfProgram {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, k, jt, jf| sock_filter {
        code: code as u16,
        jt,
        jf,
        k,
    };
    let missing = libc::SECCOMP_RET_ERRNO | libc::ENOSYS.cast_unsigned();
    vec![
        // The call's number is at offset 0. A jump gives the steps to skip if true and if false.
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0, 0),
        step(BPF_JMP | BPF_JGT, LAST_KNOWN_CALL, 1, 0),
        step(BPF_JMP | BPF_JEQ, SYS_CLONE3, 0, 1),
        step(BPF_RET, missing, 0, 0),
    ]
}
