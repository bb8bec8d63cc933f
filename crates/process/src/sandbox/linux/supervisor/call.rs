//! The kernel's side of supervision: receiving a call, reading its arguments, and answering it.
//! See seccomp_unotify(2).

use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::{fs, io, mem};

use libc::{c_int, c_long};
use rustix::fs::{Mode, OFlags, open};
use rustix::io::{Errno, Result};

const MAX_PATH_BYTES: usize = libc::PATH_MAX as usize;
/// A read must not pass the end of a page, since the next one may be missing. None is smaller.
const PAGE_BYTES: u64 = 4096;
/// Most paths fit in one read of this size.
const CHUNK_BYTES: u64 = 256;
const SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP: u64 = 1;

/// The descriptor on which the watched calls of one process tree arrive.
pub(super) struct Listener(OwnedFd);

/// A system call whose thread waits for our reply.
pub(super) struct Call<'a> {
    listener: &'a Listener,
    id: u64,
    pub(super) thread: u32,
    pub(super) number: c_long,
    pub(super) arguments: [u64; 6],
}

pub(super) enum Reply {
    /// The kernel makes the call, with whatever its arguments are by then. So this is only for
    /// calls that Landlock judges.
    Continue,
    /// The call gives 0, or the error.
    Done(Result<()>),
    /// The call gives a copy of this descriptor.
    Descriptor { file: OwnedFd, closes_at_exec: bool },
}

impl Listener {
    pub(super) fn new(descriptor: OwnedFd) -> Self {
        let (request, flags) = (
            libc::SECCOMP_IOCTL_NOTIF_SET_FLAGS,
            SECCOMP_USER_NOTIF_FD_SYNC_WAKE_UP,
        );
        // The caller and we then take turns on one processor, which is much faster.
        // SAFETY: this request takes a number, and touches no memory.
        unsafe { libc::ioctl(descriptor.as_raw_fd(), request, flags) };
        Self(descriptor)
    }

