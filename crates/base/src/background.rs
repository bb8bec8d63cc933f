//! A thread pool for blocking work that must run even if the caller's runtime shuts down.
//!
//! The pool has no maximum size, because stuck jobs would otherwise starve the rest. A thread that
//! has been idle for a second exits.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// The stack is as large as a main thread's, because plugins may expect to be called on one.
const STACK_BYTES: usize = 8 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(1);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    jobs: VecDeque::new(),
    is_thread_requested: false,
});
static JOB_ADDED: Condvar = Condvar::new();

struct Pool {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// A thread has been woken or started and has not taken a job yet. It wakes the next thread if
    /// jobs remain, so a burst of short jobs uses few threads and no job waits behind a long one.
    is_thread_requested: bool,
}

/// Runs `job` on another thread. It needs no runtime.
pub fn in_background(job: impl FnOnce() + Send + 'static) {
    let mut pool = POOL.lock();
    pool.jobs.push_back(Box::new(job));
    request_thread(&mut pool);
}

/// Wakes or starts a thread. If none can be started, the jobs wait for a busy thread or a later job.
fn request_thread(pool: &mut Pool) {
    if !pool.jobs.is_empty() && !pool.is_thread_requested {
        let start = || {
            thread::Builder::new()
                .name("rpi-ext-pool".into())
                .stack_size(STACK_BYTES)
                .spawn(serve)
        };
        pool.is_thread_requested = JOB_ADDED.notify_one() || start().is_ok();
    }
}

fn serve() {
    let mut pool = POOL.lock();
    loop {
        pool.is_thread_requested = false;
        while let Some(job) = pool.jobs.pop_front() {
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
