//! What the integration tests share: scripted plugins, and a journal of what they did.

mod footprint;
mod http_model;
mod journal;
mod plugins;
pub mod system;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};
use tempfile::TempDir;

pub use footprint::Footprint;
pub use http_model::{HttpReply, serve_model};
pub use journal::{Journal, TIMEOUT};
#[cfg(windows)]
pub use plugins::dll;
pub use plugins::plugin;

const SCRIPT_MARK: &[u8] = b"<the probe's script goes here>!";
const SCRIPT_BYTES: usize = 1 << 16;

/// The probe's library, and where its script is.
static PROBE: LazyLock<(Vec<u8>, usize)> = LazyLock::new(|| {
    let library = fs::read(plugin("probe")).unwrap();
    let place = library
        .windows(SCRIPT_MARK.len())
        .position(|bytes| bytes == SCRIPT_MARK);
    (
        library,
        place.expect("the probe has a place for its script"),
    )
});

/// A scratch folder for probes. Dropping it fails the test if one of them saw a violation.
#[derive(Debug)]
pub struct ProbeDir {
    /// What its probes note.
    pub journal: Arc<Journal>,
    folder: TempDir,
}

impl Default for ProbeDir {
    fn default() -> Self {
        Self::new()
    }
}

impl ProbeDir {
    /// An empty folder, with a journal of its own.
    pub fn new() -> Self {
        let folder = TempDir::new().unwrap();
        let journal = Journal::listen(folder.path());
        Self { journal, folder }
    }

    /// The folder that holds the probes.
    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Writes `lib{name}.so`, whose registration plays `steps`. See `test-plugins/probe`.
    ///
    /// The host goes by a file's content, so this name serves on every system.
    pub fn probe(&self, name: &str, steps: Value) -> PathBuf {
        let path = self.path().join(format!("lib{name}.so"));
        self.probe_at(&path, steps);
        path
    }

    /// Like [`probe`](Self::probe), at any path. It writes over the file, as `cp` does.
    pub fn probe_at(&self, path: &Path, steps: Value) {
        let mut script = json!({"journal": self.journal.socket(), "steps": steps})
            .to_string()
            .into_bytes();
        assert!(script.len() < SCRIPT_BYTES, "the script is too long");
        script.resize(SCRIPT_BYTES, 0);
        let (mut library, place) = PROBE.clone();
        library[place..][..SCRIPT_BYTES].copy_from_slice(&script);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, library).unwrap();
    }
}

impl Drop for ProbeDir {
    fn drop(&mut self) {
        self.journal.close();
        if !std::thread::panicking() {
            assert_eq!(self.journal.starting_with("violation: "), [""; 0]);
        }
    }
}

/// A provider's final message, with these content blocks.
pub fn final_message(content: Value, stop_reason: &str) -> Value {
    let cost = json!({"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "total": 0});
    json!({
        "role": "assistant", "content": content, "stopReason": stop_reason,
        "api": "probe", "provider": "", "model": "", "timestamp": 0,
        "usage": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0, "totalTokens": 0, "cost": cost},
    })
}

/// The probe's step that declares the model `{provider}/model`, which needs no key.
pub fn declare_model(provider: &str) -> Value {
    let model = json!({
        "id": "model", "name": "Model", "api": "probe", "provider": provider,
        "baseUrl": "", "reasoning": false, "input": ["text"],
        "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
        "contextWindow": 1_000_000, "maxTokens": 4096,
    });
    json!(["declare", {"providers": [{"id": provider, "models": [model], "requiresAuth": false}]}])
}

#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/embed/sessions.md")]
#[doc = include_str!("../../../docs/embed/embedding.md")]
struct Manual;
