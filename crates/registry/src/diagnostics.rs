//! Where the host's warnings about plugins go.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use rpi_ext_actions::ExtensionStatusMailbox;
use rpi_ext_base::{in_background, printable, retry_background_jobs};

/// Receives what goes wrong with plugins, from any thread. It must not block.
pub trait PluginDiagnostics: Send + Sync {
    /// A problem that the user should hear of. The text names the plugin.
    fn warn(&self, message: &str);
    /// A running plugin has crashed, hung or been killed. By default this is a warning too.
    fn alert(&self, message: &str) {
        self.warn(message);
    }
    /// Whether warnings go nowhere. `load_*` then print load failures to standard error.
    fn discards(&self) -> bool {
        false
    }
    /// Never called: this host fills every slot of the ABI.
    fn unsupported(&self, message: &str);
}

/// Discards diagnostics. They still reach `tracing`, and load failures the session's report.
#[derive(Debug, Clone, Copy, Default)]
pub struct NullDiagnostics;

impl PluginDiagnostics for NullDiagnostics {
    fn warn(&self, _: &str) {}
    fn discards(&self) -> bool {
        true
    }
    fn unsupported(&self, _: &str) {}
}

/// Reports one plugin's problems, without keeping the plugin alive.
#[derive(Clone)]
pub struct Reporter {
    pub(crate) plugin: Arc<str>,
    pub(crate) diagnostics: Arc<dyn PluginDiagnostics>,
    pub(crate) statuses: Option<ExtensionStatusMailbox>,
    pub(crate) last_alert: Arc<Mutex<Option<Alert>>>,
}

/// A problem on the screen. Each plugin name has room for one.
#[derive(Debug, Clone)]
pub struct Alert {
    statuses: Option<ExtensionStatusMailbox>,
    key: String,
    text: String,
}

impl Alert {
    /// Takes it off the screen, unless another has taken its place.
    pub fn withdraw(&self) {
        if let Some(statuses) = &self.statuses
            && statuses.get(&self.key).as_ref() == Some(&self.text)
        {
            statuses.set(&self.key, "");
        }
    }
}

impl Reporter {
    /// The plugin's name.
    pub fn plugin(&self) -> &str {
        &self.plugin
    }

    /// Warns that the plugin did `what`, a sentence without its subject.
    pub fn warn(&self, what: &str) {
        let message = format!("plugin `{}` {what}", self.plugin);
        warn(&*self.diagnostics, &message);
    }

    /// Also shows the first clause of `what` as a status, since `rpi` discards warnings.
    pub fn alert(&self, what: &str) -> Alert {
        let alert = self.show(what);
        let message = format!("plugin `{}` {what}", self.plugin);
        deliver(&message, |message| self.diagnostics.alert(message));
        alert
    }

    /// Like [`alert`](Self::alert), for a problem that is not the plugin's fault.
    pub fn notice(&self, what: &str) -> Alert {
        let alert = self.show(what);
        self.warn(what);
        alert
    }

    /// Asks again for a thread if the system has refused one, and tells the user of the shortage.
    ///
    /// A caller that waits for a background job calls this from time to time, holding no lock.
    pub fn check_for_thread_shortage(&self) {
        if let Some(error) = retry_background_jobs() {
            let alert = self.notice(&format!(
                "has to wait, because the system cannot start a thread; {error}. If this lasts, \
                 raise the limit on processes (`ulimit -u`) or free some memory"
            ));
            // This job runs after those that wait now, so the status goes when the shortage ends.
            in_background(move || alert.withdraw());
        }
    }

    /// Shows the first clause of `what` as the plugin's status.
    pub(crate) fn show(&self, what: &str) -> Alert {
        let headline = what.split([';', '\n']).next().unwrap_or(what);
        let alert = Alert {
            statuses: self.statuses.clone(),
            key: format!("extensions:{}", self.plugin),
            text: status_line(&format!("{} {headline}", self.plugin)),
        };
        if let Some(statuses) = &self.statuses {
            statuses.set(&alert.key, &alert.text);
        }
        *self.last_alert.lock() = Some(alert.clone());
        alert
    }

    pub(crate) fn withdraw_last_alert(&self) {
        self.last_alert.lock().take().inspect(Alert::withdraw);
    }
}

pub(crate) fn warn(diagnostics: &dyn PluginDiagnostics, message: &str) {
    deliver(message, |message| diagnostics.warn(message));
}

fn deliver(message: &str, receive: impl FnOnce(&str)) {
    let message = printable(message);
    // Warnings come in the middle of clean-ups, which the embedder's panic must not cut short.
    let _ = rpi_plugin_sdk::guard(|| {
        tracing::warn!("{message}");
        receive(&message);
    });
}

pub(crate) fn status_line(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").finish_non_exhaustive()
    }
}
