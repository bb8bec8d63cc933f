//! The watched system calls, and what their arguments mean.

use libc::{AT_FDCWD, AT_REMOVEDIR, c_int, c_long};
use rustix::fs::OFlags;

/// It has this number on every architecture, but `libc` does not name it on all.
const SYS_FCHMODAT2: c_long = 452;
/// RISC-V has only `renameat2`.
#[cfg(not(target_arch = "riscv64"))]
const SYS_RENAMEAT: c_long = if cfg!(target_arch = "x86_64") {
    264
} else {
    38
};

/// A path as a call passes it: the address of its text, and the folder that it starts from.
#[derive(Debug, Clone, Copy)]
pub(super) struct PathArgument {
    pub(super) folder: c_int,
    /// An attribute's call passes 0 to mean `folder` itself.
    pub(super) address: u64,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Request {
    /// Landlock judges these, so they may be continued.
    File(PathArgument, FileRequest),
    /// The number holds `AT_` flags.
    Attribute(PathArgument, c_int, Attribute),
    Network(NetworkRequest),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum FileRequest {
    Open { flags: OFlags, mode: u32 },
    Truncate { length: u64 },
    Run,
    MakeFolder { mode: u32 },
    MakeLink { target: u64 },
    Remove { flags: c_int },
    Rename { to: PathArgument, flags: u32 },
    HardLink { to: PathArgument, flags: c_int },
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Attribute {
    Mode(u32),
    Owner {
        user: u32,
        group: u32,
    },
    /// The address of two `timespec`s, or 0 for the present time.
    Times(u64),
}

#[derive(Debug, Clone, Copy)]
pub(super) enum NetworkRequest {
    Socket { family: c_int, kind: c_int },
    Connect { address: u64 },
    Bind,
}

/// The numbers of the calls on files, on attributes, and on sockets.
pub(in super::super) fn watched_calls() -> [Vec<c_long>; 3] {
    let mut calls = [Vec::new(), Vec::new(), Vec::new()];
    for number in 0..=SYS_FCHMODAT2 {
        match decode(number, [0; 6]) {
            Some(Request::File(..)) => calls[0].push(number),
            Some(Request::Attribute(..)) => calls[1].push(number),
            Some(Request::Network(_)) => calls[2].push(number),
            None => {}
        }
    }
    calls
}

/// Of an `int`, only the low 32 bits count, as they do for the kernel.
#[rustfmt::skip]
pub(super) fn decode(number: c_long, arguments: [u64; 6]) -> Option<Request> {
    use {Attribute::*, FileRequest::*, NetworkRequest::*, Request::{File, Network}};
    let (word, int) = (|at: usize| arguments[at] as u32, |at: usize| arguments[at] as c_int);
    let at = |index| PathArgument { folder: int(index), address: arguments[index + 1] };
    let path = |index: usize| PathArgument { folder: AT_FDCWD, address: arguments[index] };
    let descriptor = PathArgument { folder: int(0), address: 0 };
    let open = |index| Open { flags: OFlags::from_bits_retain(word(index)), mode: word(index + 1) };
    let owner = |index| Owner { user: word(index), group: word(index + 1) };
    let remove = |flags| Remove { flags: flags & AT_REMOVEDIR };
    Some(match number {
        libc::SYS_openat => File(at(0), open(2)),
        libc::SYS_truncate => File(path(0), Truncate { length: arguments[1] }),
        libc::SYS_execve => File(path(0), Run),
        libc::SYS_execveat => File(at(0), Run),
        libc::SYS_mkdirat => File(at(0), MakeFolder { mode: word(2) }),
        libc::SYS_symlinkat => File(at(1), MakeLink { target: arguments[0] }),
        libc::SYS_unlinkat => File(at(0), remove(int(2))),
        #[cfg(not(target_arch = "riscv64"))]
        SYS_RENAMEAT => File(at(0), Rename { to: at(2), flags: 0 }),
        libc::SYS_renameat2 => File(at(0), Rename { to: at(2), flags: word(4) }),
        libc::SYS_linkat => File(at(0), HardLink { to: at(2), flags: int(4) }),
        libc::SYS_fchmod => Request::Attribute(descriptor, 0, Mode(word(1))),
        libc::SYS_fchmodat => Request::Attribute(at(0), 0, Mode(word(2))),
        SYS_FCHMODAT2 => Request::Attribute(at(0), int(3), Mode(word(2))),
        libc::SYS_fchown => Request::Attribute(descriptor, 0, owner(1)),
        libc::SYS_fchownat => Request::Attribute(at(0), int(4), owner(2)),
        libc::SYS_utimensat => Request::Attribute(at(0), int(3), Times(arguments[2])),
        libc::SYS_socket => Network(Socket { family: int(0), kind: int(1) }),
        libc::SYS_connect => Network(Connect { address: arguments[1] }),
        libc::SYS_bind => Network(Bind),
        #[cfg(target_arch = "x86_64")]
        older => match older {
            libc::SYS_open => File(path(0), open(1)),
            libc::SYS_creat => {
                let flags = OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC;
                File(path(0), Open { flags, mode: word(1) })
            }
            libc::SYS_mkdir => File(path(0), MakeFolder { mode: word(1) }),
            libc::SYS_symlink => File(path(1), MakeLink { target: arguments[0] }),
            libc::SYS_unlink => File(path(0), remove(0)),
            libc::SYS_rmdir => File(path(0), remove(AT_REMOVEDIR)),
            libc::SYS_rename => File(path(0), Rename { to: path(1), flags: 0 }),
            libc::SYS_link => File(path(0), HardLink { to: path(1), flags: 0 }),
            libc::SYS_chmod => Request::Attribute(path(0), 0, Mode(word(1))),
            libc::SYS_chown => Request::Attribute(path(0), 0, owner(1)),
            libc::SYS_lchown => Request::Attribute(path(0), libc::AT_SYMLINK_NOFOLLOW, owner(1)),
            _ => return None,
        },
        #[cfg(not(target_arch = "x86_64"))]
        _ => return None,
    })
}
