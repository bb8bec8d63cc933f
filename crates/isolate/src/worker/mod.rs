//! The worker's side. Its main thread only takes lanes from the door, so that it notices the
//! host's death whatever the plugin does.

mod catalog;
mod chunks;
mod control;
mod lane;
#[allow(unsafe_code)]
mod surroundings;
mod tools;

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{io, process, thread};

use parking_lot::Mutex;
use rpi_ext_loader::{InProcess, Relay};
use rpi_ext_registry::seam::{Event, Fault, PatchSink, Reply};
use rpi_ext_registry::{CallError, PluginDiagnostics, PluginSettings, shut_down_all};
use tokio_util::sync::CancellationToken;

use crate::session;
use crate::wire::{Loaded, Request, VERSION, door};
use catalog::{Catalog, Target};
use chunks::Chunks;
use control::Control;
use lane::Lane;
use tools::Runs;

/// As a main thread has, which is where `rpi` registers plugins and runs commands.
const STACK_BYTES: usize = 8 << 20;

static WORKER: OnceLock<Worker> = OnceLock::new();

struct Worker {
    library: File,
    control: Control,
    catalog: OnceLock<Catalog>,
    runs: Runs,
    /// The calls under way, and what tells each that it is abandoned.
    calls: Mutex<HashMap<u64, CancellationToken>>,
    warnings: Arc<Warnings>,
}

pub(crate) fn serve() -> ! {
    // Fails when started by hand from a shell, and then nothing must be killed.
    let leader = rustix::process::setsid();
    if let Err(error) = accept_lanes() {
        eprintln!("this is a worker, which only a plugin host can start ({error})");
    } else if let Ok(leader) = leader {
        session::kill(leader);
    }
    process::exit(2)
}

/// Returns when the host is gone.
fn accept_lanes() -> io::Result<()> {
    let door = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    let required = || door::receive(&door)?.ok_or_else(|| io::Error::other("no descriptor came"));
    let library = required()?.into();
    let (control, notices) = Control::new(required()?.into());
    // Never read or closed. Without a reader, a plugin that prints just as the host dies would
    // panic, and abort the worker before it has killed the plugin's children.
    std::mem::forget(required()?);
    let worker = WORKER.get_or_init(|| Worker {
        library,
        control,
        catalog: OnceLock::new(),
        runs: Runs::default(),
        calls: Mutex::default(),
        warnings: Arc::default(),
    });
    thread::Builder::new().spawn(move || control::listen(worker, notices))?;

    let mut greeting = Some(VERSION);
    while let Ok(socket) = door::receive(&door) {
        // Without a descriptor or a thread the lane closes, which the host takes for a crash.
        if let Err(error) = start_lane(worker, socket, greeting.take()) {
            eprintln!("the worker cannot take another call: {error}");
        }
    }
    Ok(())
}

fn start_lane(
    worker: &'static Worker,
    socket: Option<OwnedFd>,
    greeting: Option<&'static str>,
) -> io::Result<()> {
    let socket = socket.ok_or_else(|| io::Error::other("too many open files"))?;
    let thread = thread::Builder::new()
        .name("plugin".into())
        .stack_size(STACK_BYTES);
    thread.spawn(move || Lane::serve(worker, socket.into(), greeting))?;
    Ok(())
}

impl Worker {
    fn answer(&'static self, request: Request<'_>, lane: &Lane, abandoned: &CancellationToken) {
        let fault = |error: CallError| error.fault;
        match request {
            Request::Load { path, handle } => lane.answer(&self.load(path.as_ref(), handle)),
            Request::Json { item, input } => {
                let Target::Json(callback) = self.target(item) else {
                    corrupted()
                };
                lane.answer_or_fault(callback.call(&input, abandoned).map_err(fault));
            }
            Request::Stream { item, input } => {
                let Target::Stream(callback) = self.target(item) else {
                    corrupted()
                };
                let chunks = Chunks::new(&lane.voice, abandoned.clone());
                let reply: Result<Reply, Fault> =
                    callback.call(&input, chunks.clone()).map_err(fault);
                chunks.close();
                lane.answer_or_fault(reply);
            }
            Request::Event {
                item,
                payload,
                takes_patches,
            } => {
                let Target::Handler(tag, handler) = self.target(item) else {
                    corrupted()
                };
                let event = Event {
                    tag: *tag,
                    payload: payload.into_owned(),
                };
                let patches = takes_patches.then(|| Arc::new(lane::send_patch) as PatchSink);
                lane.answer_or_fault(handler.handle(&event, patches, abandoned).map_err(fault));
            }
            Request::Tool { run, start, step } => {
                lane.answer_poll(self.runs.step(self, run, start, step, lane, abandoned));
            }
            Request::BeginShutdown => {
                self.catalog
                    .get()
                    .inspect(|catalog| catalog.plugin.begin_shutdown());
                lane.answer(&());
            }
            Request::Exit => {
                // The host keeps the time.
                shut_down_all(Duration::from_secs(u32::MAX.into()));
                lane.answer(&self.warnings.take());
                process::exit(0);
            }
        }
    }

    fn load(&self, path: &Path, handle: usize) -> Loaded {
        let mut settings = PluginSettings::default();
        settings.diagnostics = self.warnings.clone();
        let relay = Relay {
            handle,
            invoke: lane::relay_action,
        };
        let loaded = InProcess::new().load_relayed(&self.library, path, &settings, Some(relay));
        let offer = loaded.map(|plugin| {
            let (catalog, offer) = Catalog::of(&plugin);
            let _ = self.catalog.set(catalog);
            offer
        });
        Loaded {
            offer,
            warnings: self.warnings.take(),
        }
    }

    fn target(&self, item: usize) -> &Target {
        let target = self
            .catalog
            .get()
            .and_then(|catalog| catalog.targets.get(item));
        target.unwrap_or_else(|| corrupted())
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
