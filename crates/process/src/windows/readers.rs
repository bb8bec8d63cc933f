//! A thread for each stream that is listened to. Windows cannot wait for several ordinary pipes at
//! once, and a child's output must be an ordinary one.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::Instant;

use parking_lot::Mutex;

use crate::listener::Source;
use crate::{Flow, LISTENER_TICK, Listener, Resume};

const BUFFER_BYTES: usize = 16 << 10;

/// What ends the pause of each stream, by its token.
static RESUMERS: Mutex<BTreeMap<usize, Sender<()>>> = Mutex::new(BTreeMap::new());
static NEXT_TOKEN: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn listen(source: Source, mut listener: Box<dyn Listener>) -> io::Result<()> {
    let run = move || {
        let (token, (resumer, resumed)) =
            (NEXT_TOKEN.fetch_add(1, Ordering::Relaxed), mpsc::channel());
        RESUMERS.lock().insert(token, resumer);
        read_to_end(source, &mut *listener, Resume(token), &resumed);
        RESUMERS.lock().remove(&token);
        listener.closed();
    };
    let thread = thread::Builder::new().name("rpi-ext-reader".into());
    thread.spawn(run).map(drop)
}

pub(crate) fn resume(token: usize) {
    if let Some(resumer) = RESUMERS.lock().get(&token) {
        let _ = resumer.send(());
    }
}

/// A read of a child's output cannot time out, so only the listener of a channel gets regular ticks.
fn read_to_end(
    mut source: Source,
    listener: &mut dyn Listener,
    resume: Resume,
    resumed: &Receiver<()>,
) {
    let mut buffer = vec![0; BUFFER_BYTES];
    let (mut last_tick, mut flow) = (Instant::now(), Flow::Continue);
    loop {
        if last_tick.elapsed() >= LISTENER_TICK {
            last_tick = Instant::now();
            survive_panic(|| listener.tick());
        }
        let until_tick = LISTENER_TICK.saturating_sub(last_tick.elapsed());
        if flow == Flow::Pause && resumed.recv_timeout(until_tick).is_err() {
            continue;
        }
        flow = Flow::Continue;
        let read = match &mut source {
            Source::Channel(channel) => channel.read_within(&mut buffer, Some(until_tick)),
            Source::Pipe(pipe) => pipe.read(&mut buffer),
        };
        match read {
            Ok(count @ 1..) => survive_panic(|| flow = listener.received(&buffer[..count], resume)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Ok(0) | Err(_) => return,
        }
    }
}

/// If a panic ended the reading, the child would block on a full pipe.
fn survive_panic(work: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(work));
}
