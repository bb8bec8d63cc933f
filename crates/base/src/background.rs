//! A thread pool for blocking work that must run even if the caller's runtime shuts down.
//!
//! The pool has no maximum size, because stuck jobs would otherwise starve the rest. A thread that
//! has been idle for a second exits. If the system refuses a new thread, the jobs wait until it
//! gives one.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::runtime::Handle;

/// The stack is as large as a main thread's, because plugins may expect to be called on one.
const STACK_BYTES: usize = 8 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    jobs: VecDeque::new(),
    is_thread_requested: false,
    unreported: None,
});
static JOB_ADDED: Condvar = Condvar::new();
/// This is set from a refused thread until no job waits. It changes only under the pool's lock.
static IS_SHORT: AtomicBool = AtomicBool::new(false);

struct Pool {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// A thread has been woken or started and has not taken a job yet. It wakes the next thread if
    /// jobs remain, so a burst of short jobs uses few threads and no job waits behind a long one.
    is_thread_requested: bool,
    /// The error that began the present shortage, until a caller has taken it.
    unreported: Option<io::Error>,
}

/// Runs `job` on another thread. It needs no runtime.
///
/// If the system has no thread to give, a task on the current runtime keeps asking for one. A
/// caller that may have no runtime calls [`retry_background_jobs`] while it waits.
pub fn in_background(job: impl FnOnce() + Send + 'static) {
    let mut pool = POOL.lock();
    pool.jobs.push_back(Box::new(job));
    let is_served = request_thread(&mut pool);
    drop(pool);
    if !is_served && let Ok(runtime) = Handle::try_current() {
        runtime.spawn(async {
            while is_short_of_threads() {
                tokio::time::sleep(RETRY_INTERVAL).await;
                request_thread(&mut POOL.lock());
            }
        });
    }
}

/// Whether jobs wait because the system has refused a thread.
pub fn is_short_of_threads() -> bool {
    IS_SHORT.load(Ordering::Relaxed)
}

/// Asks again for a thread, if jobs wait because the system refused one.
///
/// It gives the system's error to the first caller in each shortage, who should tell the user.
pub fn retry_background_jobs() -> Option<io::Error> {
    if !is_short_of_threads() {
        return None;
    }
    let mut pool = POOL.lock();
    request_thread(&mut pool);
    pool.unreported.take()
}

/// Wakes or starts a thread if jobs wait. It gives `false` if the system refuses.
fn request_thread(pool: &mut Pool) -> bool {
    if pool.jobs.is_empty() || pool.is_thread_requested {
        return true;
    }
    if !JOB_ADDED.notify_one() {
        let thread = thread::Builder::new().name("rpi-ext-pool".into());
        if let Err(error) = thread.stack_size(STACK_BYTES).spawn(serve) {
            if !IS_SHORT.swap(true, Ordering::Relaxed) {
                pool.unreported = Some(error);
            }
            return false;
        }
    }
    pool.is_thread_requested = true;
    true
}

fn serve() {
    let mut pool = POOL.lock();
    loop {
        pool.is_thread_requested = false;
        while let Some(job) = pool.jobs.pop_front() {
            if pool.jobs.is_empty() {
                IS_SHORT.store(false, Ordering::Relaxed);
            }
            request_thread(&mut pool);
            MutexGuard::unlocked(&mut pool, || drop(catch_unwind(AssertUnwindSafe(job))));
        }
        // With `parking_lot`, a thread that `notify_one` counted never times out.
        if JOB_ADDED.wait_for(&mut pool, KEEP_ALIVE).timed_out() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    #[test]
    fn no_job_waits_for_another() {
        const JOBS: usize = 600;
        let all_running = Arc::new(Barrier::new(JOBS + 1));
        in_background(|| panic!("this ends only the job"));
        for _ in 0..JOBS {
            let all_running = Arc::clone(&all_running);
            in_background(move || _ = all_running.wait());
        }
        all_running.wait();
    }
}
