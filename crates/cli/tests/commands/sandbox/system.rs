//! The network, variables, other processes, memory and system calls of a sandboxed plugin.

use std::io::Read;
use std::net::{TcpListener, UdpSocket};
use std::os::unix::net::UnixListener;
use std::process::{Command, Stdio};

use libc::*;
use serde_json::json;

use super::{Sandboxed, Tried};

as_two_users!(
    net_opens_tcp_and_udp_and_no_other_socket,
    a_variable_needs_its_grant,
    a_plugin_sees_its_own_variables_and_the_user_hears_of_similar_ones,
    memory_is_limited_by_its_setting,
    calls_that_would_get_around_the_rules_are_refused,
);

const BTRFS_IOC_SNAP_CREATE: u32 = 0x5000_9401;
const WIDEST: [&str; 4] = ["net", "steer", "write:/", "env:*"];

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
        "interfaces": ["syscall", SYS_socket, AF_NETLINK, SOCK_RAW, NETLINK_ROUTE],
        "netlink": ["syscall", SYS_socket, AF_NETLINK, SOCK_DGRAM, NETLINK_KOBJECT_UEVENT],
        "high_bits": ["syscall", SYS_socket, (1_i64 << 32) + i64::from(AF_UNIX), SOCK_STREAM, 0],
        "streams": pair(SOCK_STREAM),
        "packets": pair(SOCK_SEQPACKET),
        "datagrams": pair(SOCK_DGRAM),
        "raw": pair(SOCK_RAW),
    });
    user.allow(&[]).tries(&attempts).worked("streams packets");
    user.allow(&WIDEST)
        .tries(&attempts)
        .worked("streams packets tcp udp interfaces");
    user.only_isolate().tries(&attempts).all_worked();
}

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

fn a_plugin_sees_its_own_variables_and_the_user_hears_of_similar_ones() {
    let user = Sandboxed::new(&[]);
    let names = ["RPI_P", "RPI_P_MODE", "RPI_PQ", "P_TOKEN"];
    let attempts = names.map(|name| {
        (
            name.to_owned(),
            json!(format!("printenv {name} >/dev/null")),
        )
    });
    let mut call = user.call(&attempts.into_iter().collect());
    call.envs(names.map(|name| (name, "1")));
    user.allow(&[]);
    Tried::of(&mut call)
        .worked("RPI_P RPI_P_MODE")
        .warned("`rpi-ext allow libp env:P_TOKEN`");
    user.allow(&["env:P_TOKEN"]);
    assert_eq!(
        Tried::of(&mut call)
            .worked("RPI_P RPI_P_MODE P_TOKEN")
            .stderr,
        ""
    );
}

#[test]
fn no_grant_reaches_another_process() {
    let user = Sandboxed::new(&[]);
    let mut idle = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let pid = idle.id();
    let attempts = json!({
        "own_child": "sleep 600 & kill $!",
        "own_status": ["read", "/proc/self/status"],
        "childs_own": "cat /proc/self/maps /proc/thread-self/stat >/dev/null",
        "childs_variables": "cat /proc/self/environ >/dev/null",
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
    let own = "own_child own_status own_limit childs_own";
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
        "listener": ["syscall", SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_NEW_LISTENER],
        "attributes": ["syscall", SYS_listxattr, "README"],
        "clone3": ["syscall", SYS_clone3],
        "openat2": ["syscall", SYS_openat2],
    });
    let sandboxed = user.allow(&WIDEST).tries(&attempts).outcomes;
    let isolated = user.only_isolate().tries(&attempts).outcomes;
    for (label, outcome) in sandboxed {
        let refused = match &*label {
            "clone3" | "openat2" => ENOSYS,
            "attributes" => EOPNOTSUPP,
            _ => EPERM,
        };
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

/// Without its host, the worker can open nothing, and still has to find its children.
#[test]
fn a_killed_host_leaves_no_child_of_the_plugin() {
    let user = Sandboxed::new(&[]);
    let pipe = user.path("project/pipe");
    assert!(
        Command::new("mkfifo")
            .args([&pipe, &user.path("project/silent")])
            .status()
            .unwrap()
            .success()
    );
    // `timeout` leaves the worker's process group.
    let waits = "timeout 600 bash -c 'exec 3<>silent; echo; read -t 60 -u 3; echo late' >pipe";
    let attempts = json!({"child": waits});
    let mut host = user.allow(&["write:."]).call(&attempts).spawn().unwrap();
    let mut pipe = std::fs::File::open(pipe).unwrap();
    pipe.read_exact(&mut [0]).unwrap();
    host.kill().unwrap();
    host.wait().unwrap();
    assert_eq!(pipe.read(&mut [0]).unwrap(), 0);
}
