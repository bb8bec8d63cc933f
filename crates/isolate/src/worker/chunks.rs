//! A streaming provider's chunks, on their way to the host.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rpi_ext_registry::seam::{ChunkSink, emit_status_when_cancelled};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio_util::sync::CancellationToken;

use super::lane::Voice;
use crate::wire::Progress;

/// Chunks that come closer than this share a system call, which takes longer than making them.
const BURST: Duration = Duration::from_micros(5);

/// Works out `emit`'s status here, so that a chunk needs no round trip. The socket's buffer gives
/// the back-pressure.
pub(super) struct Chunks {
    /// `None` once the request has returned, and the lane may carry another call.
    outlet: Mutex<Option<Outlet>>,
    abandoned: CancellationToken,
}

struct Outlet {
    voice: Voice,
    last_chunk: Option<Instant>,
}

impl Chunks {
    pub(super) fn new(voice: &Voice, abandoned: CancellationToken) -> Arc<Self> {
        let outlet = Mutex::new(Some(Outlet {
            voice: voice.clone(),
            last_chunk: None,
        }));
        Arc::new(Self { outlet, abandoned })
    }

    pub(super) fn close(&self) {
        self.outlet.lock().take();
    }
}

impl Outlet {
    fn send(&mut self, chunk: &str) {
        match self.last_chunk {
            Some(last) if last.elapsed() < BURST => self.voice.say_soon(&Progress::Chunk(chunk)),
            _ => self.voice.say(&Progress::Chunk(chunk)),
        }
        self.last_chunk = Some(Instant::now());
    }
}

impl ChunkSink for Chunks {
    fn emit(&self, chunk: &str) -> i32 {
        #[derive(Deserialize)]
        struct Typed<'a> {
            #[serde(borrow)]
            r#type: Option<&'a RawValue>,
        }
        let is_object = chunk.trim_start().starts_with('{');
        let parsed = serde_json::from_str::<Typed<'_>>(chunk)
            .ok()
            .filter(|_| is_object);
        if let Some(Typed { r#type }) = parsed.as_ref().filter(|_| self.abandoned.is_cancelled()) {
            return emit_status_when_cancelled(
                r#type.map_or("", |raw| raw.get().trim_matches('"')),
            );
        }
        // A bad chunk goes too, for the host to report.
        if let Some(outlet) = &mut *self.outlet.lock() {
            outlet.send(chunk);
        }
        parsed.is_none().into()
    }

    fn abandoned(&self) -> &CancellationToken {
        &self.abandoned
    }
}
