//! The network, variables, other processes, memory and system calls of a sandboxed plugin.

use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use libc::*;
use serde_json::json;

use super::{Sandboxed, Tried};

const BTRFS_IOC_SNAP_CREATE: u32 = 0x5000_9401;
const WIDEST: [&str; 4] = ["net", "steer", "write:/", "env:*"];

#[test]
fn net_opens_tcp_and_udp_and_no_other_socket() {
    let user = Sandboxed::new(&[]);
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let _unix = UnixListener::bind(user.path("project/socket")).unwrap();
    let pair = |kind| {
        json!([
            "syscall",
            SYS_socketpair,
            AF_UNIX,
            kind | SOCK_CLOEXEC,
            0,
            ""
        ])
    };
    let attempts = json!({
        "tcp": ["tcp", format!("localhost:{}", tcp.local_addr().unwrap().port())],
        "udp": ["udp", udp.local_addr().unwrap()],
        "unix": ["unix", "socket"],
        "netlink": ["syscall", SYS_socket, AF_NETLINK, SOCK_DGRAM, 0],
        "high_bits": ["syscall", SYS_socket, (1_i64 << 32) + i64::from(AF_UNIX), SOCK_STREAM, 0],
        "streams": pair(SOCK_STREAM),
        "packets": pair(SOCK_SEQPACKET),
        "datagrams": pair(SOCK_DGRAM),
        "raw": pair(SOCK_RAW),
    });
    user.allow(&[]).tries(&attempts).worked("streams packets");
    user.allow(&WIDEST)
        .tries(&attempts)
        .worked("streams packets tcp udp");
    user.only_isolate().tries(&attempts).all_worked();
}

#[test]
fn a_variable_needs_its_grant() {
    let user = Sandboxed::new(&[]);
    let mut call = user.call(&json!({
        "harmless": "printenv PATH HOME LC_TIME",
        "prefix": "printenv DEMO_KEY",
        "exact": "printenv OTHER",
        "longer": "printenv OTHER_KEY",
    }));
    call.envs(["LC_TIME", "DEMO_KEY", "OTHER", "OTHER_KEY"].map(|name| (name, "C")));
    user.allow(&[]);
    Tried::of(&mut call).worked("harmless");
    user.allow(&["env:DEMO_*", "env:OTHER"]);
    Tried::of(&mut call).worked("harmless prefix exact");
}

#[test]
fn no_grant_reaches_another_process() {
    let user = Sandboxed::new(&[]);
    let mut idle = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pid = idle.id();
    let attempts = json!({
        "own_child": "sleep 600 & kill $!",
        "own_status": ["read", "/proc/self/status"],
        "own_limit": ["syscall", SYS_prlimit64, 0, RLIMIT_CORE, ""],
        "signal": ["syscall", SYS_kill, pid, SIGCONT],
        "limit": ["syscall", SYS_prlimit64, pid, RLIMIT_CORE, ""],
        "priority": ["syscall", SYS_setpriority, PRIO_PROCESS, pid, 19],
        "scheduler": ["syscall", SYS_sched_setparam, pid, ""],
        "command_line": ["read", format!("/proc/{pid}/cmdline")],
        "variables": ["read", format!("/proc/{pid}/environ")],
        "new_session": "setsid --wait true",
        "processors": ["read", "/proc/cpuinfo"],
    });
    let own = "own_child own_status own_limit";
    user.allow(&WIDEST).tries(&attempts).worked(own);
    user.allow(&[
        "read:/proc",
        &format!("read:/proc/{pid}"),
        "read:/proc/cpuinfo",
    ])
    .tries(&attempts)
    .worked(&format!("{own} processors"));
    user.only_isolate().tries(&attempts).all_worked();
    idle.wait().unwrap();
}

#[test]
fn memory_is_limited_by_its_setting() {
    let user = Sandboxed::new(&[]);
    let attempts = json!({"small": ["allocate", 16 << 20], "big": ["allocate", 300 << 20]});
    user.set("sandbox = true\nmemory = \"256MiB\"")
        .tries(&attempts)
        .worked("small");
    user.set("sandbox = true\nmemory = \"1GiB\"")
        .tries(&attempts)
        .all_worked();
}

/// Each call has arguments that make it fail in another way, or do nothing, if it is let through.
#[test]
fn calls_that_would_get_around_the_rules_are_refused() {
    let user = Sandboxed::new(&[]);
    let attempts = json!({
        "io_uring": ["syscall", SYS_io_uring_enter, -1],
        "descriptor": ["syscall", SYS_pidfd_getfd, -1],
        "tracing": ["syscall", SYS_ptrace, PTRACE_PEEKDATA, -1],
        "memory": ["syscall", SYS_process_vm_writev, -1],
        "keyring": ["syscall", SYS_keyctl, -1],
        "shared_memory": ["syscall", SYS_shmctl, -1, -1],
        "message_queue": ["syscall", SYS_mq_unlink, ""],
        "user_namespace": ["syscall", SYS_unshare, CLONE_NEWUSER | 1],
        "typing": ["syscall", SYS_ioctl, -1, TIOCSTI],
        "typing_high_bits": ["syscall", SYS_ioctl, -1, (1 << 32) + 0x5412_i64],
        "file_flags": ["syscall", SYS_ioctl, -1, FS_IOC_SETFLAGS],
        "snapshot": ["syscall", SYS_ioctl, -1, BTRFS_IOC_SNAP_CREATE],
        "lease": ["syscall", SYS_fcntl, -1, F_SETLEASE],
        "clone3": ["syscall", SYS_clone3],
    });
    let sandboxed = user.allow(&WIDEST).tries(&attempts).outcomes;
    let isolated = user.only_isolate().tries(&attempts).outcomes;
    for (label, outcome) in sandboxed {
        let refused = if label == "clone3" { ENOSYS } else { EPERM };
        assert_eq!(outcome, refused.to_string(), "{label}");
        assert_ne!(outcome, isolated[&label], "{label}");
    }
}

#[test]
fn root_keeps_no_capability() {
    let user = Sandboxed::new(&[]);
    let attempts = json!({
        "none": r"grep -q '^CapPrm:\s*0*$' /proc/$PPID/status",
        "for_good": r"grep -q '^NoNewPrivs:\s*1$' /proc/$PPID/status",
    });
    user.allow(&WIDEST).tries(&attempts).all_worked();
}
