//! The seccomp filters. One refuses what Landlock does not cover, with `EPERM`, and the other sends
//! calls to the supervisor. Where both have an answer, the refusal wins.
#![allow(
    clippy::useless_conversion,
    reason = "`c_long` has 32 bits on some systems"
)]

use std::collections::BTreeMap;
use std::env::consts::ARCH;
use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGT, BPF_JMP, BPF_LD, BPF_RET, BPF_W, c_int, c_long, c_ulong};
use seccompiler::SeccompCmpOp::{self, Eq, MaskedEq, Ne};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use super::supervisor::watched_calls;

/// What the filter lets through, beyond what every confined program may do.
#[derive(Clone, Copy)]
pub(super) struct Allowed {
    /// TCP and UDP sockets.
    pub(super) network: bool,
    /// The calls on attributes and sockets, which a supervisor performs or refuses.
    pub(super) supervised_calls: bool,
    /// Leaving the session, which lets a process outlive the killing of its tree.
    pub(super) new_session: bool,
}

/// The last call of Linux 6.12 is `mseal`. Calls from 424 on have one number on every architecture.
const LAST_KNOWN_CALL: u32 = 462;
/// Neither a filter nor the supervisor reads the flags of these.
const UNREADABLE_CALLS: [c_long; 2] = [libc::SYS_clone3, libc::SYS_openat2];
/// Where a filter finds the call's number, and the low half of its second argument.
const NUMBER: u32 = 0;
const SECOND_ARGUMENT: u32 = 24;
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
    // C libraries set times with `utimensat`, which the supervisor performs.
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

/// Landlock judges none of these. They can still be read from a file that is open.
const EXTENDED_ATTRIBUTE_CALLS: [c_long; 10] = [
    libc::SYS_getxattr,
    libc::SYS_lgetxattr,
    libc::SYS_listxattr,
    libc::SYS_llistxattr,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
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
    Ok([other_answers(allowed), filter.try_into()?].concat())
}

/// Each call with the cases in which it is refused. A case holds if all its tests do, and a call
/// without cases is always refused.
fn refusals(allowed: Allowed) -> BTreeMap<c_long, Vec<Vec<Test>>> {
    let mut always = ALWAYS_REFUSED.to_vec();
    if !allowed.supervised_calls {
        let [_, attributes, sockets] = watched_calls();
        always.extend(attributes);
        always.extend(sockets.into_iter().filter(|_| !allowed.network));
    }
    if !allowed.new_session {
        always.push(libc::SYS_setsid);
    }
    let mut refusals: BTreeMap<_, _> = always.into_iter().map(|call| (call, Vec::new())).collect();

    if allowed.network {
        refusals.insert(libc::SYS_socket, refused_sockets());
    }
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

    let listener = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER as c_int;
    refusals.insert(libc::SYS_seccomp, vec![vec![(1, mask(listener), listener)]]);

    // A lease on a file makes every program wait that opens the file to write it.
    refusals.insert(libc::SYS_fcntl, vec![vec![(1, Eq, libc::F_SETLEASE)]]);
    refusals.insert(libc::SYS_ioctl, refused_ioctls());
    refusals
}

