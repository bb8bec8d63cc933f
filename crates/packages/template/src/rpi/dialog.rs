//! Questions for the user.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use serde_json::{Value, json};

use super::context::Caller;
use super::{Action, Context, Result};

/// The ABI has no way to wait for an answer, so the host is asked this often.
const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// Each question waits for its answer, and fails where there is no user, as under `rpi --print`.
impl Context {
    /// Lets the user choose one of `options`. Returns `None` if they dismiss the question.
    pub fn select(&self, question: &str, options: &[impl AsRef<str>]) -> Result<Option<String>> {
        let options: Vec<_> = options.iter().map(AsRef::as_ref).collect();
        if options.is_empty() {
            return Err("there is nothing to choose from".into());
        }
        self.ask("selector", question, &options)
    }

    /// Asks for yes or no. Dismissing the question counts as no, and so does a stray Enter,
    /// because hosts preselect the first option.
    pub fn confirm(&self, question: &str) -> Result<bool> {
        Ok(self.select(question, &["No", "Yes"])?.as_deref() == Some("Yes"))
    }

    /// Asks for a line of text. Returns `None` if the user dismisses the question.
    pub fn input(&self, question: &str) -> Result<Option<String>> {
        self.ask("input", question, &[])
    }

    fn ask(&self, kind: &str, question: &str, options: &[&str]) -> Result<Option<String>> {
        let tool_call_id = match &self.caller {
            Caller::Command(channel) => {
                return channel.ask(json!({ "kind": kind, "title": question, "items": options }));
            }
            Caller::Tool(call) => Some(&call.id),
            Caller::Guard { tool_call_id } => Some(tool_call_id),
            // `rpi` reads no key and draws nothing until the shortcut has returned.
            Caller::Shortcut => return Err("a shortcut can ask only inside `cx.spawn`".into()),
            Caller::Other => None,
        };
        // Some hosts share ids among all plugins and loads, so the id is random.
        let id = format!("{:x}", RandomState::new().hash_one(question));
        // A tool call's own handle expires on cancellation, before the dialog could be closed.
        let request = |op: &str, mut arguments: Value| {
            (arguments["op"], arguments["requestId"]) = (op.into(), id.as_str().into());
            self.load.host.call(Action::UiDialog.into(), &arguments)
        };

        let ui = json!({ "kind": kind, "question": question, "options": options });
        let mut state = request("open", json!({ "toolCallId": tool_call_id, "ui": ui }))?;
        while state["status"] == "pending" {
            if let Err(cancelled) = self.sleep(POLL_INTERVAL) {
                // The host forgets a cancelled dialog only when it has been polled.
                let _ = request("cancel", json!({})).and_then(|_| request("poll", json!({})));
                return Err(cancelled);
            }
            state = request("poll", json!({}))?;
        }
        let answer = &state["answer"];
        let forms = [&answer["values"][0], &answer["value"], answer];
        Ok(forms.into_iter().find_map(Value::as_str).map(str::to_owned))
    }
}
