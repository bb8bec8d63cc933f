//! Collects what the probes note, so that tests can wait on events.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::net::Shutdown;
#[cfg(windows)]
use std::net::{TcpListener as Listener, TcpStream as Stream};
#[cfg(unix)]
use std::os::unix::net::{UnixListener as Listener, UnixStream as Stream};
use std::path::Path;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use rpi_extensions::PluginDiagnostics;

/// How long a test waits for something that must happen, before it fails.
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Lines in the order that they came, from probes, from the test, or as a host's diagnostics.
///
/// A probe's `["note", text]` is here before its next step. Its `["wait", gate]` notes
/// `waiting at {gate}`, and blocks until the gate is [opened](Self::open).
#[derive(Debug, Default)]
pub struct Journal {
    socket: String,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Debug, Default)]
struct State {
    lines: Vec<String>,
    open_gates: HashSet<String>,
    waiting: HashMap<String, Vec<Probe>>,
    is_closed: bool,
}

/// The connection of a probe, which goes on when this is dropped.
#[derive(Debug)]
struct Probe(Stream);

impl Drop for Probe {
    /// Closing is not enough under Wine, where workers inherit accepted sockets.
    fn drop(&mut self) {
        let _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Journal {
    pub(crate) fn listen(folder: &Path) -> Arc<Self> {
        let (listener, socket) = bind(folder);
        let journal = Arc::new(Self {
            socket,
            ..Self::default()
        });
        let this = Arc::clone(&journal);
        thread::spawn(move || listener.incoming().flatten().all(|probe| this.hear(probe)));
        journal
    }

    /// Tells whether to go on.
    fn hear(&self, probe: Stream) -> bool {
        let (mut probe, mut line) = (Probe(probe), String::new());
        let _ = probe.0.read_to_string(&mut line);
        let mut state = self.state.lock();
        match line.split_once(' ') {
            Some(("note", text)) => state.lines.push(text.to_owned()),
            Some(("wait", gate)) => {
                state.lines.push(format!("waiting at {gate}"));
                if !state.open_gates.contains(gate) && !state.is_closed {
                    state
                        .waiting
                        .entry(gate.to_owned())
                        .or_default()
                        .push(probe);
                }
            }
            _ => {}
        }
        self.changed.notify_all();
        !state.is_closed
    }

    pub(crate) fn socket(&self) -> &str {
        &self.socket
    }

    pub(crate) fn close(&self) {
        let mut state = self.state.lock();
        state.is_closed = true;
        state.waiting.clear();
        drop(state);
        let _ = Stream::connect(&self.socket);
    }

    /// Adds a line.
    pub fn note(&self, line: impl Into<String>) {
        self.state.lock().lines.push(line.into());
        self.changed.notify_all();
    }

    /// Lets probes through `gate`, now and later.
    pub fn open(&self, gate: &str) {
        let mut state = self.state.lock();
        state.open_gates.insert(gate.to_owned());
        state.waiting.remove(gate);
    }

    /// All lines so far.
    pub fn lines(&self) -> Vec<String> {
        self.state.lock().lines.clone()
    }

    /// The rest of each line that starts with `prefix`.
    pub fn starting_with(&self, prefix: &str) -> Vec<String> {
        let state = self.state.lock();
        state
            .lines
            .iter()
            .filter_map(|line| Some(line.strip_prefix(prefix)?.to_owned()))
            .collect()
    }

    /// Blocks until `count` lines hold `text`, and gives the last of those.
    pub fn wait_for(&self, count: usize, text: &str) -> String {
        let find = |state: &State| {
            state
                .lines
                .iter()
                .filter(|line| line.contains(text))
                .nth(count - 1)
                .cloned()
        };
        let mut state = self.state.lock();
        self.changed
            .wait_while_for(&mut state, |state| find(state).is_none(), TIMEOUT);
        find(&state)
            .unwrap_or_else(|| panic!("never saw {text:?} {count} time(s) in {:#?}", state.lines))
    }

    /// Resolves once a line holds `text`, and gives it.
    pub async fn sees(self: &Arc<Self>, text: &str) -> String {
        self.sees_times(1, text).await
    }

    /// [`wait_for`](Self::wait_for), without blocking.
    pub async fn sees_times(self: &Arc<Self>, count: usize, text: &str) -> String {
        let (this, text) = (Arc::clone(self), text.to_owned());
        tokio::task::spawn_blocking(move || this.wait_for(count, &text))
            .await
            .unwrap()
    }
}

impl PluginDiagnostics for Journal {
    fn warn(&self, message: &str) {
        self.note(message);
    }

    fn unsupported(&self, message: &str) {
        self.note(message);
    }
}

/// Gives a socket, and its address for the probes.
#[cfg(unix)]
fn bind(folder: &Path) -> (Listener, String) {
    let path = folder.join("journal").display().to_string();
    (Listener::bind(&path).unwrap(), path)
}

/// Rust has no Unix sockets on Windows.
#[cfg(windows)]
fn bind(_: &Path) -> (Listener, String) {
    let listener = Listener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}
