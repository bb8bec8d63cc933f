use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::ActionResult;

const MAX_DIALOGS_PER_PLUGIN: usize = 256;
const REMEMBERED_CANCELLED_CALLS: usize = 4096;

/// A question that a plugin wants put to the user.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct UiDialogRequest {
    /// What to answer it by: the plugin's id, with a suffix if another plugin uses that one.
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

#[derive(Debug, Default)]
struct State {
    attached: bool,
    dialogs: Vec<Dialog>,
    cancelled_calls: VecDeque<String>,
}

/// A plugin's owner id, or `None` for the host, which reaches every dialog.
type Party = Option<u64>;

#[derive(Debug)]
struct Dialog {
    owner: Party,
    /// The id that the owner chose.
    own_id: String,
    request: UiDialogRequest,
    taken: bool,
    outcome: Outcome,
}

#[derive(Debug, PartialEq)]
enum Outcome {
    Pending,
    Answered(Value),
    Cancelled,
}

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
        state.cancel_where(|_| true);
    }

    /// Whether a user interface is attached.
    pub fn is_attached(&self) -> bool {
        self.0.lock().attached
    }

    /// The oldest open dialog that has not been taken yet.
    pub fn take_pending(&self) -> Option<UiDialogRequest> {
        let mut state = self.0.lock();
        let dialog = state
            .dialogs
            .iter_mut()
            .find(|dialog| dialog.is_waiting())?;
        dialog.taken = true;
        Some(dialog.request.clone())
    }

    /// How many dialogs [`take_pending`](Self::take_pending) has yet to give.
    pub fn pending_len(&self) -> usize {
        let state = self.0.lock();
        state.dialogs.iter().filter(|d| d.is_waiting()).count()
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
        let id = text_at(&args, ["requestId", "request_id"])
            .filter(|id| !id.trim().is_empty())
            .ok_or("missing non-empty `requestId`")?;
        match args["op"].as_str().unwrap_or("open") {
            "open" => self.0.lock().open(party, id, &args),
            "poll" => self.0.lock().poll(party, id),
            "cancel" => self.0.lock().cancel(party, id),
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
        self.0.lock().dialogs.retain(|d| d.owner != Some(owner));
    }
}

impl State {
    fn find(&self, party: Party, id: &str) -> Result<usize, String> {
        let is_meant = |dialog: &Dialog| match party {
            Some(_) => dialog.owner == party && dialog.own_id == id,
            None => dialog.request.request_id == id,
        };
        let index = self.dialogs.iter().position(is_meant);
        index.ok_or_else(|| format!("unknown UI request `{id}`"))
    }

    fn open(&mut self, owner: Party, id: &str, args: &Value) -> ActionResult {
        if !self.attached {
            return Err("ask_user requires an interactive UI".into());
        }
        if let Ok(known) = self.find(owner, id) {
            return Ok(self.dialogs[known].status(id));
        }
        let call = text_at(args, ["toolCallId", "tool_call_id"]);
        if call.is_some_and(|call| self.cancelled_calls.iter().any(|other| other == call)) {
            return Ok(json!({"status": "cancelled", "requestId": id, "toolCallId": call}));
        }
        let ui = args.get("ui").unwrap_or(args);
        rpi_plugin_sdk::dialogs::validate(ui, call)?;
        self.make_room(owner)?;

        let mut request_id = id.to_owned();
        while self.find(None, &request_id).is_ok() {
            request_id.push('+');
        }
        self.dialogs.push(Dialog {
            owner,
            own_id: id.to_owned(),
            request: UiDialogRequest {
                request_id,
                tool_call_id: call.map(str::to_owned),
                ui: ui.clone(),
                raw: args.clone(),
            },
            taken: false,
            outcome: Outcome::Pending,
        });
        Ok(json!({"status": "pending", "requestId": id, "toolCallId": call}))
    }

    /// Plugins often cancel and never poll, so cancelled dialogs give way.
    fn make_room(&mut self, owner: Party) -> Result<(), String> {
        if self.dialogs.iter().filter(|d| d.owner == owner).count() < MAX_DIALOGS_PER_PLUGIN {
            return Ok(());
        }
        let is_spent = |d: &Dialog| d.owner == owner && d.outcome == Outcome::Cancelled;
        let spent = self.dialogs.iter().position(is_spent).ok_or_else(|| {
            format!("{MAX_DIALOGS_PER_PLUGIN} dialogs are already open; poll or cancel them")
        })?;
        self.dialogs.remove(spent);
        Ok(())
    }

    fn poll(&mut self, party: Party, id: &str) -> ActionResult {
        let index = self.find(party, id)?;
        let status = self.dialogs[index].status(id);
        if self.dialogs[index].outcome != Outcome::Pending {
            self.dialogs.remove(index);
        }
        Ok(status)
    }

    fn cancel(&mut self, party: Party, id: &str) -> ActionResult {
        let index = self.find(party, id)?;
        self.dialogs[index].outcome = Outcome::Cancelled;
        Ok(json!({"status": "cancelled", "requestId": id}))
    }

    fn cancel_where(&mut self, is_meant: impl Fn(&UiDialogRequest) -> bool) {
        for dialog in self.dialogs.iter_mut().filter(|d| is_meant(&d.request)) {
            dialog.outcome = Outcome::Cancelled;
        }
    }
}

impl Dialog {
    fn is_waiting(&self) -> bool {
        !self.taken && self.outcome == Outcome::Pending
    }

    fn status(&self, id: &str) -> Value {
        let call = &self.request.tool_call_id;
        let mut status = json!({"status": "pending", "requestId": id, "toolCallId": call});
        match &self.outcome {
            Outcome::Pending => {}
            Outcome::Cancelled => status["status"] = "cancelled".into(),
            Outcome::Answered(answer) => {
                status["status"] = "answered".into();
                status["answer"] = answer.clone();
            }
        }
        status
    }
}

fn text_at<'a>(args: &'a Value, spellings: [&str; 2]) -> Option<&'a str> {
    spellings.iter().find_map(|key| args[key].as_str())
}
