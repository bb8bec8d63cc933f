//! Reads, lends and frees the strings that cross the ABI.

use std::borrow::Cow;
use std::ffi::c_char;
use std::slice;

use rpi_ext_registry::seam::{Fault, MAX_PAYLOAD_BYTES, Reply};
use rpi_plugin_sdk::{FreeStringFn, StbString, StbStringRef};

/// Borrows a plugin's bytes. A null pointer gives none.
///
/// # Safety
/// `ptr` is null, or readable for `len` bytes during `'a`.
pub(super) unsafe fn bytes<'a>(ptr: *const c_char, len: usize) -> Result<&'a [u8], Fault> {
    if ptr.is_null() {
        return Ok(&[]);
    }
    if len > MAX_PAYLOAD_BYTES {
        return Err(Fault::Misbehaved(format!(
            "handed over {len} bytes at once, past the limit of {MAX_PAYLOAD_BYTES}"
        )));
    }
    // SAFETY: the pointer is not null, the length is in range, and the caller vouches for the rest.
    Ok(unsafe { slice::from_raw_parts(ptr.cast(), len) })
}

/// Borrows text that must be valid UTF-8, such as a name, which replacing a byte would change.
///
/// # Safety
/// As [`bytes`].
pub(super) unsafe fn exact<'a>(text: StbStringRef) -> Result<&'a str, String> {
    // SAFETY: passed on from the caller.
    let bytes = unsafe { bytes(text.ptr, text.len) }.map_err(|fault| format!("it {fault}"))?;
    str::from_utf8(bytes).map_err(|error| format!("a string is not UTF-8 ({error})"))
}

/// Lends `text` where the ABI has the owning type but the receiver must not free it.
pub(super) fn lend(text: &str) -> StbString {
    let ptr = text.as_ptr().cast_mut().cast();
    match text.len() {
        0 => StbString::empty(),
        len => StbString { ptr, len },
    }
}

/// A string that a plugin handed over. Dropping it gives it back to the plugin's deallocator.
pub(super) struct PluginString {
    raw: StbString,
    free: Option<FreeStringFn>,
}

impl PluginString {
    /// # Safety
    /// The plugin has given `raw` up, and `free` is its deallocator.
    pub(super) unsafe fn adopt(raw: StbString, free: Option<FreeStringFn>) -> Self {
        Self { raw, free }
    }

    /// Gives the text, with any invalid UTF-8 replaced.
    pub(super) fn text(&self) -> Result<Cow<'_, str>, Fault> {
        // SAFETY: `self` owns the string, so it stays readable while `self` is borrowed.
        let bytes = unsafe { bytes(self.raw.ptr, self.raw.len) }?;
        // `from_utf8` is many times faster on valid text.
        Ok(str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed))
    }

    pub(super) fn exact(&self) -> Result<&str, String> {
        let (ptr, len) = (self.raw.ptr.cast_const(), self.raw.len);
        // SAFETY: as in `text`.
        unsafe { exact(StbStringRef { ptr, len }) }
    }
}

impl Drop for PluginString {
    fn drop(&mut self) {
        if !self.raw.ptr.is_null() {
            // SAFETY: `adopt` made us the only owner, and this is the only place that frees.
            unsafe { self.raw.free_with(self.free) }
        }
    }
}

/// Calls a callback that writes to an `out` string, then copies that string and frees it, even if
/// the callback failed.
///
/// # Safety
/// What `call` leaves in `out` is a string given up by the plugin whose deallocator is `free`.
pub(super) unsafe fn with_out(
    free: Option<FreeStringFn>,
    call: impl FnOnce(*mut StbString) -> i32,
) -> Result<Reply, Fault> {
    let mut out = StbString::empty();
    let status = call(&raw mut out);
    // SAFETY: passed on from the caller.
    let output = unsafe { PluginString::adopt(out, free) }
        .text()?
        .into_owned();
    Ok(Reply { status, output })
}
