//! Runs batches of event handlers' calls.
//!
//! The host must be able to go on without a call that is stuck or waits in a runtime action. So such
//! a call *cuts* its batch: the host is told at once that the later calls will not be made here.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::Mutex;
use rpi_ext_registry::seam::{BATCH_TIME_SLICE, Fault};

use super::call_socket::{CallSender, is_fork};
use crate::wire::{Progress, Statuses};

thread_local! {
    static RUNNING: Cell<Option<u64>> = const { Cell::new(None) };
}

/// The batches under way, by the id of the host's call.
#[derive(Default)]
pub(super) struct Batches(Mutex<HashMap<u64, Arc<Mutex<Batch>>>>);

struct Batch {
    /// This is `None` once the batch has been cut or has ended.
    sender: Option<CallSender>,
    under_way: usize,
    announces_calls: bool,
}

impl Batches {
    /// Makes at least the first of `calls`, and gives the return codes of those that it made.
    ///
    /// If it `announces_calls`, a crash costs the plugin no call but the one under way.
    pub(super) fn run(
        &self,
        id: u64,
        sender: &CallSender,
        announces_calls: bool,
        calls: impl Iterator<Item = impl FnOnce() -> Result<i32, Fault>>,
    ) -> Result<Statuses, Fault> {
        let batch = Arc::new(Mutex::new(Batch {
            sender: Some(sender.clone()),
            under_way: 0,
            announces_calls,
        }));
        self.0.lock().insert(id, Arc::clone(&batch));
        RUNNING.set(Some(id));
        let slice_ends = Instant::now() + BATCH_TIME_SLICE;
        let may_begin = |index| {
            index == 0 || (Instant::now() < slice_ends && !is_fork() && batch.lock().begin(index))
        };
        let statuses = (calls.enumerate())
            .map_while(|(index, call)| may_begin(index).then(call))
            .collect::<Result<_, _>>();
        RUNNING.set(None);
        self.0.lock().remove(&id);
        // No cut may follow the answer.
        batch.lock().sender = None;
        statuses.map(Statuses)
    }

    pub(super) fn cut(&self, id: u64) {
        let batch = self.0.lock().get(&id).cloned();
        if let Some(batch) = batch {
            let mut batch = batch.lock();
            if let Some(sender) = batch.sender.take() {
                sender.send(&Progress::Cut(batch.under_way));
            }
        }
    }

    /// Cuts the batch that this thread is running, if it is running one.
    pub(super) fn cut_on_this_thread(&self) {
        RUNNING.get().into_iter().for_each(|id| self.cut(id));
    }
}

impl Batch {
    /// Tells whether the call at `index` may be made.
    fn begin(&mut self, index: usize) -> bool {
        self.under_way = index;
        if let Some(sender) = self.sender.as_ref().filter(|_| self.announces_calls) {
            sender.send(&Progress::Reached(index));
        }
        self.sender.is_some()
    }
}