/// All but TCP, UDP and the routing socket through which `getifaddrs` lists the interfaces.
fn refused_sockets() -> Vec<Vec<Test>> {
    let mut of_ip = other_socket_types([libc::SOCK_STREAM, libc::SOCK_DGRAM]);
    of_ip.push(none_of(0, &[libc::AF_INET, libc::AF_INET6]));
    of_ip.push(none_of(2, &[0, libc::IPPROTO_TCP, libc::IPPROTO_UDP]));
    (of_ip.iter_mut()).for_each(|case| case.push((0, Ne, libc::AF_NETLINK)));
    of_ip.push(vec![
        (0, Eq, libc::AF_NETLINK),
        (2, Ne, libc::NETLINK_ROUTE),
    ]);
    of_ip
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

/// The steps that give another answer than `EPERM`. They come before the check of the architecture,
/// so none may let a call through.
fn other_answers(allowed: Allowed) -> BpfProgram {
    let error = |code: c_int| libc::SECCOMP_RET_ERRNO | code.cast_unsigned();
    // After `ENOSYS`, programs fall back to older calls that we know. The x32 calls, which
    // `seccompiler` does not check, have higher numbers than any other.
    let mut steps = vec![load(NUMBER), jump(BPF_JGT, LAST_KNOWN_CALL, 0, 1)];
    steps.push(answer(error(libc::ENOSYS)));
    steps.extend(answer_each(UNREADABLE_CALLS, error(libc::ENOSYS)));
    // Copying programs accept this, as from a file system without extended attributes.
    steps.extend(answer_each(
        EXTENDED_ATTRIBUTE_CALLS,
        error(libc::EOPNOTSUPP),
    ));
    if !allowed.network {
        // The proxy's sockets are Unix ones, so TCP and IP options succeed without effect.
        let levels = [libc::IPPROTO_IP, libc::IPPROTO_TCP].map(c_long::from);
        let options = answer_each(levels, error(0));
        let others = 1 + options.len() as u8;
        steps.push(jump(BPF_JEQ, libc::SYS_setsockopt as u32, 0, others));
        steps.push(load(SECOND_ARGUMENT));
        steps.extend(options);
    }
    steps
}

/// The filter that sends calls to the supervisor. The other one stops those of another architecture.
pub(super) fn watch(allowed: Allowed) -> BpfProgram {
    let [files, attributes, mut sockets] = watched_calls();
    sockets.retain(|_| !allowed.network);
    let calls = [files, attributes, sockets].concat();
    let watched = answer_each(calls, libc::SECCOMP_RET_USER_NOTIF);
    [vec![load(NUMBER)], watched, allow_all()].concat()
}

pub(super) fn allow_all() -> BpfProgram {
    vec![answer(libc::SECCOMP_RET_ALLOW)]
}

/// Steps that end with `action` if the loaded word is one of `values`.
fn answer_each(values: impl IntoIterator<Item = c_long>, action: u32) -> BpfProgram {
    let steps = |value| [jump(BPF_JEQ, value as u32, 0, 1), answer(action)];
    values.into_iter().flat_map(steps).collect()
}

fn load(offset: u32) -> sock_filter {
    step(BPF_LD | BPF_W | BPF_ABS, offset, 0, 0)
}

/// Skips the given number of steps, depending on the comparison.
fn jump(comparison: u32, value: u32, if_true: u8, if_false: u8) -> sock_filter {
    step(BPF_JMP | comparison, value, if_true, if_false)
}

fn answer(action: u32) -> sock_filter {
    step(BPF_RET, action, 0, 0)
}

fn step(code: u32, k: u32, jt: u8, jf: u8) -> sock_filter {
    let code = code as u16;
    sock_filter { code, jt, jf, k }
}

/// Binds the calling thread. This runs between `fork` and `exec`, and allocates nothing.
pub(super) fn install(program: &BpfProgram) -> io::Result<()> {
    install_with(program, 0).map(drop)
}

/// Like [`install`]. Once the supervisor has received a call, only a fatal signal interrupts it, so
/// no call is performed twice.
pub(super) fn install_with_listener(program: &BpfProgram) -> io::Result<OwnedFd> {
    let flags =
        libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    let listener = install_with(program, flags)?;
    // SAFETY: with these flags, the call gives a new descriptor that nothing else owns.
    Ok(unsafe { OwnedFd::from_raw_fd(listener as RawFd) })
}

fn install_with(program: &BpfProgram, flags: c_ulong) -> io::Result<c_long> {
    let program = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut().cast(),
    };
    let mode = libc::SECCOMP_SET_MODE_FILTER;
    // SAFETY: the kernel only reads `program` and its steps, which have the layout of its own.
    match unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) } {
        -1 => Err(io::Error::last_os_error()),
        result => Ok(result),
    }
}
