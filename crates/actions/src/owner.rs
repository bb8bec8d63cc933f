//! A loaded plugin as the owner of its handle, statuses, components, dialogs and child runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::claims::UsedNames;
use crate::invoke::{CALLERS, Caller};
use crate::{ActionBridge, ActionResult, SideQuestionSink};

static NEXT_OWNER: AtomicU64 = AtomicU64::new(1);

/// One loaded plugin. Its `id` marks all that it owns.
#[derive(Debug)]
pub(crate) struct Owner {
    pub(crate) id: u64,
    pub(crate) name: String,
    pub(crate) bridge: Arc<ActionBridge>,
    pub(crate) used_names: Mutex<UsedNames>,
    retired: AtomicBool,
}

impl Owner {
    pub(crate) fn new(name: &str, bridge: Arc<ActionBridge>) -> Self {
        Self {
            id: NEXT_OWNER.fetch_add(1, Ordering::Relaxed),
            name: name.to_owned(),
            bridge,
            used_names: Mutex::default(),
            retired: AtomicBool::new(false),
        }
    }

    pub(crate) fn component(&self, args: Value) -> ActionResult {
        let statuses = &self.bridge.session.statuses;
        statuses.component_unless(&self.retired, self.id, args)
    }

    pub(crate) fn set_status(&self, args: &Value) -> ActionResult {
        let statuses = &self.bridge.session.statuses;
        statuses.set_status_unless(&self.retired, self.id, args)
    }

    pub(crate) fn side_question_sink(self: &Arc<Self>) -> SideQuestionSink {
        let owner = Arc::downgrade(self);
        Arc::new(move |args| {
            let owner = owner.upgrade().ok_or("expired side question bridge")?;
            if !owner.bridge.is_active() || owner.retired.load(Ordering::SeqCst) {
                return Err("stale side question bridge".into());
            }
            if args["op"] == "check" {
                return Ok(json!({"ok": true}));
            }
            owner.component(args)
        })
    }

    fn leave_screen(&self) {
        self.retired.store(true, Ordering::SeqCst);
        self.bridge.session.statuses.remove_owner(self.id);
    }

    pub(crate) fn retire(&self) {
        self.retired.store(true, Ordering::SeqCst);
        self.clear();
    }

    fn clear(&self) {
        self.bridge.session.statuses.remove_owner(self.id);
        // This runs in destructors, where the embedder's panic would be an abort.
        let host = &self.bridge.session.host;
        let _ = catch_unwind(AssertUnwindSafe(|| host.cancel_child_agents(self.id)));
        let _ = catch_unwind(AssertUnwindSafe(|| host.cancel_side_questions(self.id)));
    }
}

/// A plugin's right to call runtime actions, from [`ActionBridge::admit`].
#[derive(Debug)]
pub struct PluginActions {
    pub(crate) owner: Arc<Owner>,
    handle: usize,
}

impl PluginActions {
    pub(crate) fn new(owner: Arc<Owner>) -> Self {
        let handle = CALLERS.insert(Caller {
            owner: Arc::clone(&owner),
            call: None,
        });
        Self { owner, handle }
    }

    /// What the plugin passes to [`invoke`](crate::invoke()).
    pub fn handle(&self) -> usize {
        self.handle
    }

    /// Claims standard input and output.
    ///
    /// # Errors
    /// If another plugin of this load has them.
    pub fn claim_stdio(&self) -> Result<(), String> {
        self.owner
            .bridge
            .stdio
            .claim(self.owner.id, &self.owner.name)
    }

    /// Takes back the statuses, the components and the stdio claim of a plugin whose registration failed.
    pub fn withdraw(&self) {
        self.owner.leave_screen();
        self.owner.bridge.stdio.release(self.owner.id);
    }

    /// Ends all that the plugin has on screen or running. Its handle stays valid, so that it can be
    /// restarted.
    pub fn reset(&self) {
        self.owner.clear();
        self.owner
            .bridge
            .session
            .dialogs
            .remove_owner(self.owner.id);
    }

    /// Expires the handle and retires all that the plugin owns. Dropping this value does the same.
    pub fn release(&self) {
        if CALLERS.remove(self.handle).is_some() {
            self.owner.retired.store(true, Ordering::SeqCst);
            self.reset();
        }
    }
}

impl Drop for PluginActions {
    fn drop(&mut self) {
        self.release();
    }
}
