//! The steps that do harm in ways of Windows.

use std::os::windows::process::CommandExt;
use std::process::{Command, Stdio};
use std::ptr;

use windows_sys::Win32::Storage::FileSystem::{FILE_TYPE_PIPE, GetFileType, WriteFile};
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE, STD_OUTPUT_HANDLE};
use windows_sys::Win32::System::IO::OVERLAPPED;
use windows_sys::Win32::System::Threading::CREATE_NEW_PROCESS_GROUP;

/// Writes to every pipe of the process but its output, so this is for a worker only.
pub(crate) fn garbage() {
    // Handles are small multiples of four.
    for handle in (4..4096).step_by(4).map(ptr::without_provenance_mut) {
        // SAFETY: the system checks each handle. What a write uses is never freed.
        unsafe {
            let outputs = [STD_OUTPUT_HANDLE, STD_ERROR_HANDLE].map(|id| GetStdHandle(id));
            if GetFileType(handle) == FILE_TYPE_PIPE && !outputs.contains(&handle) {
                let overlapped = Box::leak(Box::<OVERLAPPED>::default());
                WriteFile(handle, b"garbage".as_ptr(), 7, ptr::null_mut(), overlapped);
            }
        }
    }
}

/// Leaves a child running in a process group of its own, as the SDK's `ProcessTree` makes them.
pub(crate) fn spawn() -> u32 {
    // It waits for input from a pipe of which it holds both ends, and so outlives this process.
    let (input, output) = std::io::pipe().unwrap();
    let mut shell = Command::new("cmd");
    shell
        .args(["/d", "/q", "/k"])
        .stdin(input)
        .stdout(Stdio::null())
        .stderr(output);
    shell
        .creation_flags(CREATE_NEW_PROCESS_GROUP)
        .spawn()
        .unwrap()
        .id()
}
