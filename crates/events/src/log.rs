//! The event log: one JSON line for each call of a handler or hook, if `RPI_EVENT_LOG` is `1`.

use std::env;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Instant, SystemTime};

use rpi_ext_config::AgentDir;
use rpi_ext_registry::{CallSite, EventKind, RegisteredHandler};
use serde_json::json;

use crate::outcome::HandlerOutcome;

static LOG: LazyLock<Option<File>> = LazyLock::new(|| {
    env::var_os("RPI_EVENT_LOG").filter(|value| value == "1")?;
    let warn = |error: &io::Error| tracing::warn!("cannot open the event log: {error}");
    open().inspect_err(warn).ok()
});

/// Where the event log goes, whether or not it is on.
///
/// That is `RPI_EVENT_LOG_PATH` if it is set, and otherwise `logs/events.jsonl` beside the agent
/// folder.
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

/// The log's record of one call. It does not read the clock while the log is off.
pub(crate) struct Entry<'a, E = EventKind> {
    site: &'a CallSite,
    event: E,
    started: Option<Instant>,
}

impl<'a> Entry<'a> {
    pub(crate) fn start(handler: &'a RegisteredHandler) -> Self {
        Self::at(handler.site(), handler.kind())
    }

    /// The record of a call of `handler` that started when this one did.
    pub(crate) fn for_handler(&self, handler: &'a RegisteredHandler) -> Self {
        let site = handler.site();
        Self { site, ..*self }
    }
}

impl<'a, E: Display> Entry<'a, E> {
    pub(crate) fn at(site: &'a CallSite, event: E) -> Self {
        let started = LOG.is_some().then(Instant::now);
        Self {
            site,
            event,
            started,
        }
    }

    pub(crate) fn end(self, outcome: &HandlerOutcome) {
        self.end_with(outcome, None);
    }

    /// Like [`end`](Self::end), and `reason` replaces the outcome's own detail.
    pub(crate) fn end_with(self, outcome: &HandlerOutcome, reason: Option<&str>) {
        let (plugin, event) = (self.site.plugin().name(), &self.event);
        let (result, detail) = describe(outcome);
        let detail = reason.or(detail.as_deref());
        if let Some(detail) = detail {
            tracing::debug!(plugin, %event, result, detail);
        }
        let (Some(mut log), Some(started)) = (LOG.as_ref(), self.started) else {
            return;
        };
        let mut line = json!({
            "ts_ms": SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
            "event": event.to_string(),
            "plugin": plugin,
            "result": result,
            "duration_ms": started.elapsed().as_millis() as u64,
        });
        if let Some(detail) = detail {
            line["detail"] = detail.into();
        }
        // The line goes out in one write, so that lines from other threads and processes cannot
        // end up inside it.
        let _ = log.write_all(format!("{line}\n").as_bytes());
    }
}

/// The `result` and `detail` fields of a line.
fn describe(outcome: &HandlerOutcome) -> (&'static str, Option<String>) {
    use HandlerOutcome::*;
    match outcome {
        Continued => ("Continue", None),
        Claimed => ("Claimed", None),
        Vetoed => ("Abort", None),
        Status(status) => ("Error", Some(format!("rc={status}"))),
        Failed(error) => ("Error", Some(error.to_string())),
        TimedOut(limit) => ("Timeout", Some(format!("budget_ms={}", limit.as_millis()))),
        Panicked => ("Panic", None),
        Cancelled => ("Cancelled", None),
        OtherPlatform => ("PlatformSkip", Some(format!("host={}", env::consts::OS))),
        Overdue => ("Skipped", Some("overdue".into())),
    }
}
