//! The one thread that waits for all children to send something, and calls their listeners.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token, Waker};
use parking_lot::Mutex;

use crate::listener::Source;
use crate::{Flow, LISTENER_TICK, Listener, Resume};

const BUFFER_BYTES: usize = 64 << 10;
/// After this many reads from one child the others get their turn.
const READS_PER_TURN: usize = 4;
const WAKER: Token = Token(0);

/// This is `None` until the thread has been started. Then it runs for as long as the process.
static STREAMS: Mutex<Option<Streams>> = Mutex::new(None);

struct Streams {
    registry: Registry,
    waker: Waker,
    by_token: HashMap<usize, Arc<Mutex<Stream>>>,
    last_token: usize,
}

struct Stream {
    source: Source,
    listener: Box<dyn Listener>,
    is_paused: bool,
}

pub(crate) fn listen(source: Source, listener: Box<dyn Listener>) -> io::Result<()> {
    if let Source::Pipe(pipe) = &source {
        rustix::io::ioctl_fionbio(pipe, true)?;
    }
    let mut streams = STREAMS.lock();
    let streams = match &mut *streams {
        Some(streams) => streams,
        none => none.insert(start()?),
    };
    streams.last_token += 1;
    let token = streams.last_token;
    let number = descriptor_of(&source);
    let descriptor = &mut SourceFd(&number);
    (streams.registry).register(descriptor, Token(token), Interest::READABLE)?;
    let stream = Stream {
        source,
        listener,
        is_paused: false,
    };
    streams.by_token.insert(token, Arc::new(Mutex::new(stream)));
    if streams.by_token.len() == 1 {
        // With no stream, the thread waits without a time-out and would miss its ticks.
        let _ = streams.waker.wake();
    }
    Ok(())
}

pub(crate) fn resume(token: usize) {
    if let Some(stream) = find(token) {
        let mut stream = stream.lock();
        stream.is_paused = false;
        report_again(token, &stream.source);
    }
}

fn start() -> io::Result<Streams> {
    let poll = Poll::new()?;
    let streams = Streams {
        registry: poll.registry().try_clone()?,
        waker: Waker::new(poll.registry(), WAKER)?,
        by_token: HashMap::new(),
        last_token: WAKER.0,
    };
    let thread = thread::Builder::new().name("rpi-ext-workers".into());
    thread.spawn(move || run(poll))?;
    Ok(streams)
}

fn run(mut poll: Poll) {
    let (mut events, mut buffer) = (Events::with_capacity(256), vec![0; BUFFER_BYTES]);
    let mut last_tick = Instant::now();
    loop {
        let is_needed = with_streams(|streams| !streams.by_token.is_empty());
        let until_tick = LISTENER_TICK.saturating_sub(last_tick.elapsed());
        // This fails only when a signal interrupts it.
        let _ = poll.poll(&mut events, is_needed.then_some(until_tick));
        for Token(token) in events.iter().map(|event| event.token()) {
            if let Some(stream) = find(token) {
                stream.lock().read(token, &mut buffer);
            }
        }
        if last_tick.elapsed() >= LISTENER_TICK {
            last_tick = Instant::now();
            let all = with_streams(|streams| Vec::from_iter(streams.by_token.values().cloned()));
            for stream in all {
                survive_panic(|| stream.lock().listener.tick());
            }
        }
    }
}

impl Stream {
    fn read(&mut self, token: usize, buffer: &mut [u8]) {
        for _ in 0..READS_PER_TURN {
            if self.is_paused {
                return;
            }
            let read = match &mut self.source {
                Source::Channel(channel) => channel.try_read(buffer),
                Source::Pipe(pipe) => pipe.read(buffer),
            };
            match read {
                Ok(count @ 1..) => survive_panic(|| {
                    let flow = self.listener.received(&buffer[..count], Resume(token));
                    self.is_paused = flow == Flow::Pause;
                }),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(0) | Err(_) => return self.close(token),
            }
        }
        report_again(token, &self.source);
    }

    fn close(&mut self, token: usize) {
        with_streams(|streams| {
            let descriptor = descriptor_of(&self.source);
            let _ = streams.registry.deregister(&mut SourceFd(&descriptor));
            streams.by_token.remove(&token);
        });
        survive_panic(|| self.listener.closed());
    }
}

/// The system reports a stream only when it becomes readable. Registering it again also reports
/// bytes that were left unread.
fn report_again(token: usize, source: &Source) {
    let number = descriptor_of(source);
    let descriptor = &mut SourceFd(&number);
    let reregister = |streams: &mut Streams| {
        (streams.registry).reregister(descriptor, Token(token), Interest::READABLE)
    };
    let _ = with_streams(reregister);
}

fn find(token: usize) -> Option<Arc<Mutex<Stream>>> {
    with_streams(|streams| streams.by_token.get(&token).cloned())
}

fn with_streams<R>(work: impl FnOnce(&mut Streams) -> R) -> R {
    work(STREAMS.lock().as_mut().expect("`listen` has set it"))
}

fn descriptor_of(source: &Source) -> RawFd {
    match source {
        Source::Channel(channel) => channel.0.as_raw_fd(),
        Source::Pipe(pipe) => pipe.as_raw_fd(),
    }
}

/// One listener's panic must not end the thread that all children depend on.
fn survive_panic(work: impl FnOnce()) {
    let _ = catch_unwind(AssertUnwindSafe(work));
}
