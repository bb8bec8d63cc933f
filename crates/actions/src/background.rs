//! Threads for blocking work that must run whatever becomes of the caller's runtime.
//!
//! There is no cap, or stuck plugins could starve the rest; and an idle host keeps none.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};

/// As a main thread has, where plugins may expect their commands to run.
const STACK_BYTES: usize = 8 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(1);

static POOL: Mutex<Pool> = Mutex::new(Pool {
    jobs: VecDeque::new(),
    is_thread_coming: false,
});
static ARRIVAL: Condvar = Condvar::new();

struct Pool {
    jobs: VecDeque<Box<dyn FnOnce() + Send>>,
    /// One has been woken or started. It fetches the next if need be, so that a burst of short
    /// jobs takes few threads, and no job waits for a long one.
    is_thread_coming: bool,
}

/// Runs `job` on another thread. It needs no runtime.
pub fn in_background(job: impl FnOnce() + Send + 'static) {
    let mut pool = POOL.lock();
    pool.jobs.push_back(Box::new(job));
    fetch_thread(&mut pool);
}

/// If the system has no thread to give, the jobs wait for a busy one, or for the next try.
fn fetch_thread(pool: &mut Pool) {
    if !pool.jobs.is_empty() && !pool.is_thread_coming {
        let start = || {
            thread::Builder::new()
                .name("rpi-ext-pool".into())
                .stack_size(STACK_BYTES)
                .spawn(serve)
        };
        pool.is_thread_coming = ARRIVAL.notify_one() || start().is_ok();
    }
}

fn serve() {
    let mut pool = POOL.lock();
    loop {
        pool.is_thread_coming = false;
        while let Some(job) = pool.jobs.pop_front() {
            fetch_thread(&mut pool);
            MutexGuard::unlocked(&mut pool, || drop(catch_unwind(AssertUnwindSafe(job))));
        }
        // With `parking_lot`, a thread that `notify_one` counted never times out.
        if ARRIVAL.wait_for(&mut pool, KEEP_ALIVE).timed_out() {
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
