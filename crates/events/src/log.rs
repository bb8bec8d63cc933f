//! The event log: one JSON line for each handler call, if `RPI_EVENT_LOG` is `1`.

use std::env;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

use rpi_ext_base::AgentDir;
use rpi_ext_registry::{CallError, RegisteredHandler};
use rpi_plugin_sdk::{EVENT_HANDLER_CLAIMED, EVENT_HANDLER_CONTINUE, EventTag};
use serde_json::json;

static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
    env::var_os("RPI_EVENT_LOG").filter(|value| value == "1")?;
    let warn = |error: &io::Error| tracing::warn!("cannot open the event log: {error}");
    open().inspect_err(warn).ok()
});

/// Where the event log goes, whether or not it is on.
///
/// `RPI_EVENT_LOG_PATH`, or else `logs/events.jsonl` beside `RPI_CODING_AGENT_DIR` or in `~/.rpi`.
pub fn event_log_path() -> Option<PathBuf> {
    match env::var_os("RPI_EVENT_LOG_PATH").filter(|path| !path.is_empty()) {
        Some(path) => Some(path.into()),
        None => Some(
            AgentDir::from_env()?
                .parent()
                .join("logs")
                .join("events.jsonl"),
        ),
    }
}

fn open() -> io::Result<File> {
    let path = event_log_path().ok_or_else(|| io::Error::other("set RPI_EVENT_LOG_PATH"))?;
    path.parent().map(fs::create_dir_all).transpose()?;
    File::options().create(true).append(true).open(path)
}

/// One handler call, from its start. Costs nothing while the log is off.
pub(crate) struct Entry<'a> {
    tag: EventTag,
    handler: &'a RegisteredHandler,
    started: Option<Instant>,
}

impl<'a> Entry<'a> {
    pub(crate) fn start(tag: EventTag, handler: &'a RegisteredHandler) -> Self {
        let started = LOG.is_some().then(Instant::now);
        Self {
            tag,
            handler,
            started,
        }
    }

    /// For a handler whose return code is only observed.
    pub(crate) fn returned(self, outcome: &Result<i32, CallError>) {
        match outcome {
            Ok(EVENT_HANDLER_CONTINUE) => self.end("Continue", None),
            Ok(EVENT_HANDLER_CLAIMED) => self.end("Claimed", None),
            Ok(status) => self.end("Error", Some(&format!("rc={status}"))),
            Err(error) => self.end("Error", Some(&error.to_string())),
        }
    }

    pub(crate) fn timed_out(self, limit: Duration) {
        self.end("Timeout", Some(&format!("budget_ms={}", limit.as_millis())));
    }

    pub(crate) fn end(self, result: &str, detail: Option<&str>) {
        let plugin = self.handler.site().plugin().name();
        if let Some(detail) = detail {
            tracing::debug!(plugin, event = ?self.tag, result, detail);
        }
        let (Some(mut log), Some(started)) = (LOG.as_ref(), self.started) else {
            return;
        };
        let mut line = json!({
            "ts_ms": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            "event": format!("{:?}", self.tag),
            "plugin": plugin,
            "result": result,
            "duration_ms": started.elapsed().as_millis() as u64,
        });
        if let Some(detail) = detail {
            line["detail"] = detail.into();
        }
        // One write, so that lines from several threads and processes do not mix.
        let _ = log.write_all(format!("{line}\n").as_bytes());
    }
}

/// Whether an observer is to be left out of an event. Logs why.
pub(crate) fn skips(tag: EventTag, handler: &RegisteredHandler) -> bool {
    let (result, detail) = if !handler.runs_here() {
        ("PlatformSkip", format!("host={}", env::consts::OS))
    } else if handler.site().is_overdue() {
        ("Skipped", "overdue".to_owned())
    } else {
        return false;
    };
    Entry::start(tag, handler).end(result, Some(&detail));
    true
}
