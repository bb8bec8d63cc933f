//! Changes the environment without freeing or shifting anything that another thread may be reading.
//!
//! `setenv` may move the list of variables, and a plugin reads that list under no lock of ours.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use parking_lot::Mutex;

type Entry = AtomicPtr<c_char>;

/// A replaced entry, and a replaced list, stay allocated for good.
pub(crate) fn set_variable(name: &str, value: Option<&OsStr>) {
    static WRITING: Mutex<()> = Mutex::new(());
    let _writing = WRITING.lock();
    let start = [name.as_bytes(), b"="].concat();
    let new = value.map(|value| {
        [&start, value.as_bytes(), b"\0"]
            .concat()
            .leak()
            .as_mut_ptr()
            .cast()
    });
    let is_it = |entry: &&Entry| {
        // SAFETY: the entries that `entries` gives point to C strings.
        let text = unsafe { CStr::from_ptr(entry.load(Acquire)) };
        text.to_bytes().starts_with(&start)
    };
    match (entries().find(is_it), new) {
        (Some(entry), Some(new)) => entry.store(new, Release),
        (None, None) => {}
        _ => {
            let others = entries()
                .filter(|entry| !is_it(entry))
                .map(|entry| entry.load(Acquire));
            let all = others.chain(new).chain([ptr::null_mut()]).map(Entry::new);
            list().store(Vec::from_iter(all).leak().as_mut_ptr(), Release);
        }
    }
}

fn entries() -> impl Iterator<Item = &'static Entry> {
    let first = list().load(Acquire);
    let indexes = (0..).take_while(move |_| !first.is_null());
    // SAFETY: the list ends with a null entry, and the iterator does not go past that. Only a call of
    // `setenv` could free it, and whoever makes one has promised that no other thread is here.
    let entries = indexes.map(move |index| unsafe { &*first.add(index) });
    entries.take_while(|entry| !entry.load(Acquire).is_null())
}

fn list() -> &'static AtomicPtr<Entry> {
    #[cfg(not(target_vendor = "apple"))]
    let list = {
        unsafe extern "C" {
            static mut environ: *mut *mut c_char;
        }
        &raw mut environ
    };
    // SAFETY: this takes nothing, and gives the address of a static.
    #[cfg(target_vendor = "apple")]
    let list = unsafe { libc::_NSGetEnviron() };
    // SAFETY: `list` is the address of a static pointer, and an `AtomicPtr` is laid out as one.
    unsafe { AtomicPtr::from_ptr(list.cast()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_is_added_replaced_and_removed_and_the_others_stay() {
        let before = std::env::vars_os().count();
        for value in [Some("one"), Some("two=2"), None, None] {
            let value = value.map(OsStr::new);
            set_variable("RPI_EXT_TEST_VARIABLE", value);
            assert_eq!(std::env::var_os("RPI_EXT_TEST_VARIABLE").as_deref(), value);
            assert_eq!(
                std::env::vars_os().count(),
                before + usize::from(value.is_some())
            );
        }
    }
}
