//! The `SetStatus` action, and the mailbox that holds statuses and components.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;

use super::component::Components;
use crate::{ActionResult, ExtensionPanel, STALE};

const MAX_STATUSES: usize = 1024;
const MAX_STATUS_BYTES: usize = 64 << 10;

/// What plugins show beside the conversation: footer statuses and text components.
///
/// All plugins share the keys of statuses. A status is removed with the plugin that set it last,
/// and a component with the plugin that registered it. Clones share state.
#[derive(Debug, Clone, Default)]
pub struct ExtensionStatusMailbox(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    revision: u64,
    changed: Arc<Notify>,
    statuses: BTreeMap<String, Status>,
    components: Components,
}

#[derive(Debug)]
struct Status {
    text: String,
    /// This is `None` for a status that the host has set.
    owner: Option<u64>,
}

impl State {
    fn set(&mut self, key: &str, text: &str, owner: Option<u64>) -> bool {
        let changed = if key.is_empty() {
            false
        } else if text.trim().is_empty() {
            self.statuses.remove(key).is_some()
        } else {
            let status = Status {
                text: text.to_owned(),
                owner,
            };
            let old = self.statuses.insert(key.to_owned(), status);
            old.is_none_or(|old| old.text != text)
        };
        self.record(changed)
    }

    fn record(&mut self, changed: bool) -> bool {
        if changed {
            self.revision += 1;
            self.changed.notify_waiters();
        }
        changed
    }
}

impl ExtensionStatusMailbox {
    /// An empty mailbox.
    pub fn new() -> Self {
        Self::default()
    }

    /// A number that starts at 0, and grows whenever a status or a component changes.
    pub fn revision(&self) -> u64 {
        self.0.lock().revision
    }

    /// Waits until the [`revision`](Self::revision) is past `seen`, and gives the new one.
    pub async fn changed_since(&self, seen: u64) -> u64 {
        let notify = Arc::clone(&self.0.lock().changed);
        loop {
            let changed = notify.notified();
            match self.revision() {
                revision if revision > seen => return revision,
                _ => changed.await,
            }
        }
    }

    /// Sets a status, or clears it if `value` is blank. Tells whether anything changed.
    pub fn set(&self, key: &str, value: &str) -> bool {
        self.0.lock().set(key.trim(), value, None)
    }

    /// The status under `key`.
    pub fn get(&self, key: &str) -> Option<String> {
        Some(self.0.lock().statuses.get(key)?.text.clone())
    }

    /// Every status, by its key.
    pub fn statuses(&self) -> BTreeMap<String, String> {
        let state = self.0.lock();
        let statuses = state.statuses.iter();
        statuses
            .map(|(key, status)| (key.clone(), status.text.clone()))
            .collect()
    }

    /// The statuses other than `keys`, in key order, two spaces apart.
    pub fn text_except(&self, keys: &[&str]) -> String {
        let state = self.0.lock();
        let shown = state
            .statuses
            .iter()
            .filter(|(key, _)| !keys.contains(&key.as_str()));
        let texts: Vec<&str> = shown.map(|(_, status)| status.text.as_str()).collect();
        texts.join("  ")
    }

    /// The visible components, under stable keys that sort in display order.
    pub fn panels(&self) -> BTreeMap<String, ExtensionPanel> {
        self.0.lock().components.visible()
    }

    /// Serves a `UiComponent` action for `owner`.
    ///
    /// # Errors
    /// Says what is wrong with `args`. Nothing has changed then.
    pub fn component(&self, owner: u64, args: Value) -> ActionResult {
        self.component_unless(&AtomicBool::new(false), owner, args)
    }

    /// This reads `retired` under the lock, so that no write lands after [`Self::remove_owner`].
    pub(crate) fn component_unless(
        &self,
        retired: &AtomicBool,
        owner: u64,
        args: Value,
    ) -> ActionResult {
        let mut state = self.0.lock();
        if retired.load(Ordering::SeqCst) {
            return Err(STALE.into());
        }
        let changed = state.components.apply(owner, &args)?;
        Ok(json!({"ok": true, "changed": state.record(changed)}))
    }

    /// Serves a `SetStatus` action. It reads `retired` as [`Self::component_unless`] does.
    pub(crate) fn set_status_unless(
        &self,
        retired: &AtomicBool,
        owner: u64,
        args: &Value,
    ) -> ActionResult {
        let key = args["key"]
            .as_str()
            .ok_or("set_status requires a string `key`")?
            .trim();
        if args.get("panel").is_some() {
            return Err("panel was removed; use UiComponent".into());
        }
        let value = args["value"].as_str().unwrap_or_default();
        if key.len() + value.len() > MAX_STATUS_BYTES {
            return Err(format!("a status is limited to {MAX_STATUS_BYTES} bytes"));
        }
        let mut state = self.0.lock();
        if retired.load(Ordering::SeqCst) {
            return Err(STALE.into());
        }
        // The host's own statuses come and go, and take none of the plugins' room.
        let of_plugins = state.statuses.values().filter(|it| it.owner.is_some());
        let is_full = state.statuses.len() >= MAX_STATUSES && of_plugins.count() >= MAX_STATUSES;
        if is_full && !value.trim().is_empty() && !state.statuses.contains_key(key) {
            return Err(format!(
                "{MAX_STATUSES} statuses are already set; reuse or clear a key"
            ));
        }
        Ok(json!({"ok": true, "changed": state.set(key, value, Some(owner))}))
    }

    /// Removes the statuses and components of a plugin.
    pub(crate) fn remove_owner(&self, owner: u64) {
        let mut state = self.0.lock();
        let before = state.statuses.len();
        state
            .statuses
            .retain(|_, status| status.owner != Some(owner));
        let changed = state.components.remove_owner(owner) | (state.statuses.len() != before);
        state.record(changed);
    }
}
