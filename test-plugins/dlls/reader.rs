//! A plugin that registers only if `words.txt` is beside its own file.
#![cfg(windows)]

use std::path::Path;
use std::ptr;

use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GetModuleFileNameW, GetModuleHandleExW,
};

static HERE: u16 = 1;

#[unsafe(no_mangle)]
extern "C" fn rpi_plugin_register() -> i32 {
    let (mut module, mut path) = (ptr::null_mut(), [0; 1024]);
    // SAFETY: the first call only looks the address up, and `path` has the length that is passed.
    let length = unsafe {
        GetModuleHandleExW(
            GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS,
            &raw const HERE,
            &raw mut module,
        );
        GetModuleFileNameW(module, path.as_mut_ptr(), path.len() as u32)
    };
    let path = String::from_utf16_lossy(&path[..length as usize]);
    i32::from(!Path::new(&path).with_file_name("words.txt").exists())
}
