//! The actions by which a plugin keeps its state in the session: `AppendEntry` and
//! `GetSessionBranch`.

use rpi_ext_actions::{ActionResult, BranchQuery};
use serde::Deserialize;
use serde_json::{Value, json};

use super::messages::{place_as_context, stored_message};
use crate::session::state::{Pending, State};
use crate::session::{EntryKind, Session};

/// The state of the history against which a guarded append was made.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Expected {
    session_id: String,
    leaf_id: Option<String>,
    /// The last entry of this type must be `entry_id`, or there must be none if that is missing.
    custom_type: Option<String>,
    entry_id: Option<String>,
}

impl Session {
    pub(super) async fn append_entry(&self, mut args: Value) -> ActionResult {
        let expected = Option::<Expected>::deserialize(&args["expected"])
            .map_err(|error| format!("`expected`: {error}"))?;
        let mut reply = match args["customType"].as_str().map(str::to_owned) {
            Some(custom_type) => {
                let mut state = self.state.lock();
                self.check(expected.as_ref(), &state)?;
                let data = args["data"].take();
                let id = state.append(EntryKind::Custom { custom_type, data });
                json!({"entryId": id.map_err(|error| error.to_string())?})
            }
            None => json!({"entryId": self.append_message(&args, expected.as_ref()).await?}),
        };
        if expected.is_some() {
            reply["scoped"] = true.into();
        }
        Ok(reply)
    }

    async fn append_message(
        &self,
        args: &Value,
        expected: Option<&Expected>,
    ) -> Result<String, String> {
        let message = args
            .get("message")
            .ok_or("append_entry requires `customType` or `message`")?;
        let outbox_key = args["outboxKey"]
            .as_str()
            .filter(|key| !key.is_empty())
            .map(str::to_owned);
        if expected.is_some() && outbox_key.is_none() {
            return Err("a message with `expected` needs an `outboxKey`".into());
        }
        let pending = Pending {
            outbox_key,
            ..Pending::new(stored_message(message)?)
        };
        let id = pending.id.clone();
        let placed = {
            let mut state = self.state.lock();
            if let Some(earlier) = pending
                .outbox_key
                .as_ref()
                .and_then(|key| id_of_outbox_key(&state, key))
            {
                return Ok(earlier);
            }
            self.check(expected, &state)?;
            place_as_context(&mut state, pending)?
        };
        self.reply(placed).await.map(|_| id)
    }

    fn check(&self, expected: Option<&Expected>, state: &State) -> Result<(), String> {
        let Some(Expected {
            session_id,
            leaf_id,
            custom_type,
            entry_id,
        }) = expected
        else {
            return Ok(());
        };
        let is_last_of_type = |wanted: &String| {
            let mut newest_first = state.history.entries().iter().rev();
            let last = newest_first.find(|entry| entry.custom_type() == Some(wanted));
            last.map(|entry| &entry.id) == entry_id.as_ref()
        };
        let holds = *session_id == self.id
            && leaf_id.as_deref() == state.history.leaf_id()
            && custom_type.as_ref().is_none_or(is_last_of_type);
        holds.then_some(()).ok_or_else(|| {
            "the session has changed since `expected` was read; read it again".into()
        })
    }

    pub(super) fn session_branch(&self, args: &Value) -> ActionResult {
        let query = BranchQuery::parse(args)?;
        let state = self.state.lock();
        let entries = query.select(state.history.entries(), |entry| {
            (entry.seq, entry.custom_type())
        });
        Ok(json!({
            "entries": entries,
            "count": entries.len(),
            "filtered": true,
            "sessionId": self.id,
            "leafId": state.history.leaf_id(),
            "scopedAppend": true,
        }))
    }
}

fn id_of_outbox_key(state: &State, key: &String) -> Option<String> {
    let saved = state
        .history
        .entries()
        .iter()
        .filter_map(|entry| match &entry.kind {
            EntryKind::Message { outbox_key, .. } => Some((&entry.id, outbox_key)),
            _ => None,
        });
    let waiting = state
        .after_turn
        .iter()
        .map(|pending| (&pending.id, &pending.outbox_key));
    let (id, _) = saved
        .chain(waiting)
        .find(|(_, other)| other.as_ref() == Some(key))?;
    Some(id.clone())
}
