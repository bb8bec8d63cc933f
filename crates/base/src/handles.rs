//! Numbers that stand in for pointers at the C boundary.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;

/// All tables share this counter, so that a handle given to the wrong table finds nothing.
static NEXT_HANDLE: AtomicUsize = AtomicUsize::new(1);

/// Values that plugins refer to by number.
///
/// A plugin gets a handle where the C ABI asks for a pointer. Handles are nonzero and never
/// reused, so a stale or made-up one is a failed look-up instead of a dangling pointer.
#[derive(Debug)]
pub struct HandleTable<T>(RwLock<BTreeMap<usize, T>>);

impl<T: Clone> HandleTable<T> {
    /// An empty table.
    pub const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    /// Stores `value` under a new handle.
    pub fn insert(&self, value: T) -> usize {
        let handle = NEXT_HANDLE.fetch_add(1, Ordering::Relaxed);
        self.0.write().insert(handle, value);
        handle
    }

    /// A clone of the value, so that no lock is held while it is used.
    pub fn get(&self, handle: usize) -> Option<T> {
        self.0.read().get(&handle).cloned()
    }

    /// Removes the value, after which look-ups of `handle` fail.
    pub fn remove(&self, handle: usize) -> Option<T> {
        self.0.write().remove(&handle)
    }
}

impl<T: Clone> Default for HandleTable<T> {
    fn default() -> Self {
        Self::new()
    }
}
