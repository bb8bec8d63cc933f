//! The worker's side. Its main thread only takes call sockets from the descriptor socket, so that it notices the
//! host's death whatever the plugin does.

mod call_env;
mod call_socket;
mod chunks;
mod control;
mod tools;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, process, thread};

use parking_lot::Mutex;
use rpi_ext_loader::{InProcess, Relay};
use rpi_ext_process::current;
use rpi_ext_registry::seam::{Event, PatchSink};
use rpi_ext_registry::{
    Descriptor, EventKind, LoadOptions, LoadedPlugin, PluginDiagnostics, Target, shut_down_all,
};
use tokio_util::sync::CancellationToken;

use crate::wire::{Loaded, Offer, Request, VERSION, fd_socket};
use call_socket::CallSocket;
use chunks::Chunks;
use control::Control;
use tools::Runs;

/// As a main thread has, which is where `rpi` registers plugins and runs commands.
const STACK_BYTES: usize = 8 << 20;

static WORKER: OnceLock<Worker> = OnceLock::new();

struct Worker {
    library: File,
    control: Control,
    plugin: OnceLock<LoadedPlugin>,
    runs: Runs,
    /// The calls under way, and what tells each that it is abandoned.
    calls: Mutex<HashMap<u64, CancellationToken>>,
    warnings: Arc<Warnings>,
}

pub(crate) fn serve() -> ! {
    // Fails when started by hand from a shell, and then nothing must be killed.
    let tree = current::lead_tree();
    if let Err(error) = accept_call_sockets() {
        eprintln!("this is a worker, which only a plugin host can start ({error})");
    } else if let Ok(tree) = tree {
        tree.kill();
    }
    process::exit(2)
}

/// Returns when the host is gone.
fn accept_call_sockets() -> io::Result<()> {
    let fd_socket = current::take_channel()?;
    let required =
        || fd_socket::receive(&fd_socket)?.ok_or_else(|| io::Error::other("no descriptor came"));
    let library = required()?.into();
    let (control, notices) = Control::new(required()?.into());
    // Never read or closed. Without a reader, a plugin that prints just as the host dies would
    // panic, and abort the worker before it has killed the plugin's children.
    std::mem::forget(required()?);
    let worker = WORKER.get_or_init(|| Worker {
        library,
        control,
        plugin: OnceLock::new(),
        runs: Runs::default(),
        calls: Mutex::default(),
        warnings: Arc::default(),
    });
    thread::Builder::new().spawn(move || control::listen(worker, notices))?;

    let mut greeting = Some(VERSION);
    while let Ok(socket) = fd_socket::receive(&fd_socket) {
        // Without a descriptor or a thread the call socket closes, which the host takes for a crash.
        if let Err(error) = start_call_thread(worker, socket, greeting.take()) {
            eprintln!("the worker cannot take another call: {error}");
        }
    }
    Ok(())
}

fn start_call_thread(
    worker: &'static Worker,
    socket: Option<OwnedFd>,
    greeting: Option<&'static str>,
) -> io::Result<()> {
    let socket = socket.ok_or_else(|| io::Error::other("too many open files"))?;
    let thread = thread::Builder::new()
        .name("plugin".into())
        .stack_size(STACK_BYTES);
    thread.spawn(move || CallSocket::serve(worker, socket.into(), greeting))?;
    Ok(())
}

impl Worker {
    fn answer(
        &'static self,
        request: Request<'_>,
        call_socket: &CallSocket,
        abandoned: &CancellationToken,
    ) {
        match request {
            Request::Load { path, handle } => call_socket.answer(&self.load(path.as_ref(), handle)),
            Request::Json { item, input } => {
                let (_, Target::Json(callback)) = self.entry(item) else {
                    corrupted()
                };
                call_socket.answer_or_fault(callback.call(&input, abandoned));
            }
            Request::Stream { item, input } => {
                let (_, Target::Stream(callback)) = self.entry(item) else {
                    corrupted()
                };
                let chunks = Chunks::new(&call_socket.sender, abandoned.clone());
                let reply = callback.call(&input, chunks.clone());
                chunks.close();
                call_socket.answer_or_fault(reply);
            }
            Request::Event {
                item,
                payload,
                takes_patches,
            } => {
                let (Descriptor::Handler { tag }, Target::Handler(handler)) = self.entry(item)
                else {
                    corrupted()
                };
                let event = Event {
                    tag: EventKind::from_number(*tag).map_or_else(|| corrupted(), EventKind::tag),
                    payload: payload.into_owned(),
                };
                let patches = takes_patches.then(|| Arc::new(call_socket::send_patch) as PatchSink);
                call_socket.answer_or_fault(handler.handle(&event, patches, abandoned));
            }
            Request::Tool { run, start, step } => {
                call_socket.answer_poll(self.runs.step(
                    self,
                    run,
                    start,
                    step,
                    call_socket,
                    abandoned,
                ));
            }
            Request::BeginShutdown => {
                self.plugin
                    .get()
                    .inspect(|loaded| loaded.plugin().begin_shutdown());
                call_socket.answer(&());
            }
            Request::Exit => {
                // The host keeps the time.
                shut_down_all(Duration::from_secs(u32::MAX.into()));
                call_socket.answer(&self.warnings.take());
                process::exit(0);
            }
        }
    }

    fn load(&self, path: &Path, handle: usize) -> Loaded {
        let mut settings = LoadOptions::default();
        settings.diagnostics = self.warnings.clone();
        let relay = Relay {
            handle,
            invoke: call_socket::relay_action,
        };
        let loaded = InProcess::new().load_relayed(&self.library, path, &settings, Some(relay));
        let offer = loaded.map(|plugin| {
            let plugin = self.plugin.get_or_init(|| plugin);
            let entries = plugin.registry.entries().iter();
            Offer {
                items: entries.map(|(descriptor, _)| descriptor.clone()).collect(),
                rejections: plugin.rejections.clone(),
            }
        });
        Loaded {
            offer,
            warnings: self.warnings.take(),
        }
    }

    /// The registration that the host names by `item`.
    fn entry(&self, item: usize) -> &(Descriptor, Target) {
        let entry = self
            .plugin
            .get()
            .and_then(|plugin| plugin.registry.entries().get(item));
        entry.unwrap_or_else(|| corrupted())
    }
}

/// Ends the worker: the host sends nothing senseless, so the plugin has overwritten our memory.
fn corrupted() -> ! {
    eprintln!("the worker's memory is corrupted");
    process::abort()
}

#[derive(Default)]
struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }
}

impl PluginDiagnostics for Warnings {
    fn warn(&self, message: &str) {
        self.0.lock().push(message.to_owned());
    }

    fn unsupported(&self, _: &str) {}
}