    /// Fails with `ENOENT` if the caller has been interrupted or killed meanwhile.
    pub(super) fn receive(&self) -> Result<Call<'_>> {
        // SAFETY: the structure holds only integers, and the kernel demands that it is zeroed.
        let mut notice: libc::seccomp_notif = unsafe { mem::zeroed() };
        // SAFETY: this request takes a `seccomp_notif`.
        unsafe { self.request(libc::SECCOMP_IOCTL_NOTIF_RECV, &mut notice) }?;
        Ok(Call {
            listener: self,
            id: notice.id,
            thread: notice.pid,
            number: notice.data.nr.into(),
            arguments: notice.data.args,
        })
    }

    /// # Safety
    /// `T` must be the type that `request` takes a pointer to.
    unsafe fn request<T>(&self, request: libc::Ioctl, argument: &mut T) -> Result<()> {
        // SAFETY: the kernel reads or writes one `T`, which the reference provides.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), request, &raw mut *argument) } {
            -1 => Err(last_error()),
            _ => Ok(()),
        }
    }
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Each method that looks at the caller ends with [`Call::check`], because the id of a thread that
/// has died may already be another's.
impl Call<'_> {
    /// Fails if the caller no longer waits.
    fn check(&self) -> Result<()> {
        let (request, mut id) = (libc::SECCOMP_IOCTL_NOTIF_ID_VALID, self.id);
        // SAFETY: this request takes a `u64`.
        unsafe { self.listener.request(request, &mut id) }
    }

    /// Fills `buffer` with a copy of the caller's memory. `EPERM` means that it may not be read.
    pub(super) fn read(&self, address: u64, buffer: &mut [u8]) -> Result<()> {
        let span = |iov_base, iov_len| libc::iovec { iov_base, iov_len };
        let ours = span(buffer.as_mut_ptr().cast(), buffer.len());
        let theirs = span(address as *mut libc::c_void, buffer.len());
        let thread = self.thread.cast_signed();
        // SAFETY: the kernel writes only `buffer`. The other address is in another process.
        match unsafe { libc::process_vm_readv(thread, &ours, 1, &theirs, 1, 0) } {
            -1 => Err(last_error()),
            count if count.cast_unsigned() < buffer.len() => Err(Errno::FAULT),
            _ => self.check(),
        }
    }

    /// A copy of the C string at `address`, without its NUL.
    pub(super) fn text(&self, mut address: u64) -> Result<Vec<u8>> {
        let (mut text, mut chunk) = (Vec::new(), [0; CHUNK_BYTES as usize]);
        while text.len() < MAX_PATH_BYTES {
            let chunk = &mut chunk[..CHUNK_BYTES.min(PAGE_BYTES - address % PAGE_BYTES) as usize];
            self.read(address, chunk)?;
            let end = chunk.iter().position(|byte| *byte == 0);
            text.extend_from_slice(&chunk[..end.unwrap_or(chunk.len())]);
            if end.is_some() {
                return Ok(text);
            }
            address = address.wrapping_add(chunk.len() as u64);
        }
        Err(Errno::NAMETOOLONG)
    }

    /// What the caller's `descriptor` stands for, or its directory for `AT_FDCWD`. The result can
    /// be neither read nor written.
    pub(super) fn place(&self, descriptor: c_int) -> Result<OwnedFd> {
        let path = match descriptor {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            _ => format!("/proc/{}/fd/{descriptor}", self.thread),
        };
        let place = open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        self.check().map(|()| place)
    }

    /// Opens `name` in the folder of `id` in `/proc`, where `id` is the caller or its process.
    pub(super) fn open_in_proc(&self, id: u32, name: &str) -> Result<OwnedFd> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = open(format!("/proc/{id}/{name}"), flags, Mode::empty())?;
        self.check().map(|()| file)
    }

    /// The id of the caller's process.
    pub(super) fn process(&self) -> Result<u32> {
        self.status("Tgid:", 10)
    }

    /// The mode of a file that the caller asks to create with `mode`.
    pub(super) fn masked(&self, mode: u32) -> Result<Mode> {
        let umask = self.status("Umask:", 8)?;
        Ok(Mode::from_raw_mode(mode & 0o1777 & !umask))
    }

    fn status(&self, key: &str, radix: u32) -> Result<u32> {
        let status = fs::read(format!("/proc/{}/status", self.thread)).or(Err(Errno::SRCH))?;
        self.check()?;
        let status = String::from_utf8_lossy(&status);
        // The caller chooses its name, but the kernel escapes a line break in it.
        let value = status.split('\n').find_map(|line| line.strip_prefix(key));
        let value = value.and_then(|value| u32::from_str_radix(value.trim(), radix).ok());
        value.ok_or(Errno::SRCH)
    }

    /// Lets the caller go on. A caller that has died needs no reply, so errors are dropped.
    pub(super) fn reply(self, reply: Reply) {
        let (result, flags) = match reply {
            Reply::Continue => (Ok(()), libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
            Reply::Done(result) => (result, 0),
            Reply::Descriptor {
                file,
                closes_at_exec,
            } => match self.send(&file, closes_at_exec) {
                Ok(()) => return,
                // The caller has no descriptor to spare, and still waits.
                failed => (failed, 0),
            },
        };
        let mut response = libc::seccomp_notif_resp {
            id: self.id,
            val: 0,
            error: result.map_or_else(|error| -error.raw_os_error(), |()| 0),
            flags,
        };
        // SAFETY: this request takes a `seccomp_notif_resp`.
        let _ = unsafe { (self.listener).request(libc::SECCOMP_IOCTL_NOTIF_SEND, &mut response) };
    }

    fn send(&self, file: &OwnedFd, closes_at_exec: bool) -> Result<()> {
        let flags = if closes_at_exec { libc::O_CLOEXEC } else { 0 };
        let mut addition = libc::seccomp_notif_addfd {
            id: self.id,
            flags: libc::SECCOMP_ADDFD_FLAG_SEND as u32,
            srcfd: file.as_raw_fd().cast_unsigned(),
            newfd: 0,
            newfd_flags: flags.cast_unsigned(),
        };
        // SAFETY: this request takes a `seccomp_notif_addfd`.
        unsafe { (self.listener).request(libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut addition) }
    }
}

fn last_error() -> Errno {
    Errno::from_io_error(&io::Error::last_os_error()).unwrap_or(Errno::IO)
}
