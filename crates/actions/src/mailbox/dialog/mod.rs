//! The `UiDialog` action: plugins open and poll dialogs, and a user interface answers them.

mod relay;
mod state;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::ActionResult;
use state::{Outcome, Party, State, text_at};

const REMEMBERED_CANCELLED_CALLS: usize = 4096;

/// A question that a plugin wants put to the user.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UiDialogRequest {
    /// The id to answer it by. It is the one that the plugin chose, with a suffix if that is taken.
    pub request_id: String,
    /// The tool call that it is about.
    pub tool_call_id: Option<String>,
    /// What to show.
    pub ui: Value,
    /// All the arguments of the action.
    pub raw: Value,
}

/// Dialogs between plugins, which open and poll them, and the user interface, which answers.
///
/// A plugin sees only its own dialogs and cannot answer any. Clones share state.
#[derive(Debug, Clone, Default)]
pub struct UiDialogMailbox(Arc<Mutex<State>>);

impl UiDialogMailbox {
    /// A mailbox with no user interface attached.
    pub fn new() -> Self {
        Self::default()
    }

    /// Announces a user interface. Without one, opening a dialog fails.
    pub fn attach(&self) {
        self.0.lock().attached = true;
    }

    /// Withdraws the user interface and cancels every dialog.
    pub fn detach(&self) {
        let mut state = self.0.lock();
        state.attached = false;
        state.relay = None;
        state.cancel_where(|_| true);
    }

    /// Whether a user interface is attached.
    pub fn is_attached(&self) -> bool {
        self.0.lock().attached
    }

    /// The oldest open dialog that has not been taken yet.
    pub fn take_pending(&self) -> Option<UiDialogRequest> {
        let mut state = self.0.lock();
        let is_relayed = state.relay.is_some();
        let dialog = state
            .dialogs
            .iter_mut()
            .find(|dialog| dialog.awaits_local_ui(is_relayed))?;
        dialog.taken = true;
        Some(dialog.request.clone())
    }

    /// Waits for a dialog, and takes it as [`take_pending`](Self::take_pending) does.
    pub async fn next_pending(&self) -> UiDialogRequest {
        self.wait_for(|| self.take_pending()).await
    }

    /// Waits until the dialog has been answered or cancelled.
    pub async fn closed(&self, request_id: &str) {
        self.wait_for(|| (!self.is_pending(request_id)).then_some(()))
            .await;
    }

    async fn wait_for<T>(&self, ready: impl Fn() -> Option<T>) -> T {
        let notify = Arc::clone(&self.0.lock().changed);
        loop {
            let changed = notify.notified();
            match ready() {
                Some(value) => return value,
                None => changed.await,
            }
        }
    }

    /// How many dialogs [`take_pending`](Self::take_pending) has yet to give.
    pub fn pending_len(&self) -> usize {
        let state = self.0.lock();
        let is_relayed = state.relay.is_some();
        state
            .dialogs
            .iter()
            .filter(|d| d.awaits_local_ui(is_relayed))
            .count()
    }

    /// Whether the dialog still wants an answer.
    pub fn is_pending(&self, request_id: &str) -> bool {
        let state = self.0.lock();
        let found = state.find(None, request_id);
        found.is_ok_and(|index| state.dialogs[index].outcome == Outcome::Pending)
    }

    /// Answers a dialog. The first answer wins.
    ///
    /// # Errors
    /// If the dialog is unknown or cancelled.
    pub fn respond(&self, request_id: &str, answer: Value) -> Result<(), String> {
        let mut state = self.0.lock();
        let index = state.find(None, request_id)?;
        let outcome = &mut state.dialogs[index].outcome;
        match outcome {
            Outcome::Pending => *outcome = Outcome::Answered(answer),
            Outcome::Answered(_) => {}
            Outcome::Cancelled => return Err(format!("UI request `{request_id}` was cancelled")),
        }
        state.changed.notify_waiters();
        Ok(())
    }

    /// Cancels a dialog, discarding an answer that has not been read.
    ///
    /// # Errors
    /// If the dialog is unknown.
    pub fn cancel(&self, request_id: &str) -> Result<(), String> {
        self.0.lock().cancel(None, request_id).map(drop)
    }

    /// Cancels every dialog.
    pub fn cancel_all(&self) {
        self.0.lock().cancel_where(|_| true);
    }

    /// Cancels the dialogs of a tool call, and any that are opened for it later.
    pub fn cancel_tool_call(&self, tool_call_id: &str) {
        let mut state = self.0.lock();
        state.cancel_where(|request| request.tool_call_id.as_deref() == Some(tool_call_id));
        if state.cancelled_calls.len() == REMEMBERED_CANCELLED_CALLS {
            state.cancelled_calls.pop_front();
        }
        state.cancelled_calls.push_back(tool_call_id.to_owned());
    }

    /// Lets dialogs be opened for this id again. Models reuse ids, so each new call begins with this.
    pub fn begin_tool_call(&self, tool_call_id: &str) {
        self.0
            .lock()
            .cancelled_calls
            .retain(|id| id != tool_call_id);
    }

    /// The dialog's status. A final one is given once; then the dialog is gone.
    ///
    /// # Errors
    /// If the dialog is unknown.
    pub fn poll(&self, request_id: &str) -> ActionResult {
        self.0.lock().poll(None, request_id)
    }

    /// Serves a `UiDialog` action for the host itself, which may also `respond`.
    ///
    /// # Errors
    /// Says what is wrong with `args`.
    pub fn handle(&self, args: Value) -> ActionResult {
        self.handle_as(None, args)
    }

    pub(crate) fn handle_as(&self, party: Party, args: Value) -> ActionResult {
        let id = request_id(&args)?;
        match args["op"].as_str().unwrap_or("open") {
            "open" => self.0.lock().open(party, id, &args),
            "poll" => self.0.lock().poll(party, id),
            "cancel" => self.0.lock().cancel(party, id),
            "forget" => self.0.lock().forget(party, id),
            "respond" | "response" if party.is_some() => {
                Err("only the host answers dialogs; a plugin may open, poll and cancel".into())
            }
            "respond" | "response" => {
                let answer = args.get("answer").unwrap_or(&args["value"]);
                self.respond(id, answer.clone())?;
                Ok(json!({"status": "answered", "requestId": id}))
            }
            op => Err(format!("unknown UI dialog operation `{op}`")),
        }
    }

    pub(crate) fn remove_owner(&self, owner: u64) {
        let mut state = self.0.lock();
        state.release_relay(owner);
        state.dialogs.retain(|dialog| dialog.owner != Some(owner));
        state.changed.notify_waiters();
    }
}

fn request_id(args: &Value) -> Result<&str, &'static str> {
    let id = text_at(args, ["requestId", "request_id"]);
    id.filter(|id| !id.trim().is_empty())
        .ok_or("missing non-empty `requestId`")
}
