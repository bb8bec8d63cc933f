use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::component::Components;
use crate::invoke::STALE;
use crate::{ActionResult, ExtensionPanel};

const MAX_STATUSES: usize = 1024;
const MAX_STATUS_BYTES: usize = 64 << 10;

/// What plugins show beside the conversation: footer statuses and text components.
///
/// Statuses are shared by all plugins and outlive them. Components go with their plugin. Clones
/// share state.
#[derive(Debug, Clone, Default)]
pub struct ExtensionStatusMailbox(Arc<Mutex<State>>);

#[derive(Debug, Default)]
struct State {
    revision: u64,
    statuses: BTreeMap<String, String>,
    components: Components,
}

impl State {
    fn set(&mut self, key: &str, value: &str) -> bool {
        let changed = if key.is_empty() {
            false
        } else if value.trim().is_empty() {
            self.statuses.remove(key).is_some()
        } else {
            let old = self.statuses.insert(key.to_owned(), value.to_owned());
            old.as_deref() != Some(value)
        };
        self.record(changed)
    }

    fn record(&mut self, changed: bool) -> bool {
        self.revision += u64::from(changed);
        changed
    }
}

impl ExtensionStatusMailbox {
    /// An empty mailbox.
    pub fn new() -> Self {
        Self::default()
    }

    /// Starts at 0 and grows whenever a status or a component changes.
    pub fn revision(&self) -> u64 {
        self.0.lock().revision
    }

    /// Sets a status, or clears it if `value` is blank. Tells whether anything changed.
    pub fn set(&self, key: &str, value: &str) -> bool {
        self.0.lock().set(key.trim(), value)
    }

    /// One status.
    pub fn get(&self, key: &str) -> Option<String> {
        self.0.lock().statuses.get(key).cloned()
    }

    /// The statuses other than `keys`, in key order, two spaces apart.
    pub fn text_except(&self, keys: &[&str]) -> String {
        let state = self.0.lock();
        let shown = state
            .statuses
            .iter()
            .filter(|(key, _)| !keys.contains(&key.as_str()));
        let values: Vec<&str> = shown.map(|(_, value)| value.as_str()).collect();
        values.join("  ")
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

    /// `retired` is read under the lock, so no write lands after [`Self::remove_components`].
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

    pub(crate) fn remove_components(&self, owner: u64) {
        let mut state = self.0.lock();
        let changed = state.components.remove_owner(owner);
        state.record(changed);
    }

    pub(crate) fn handle(&self, args: &Value) -> ActionResult {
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
        let is_full = state.statuses.len() >= MAX_STATUSES;
        if is_full && !value.trim().is_empty() && !state.statuses.contains_key(key) {
            return Err(format!(
                "{MAX_STATUSES} statuses are already set; reuse or clear a key"
            ));
        }
        Ok(json!({"ok": true, "changed": state.set(key, value)}))
    }
}
