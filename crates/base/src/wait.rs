//! Blocking waits that are safe on any thread, async workers included.

use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use tokio::runtime::{Handle, Id, RuntimeFlavor};

/// Runs `wait`, first handing this thread's tasks to another if it is a multi-thread worker.
pub fn off_worker<R>(wait: impl FnOnce() -> R) -> R {
    match driven_runtime() {
        Some(runtime) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => {
            tokio::task::block_in_place(wait)
        }
        _ => wait(),
    }
}

/// Parks this thread until `future` is ready, or for `limit`.
pub fn block_on_for<F: Future>(future: Pin<&mut F>, limit: Duration) -> Option<F::Output> {
    let started = Instant::now();
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    // On a runtime's thread, a spent budget would defer the wake to a scheduler that is not running.
    let mut future = pin!(tokio::task::coop::unconstrained(future));
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(output);
        }
        let left = limit.checked_sub(started.elapsed());
        thread::park_timeout(left.filter(|left| !left.is_zero())?);
    }
}

/// The current-thread runtime that this thread drives, which makes no progress while it blocks.
pub fn stalled_runtime() -> Option<Id> {
    driven_runtime()
        .filter(|runtime| runtime.runtime_flavor() == RuntimeFlavor::CurrentThread)
        .map(|runtime| runtime.id())
}

/// The runtime whose tasks this thread is running.
///
/// Blocking threads have a current runtime too, and Tokio has no call that tells them apart.
/// `yield_now` does: it leaves its wake-up to the thread's scheduler if there is one, and
/// otherwise wakes at once.
fn driven_runtime() -> Option<Handle> {
    let runtime = Handle::try_current().ok()?;
    let woken = Arc::new(Woken(AtomicBool::new(false)));
    let waker = Waker::from(Arc::clone(&woken));
    let _ = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
    (!woken.0.load(Ordering::Relaxed)).then_some(runtime)
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use tokio::runtime::Builder;

    use super::*;

    #[test]
    fn only_a_thread_that_runs_tasks_drives_its_runtime() {
        let driven = || driven_runtime().map(|runtime| runtime.id());
        assert_eq!(driven(), None, "a plain thread");
        for mut builder in [Builder::new_current_thread(), Builder::new_multi_thread()] {
            let runtime = builder.build().unwrap();
            let in_task = runtime.block_on(runtime.spawn(async move { driven() }));
            assert_eq!(in_task.unwrap(), Some(runtime.handle().id()), "a task");
            let blocking = runtime.block_on(runtime.spawn_blocking(driven));
            assert_eq!(blocking.unwrap(), None, "a blocking thread");
            let _entered = runtime.enter();
            assert_eq!(driven(), None, "a plain thread that entered the runtime");
        }
    }

    #[test]
    fn only_a_current_thread_runtime_stalls() {
        let stalls = |mut builder: Builder| {
            let runtime = builder.build().unwrap();
            let task = runtime.spawn(async { stalled_runtime().is_some() });
            runtime.block_on(task).unwrap()
        };
        assert!(stalls(Builder::new_current_thread()));
        assert!(!stalls(Builder::new_multi_thread()));
    }
}
