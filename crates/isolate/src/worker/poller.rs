//! Runs the polls of idle tool calls when they are due, on few threads.
//!
//! A timer thread, which runs no plugin code, moves due polls to a queue. One thread usually drains
//! that. A poll may block, so the timer adds a thread whenever the queue has not emptied in time.

use std::collections::{BTreeMap, VecDeque};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use rpi_ext_base::{in_background, is_short_of_threads};

/// Each poll from here costs two thread wake-ups, so polls come no more often than this.
const SHORTEST_PAUSE: Duration = Duration::from_micros(100);
/// Long pauses are stretched to end on a multiple of this, so that many calls share a wake-up.
const SLOT: Duration = Duration::from_millis(2);
const LONG_PAUSE: Duration = Duration::from_millis(16);
/// How long a due poll waits behind others before another thread is added.
const MAX_QUEUE_TIME: Duration = Duration::from_millis(2);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static POLLS: Mutex<Polls> = Mutex::new(Polls {
    waiting: BTreeMap::new(),
    due: VecDeque::new(),
    has_timer: false,
    timer_wakes_at: None,
});
static CHANGED: Condvar = Condvar::new();

type Poll = Box<dyn FnOnce() + Send>;

struct Polls {
    waiting: BTreeMap<Instant, Vec<Poll>>,
    due: VecDeque<Poll>,
    has_timer: bool,
    /// This is `None` while the timer is not asleep.
    timer_wakes_at: Option<Instant>,
}

/// Runs `poll` on another thread, at about the time `due`.
pub(super) fn schedule(due: Instant, poll: impl FnOnce() + Send + 'static) {
    let (epoch, now) = (*EPOCH, Instant::now());
    let mut due = due.max(now + SHORTEST_PAUSE);
    if due >= now + LONG_PAUSE {
        let into_slot = (due - epoch).as_nanos() % SLOT.as_nanos();
        due += SLOT - Duration::from_nanos(into_slot as u64);
    }
    let mut polls = POLLS.lock();
    polls.waiting.entry(due).or_default().push(Box::new(poll));
    if !std::mem::replace(&mut polls.has_timer, true) {
        in_background(run_timer);
    } else if polls.timer_wakes_at.is_some_and(|time| due < time) {
        CHANGED.notify_one();
    }
}

/// Returns when no poll waits.
fn run_timer() {
    let mut polls = POLLS.lock();
    let mut add_thread_at = Instant::now();
    loop {
        let now = Instant::now();
        let was_empty = polls.due.is_empty();
        while let Some(first) = polls
            .waiting
            .first_entry()
            .filter(|first| *first.key() <= now)
        {
            let due = first.remove();
            polls.due.extend(due);
        }
        if !polls.due.is_empty() && (was_empty || now >= add_thread_at) {
            add_thread_at = now + MAX_QUEUE_TIME;
            in_background(run_due_polls);
            if is_short_of_threads() {
                // The timer gives its thread to the polls, and goes on after them.
                return in_background(run_timer);
            }
        }
        let next_due = polls.waiting.keys().next().copied();
        let next_check = (!polls.due.is_empty()).then_some(add_thread_at);
        let Some(time) = next_due.into_iter().chain(next_check).min() else {
            polls.has_timer = false;
            return;
        };
        polls.timer_wakes_at = Some(time);
        CHANGED.wait_until(&mut polls, time);
        polls.timer_wakes_at = None;
    }
}

fn run_due_polls() {
    rpi_ext_process::current::report_stack_overflow();
    let mut polls = POLLS.lock();
    while let Some(poll) = polls.due.pop_front() {
        MutexGuard::unlocked(&mut polls, poll);
    }
}
