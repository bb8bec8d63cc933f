//! What a plugin puts on screen reaches `rpi` with its colours, and with no other command for the
//! terminal.

use std::sync::Arc;

use async_trait::async_trait;
use rpi_extensions::{ActionResult, RuntimeActionHost, host_free_string};
use rpi_plugin_sdk::callbacks::OwnedString;
use rpi_plugin_sdk::{RenderFn, StbString, StbStringRef};
use serde_json::{Value, json};
use testing::{Journal, declare_model};

use crate::fixture::{Fixture, play, snapshot};

tests!(
    actions_cannot_command_it,
    answers_and_names_cannot_command_it
);

const SENT: &str = "\x1b[32mok\x1b[0m \x1b]2;title\x07";
const SHOWN: &str = "\x1b[32mok\x1b[0m \\u{1b}]2;title\\u{7}";

async fn actions_cannot_command_it(fixture: &Fixture) {
    struct Notes(Arc<Journal>);
    impl Notes {
        fn note(&self, texts: &[&Value]) -> ActionResult {
            texts
                .iter()
                .for_each(|text| self.0.note(text.as_str().unwrap()));
            Ok(Value::Null)
        }
    }
    #[async_trait]
    impl RuntimeActionHost for Notes {
        async fn set_session_name(&self, args: Value) -> ActionResult {
            self.note(&[&args["name"]])
        }
        async fn send_user_message(&self, args: Value) -> ActionResult {
            self.note(&[&args["text"]])
        }
        async fn send_message(&self, args: Value) -> ActionResult {
            self.note(&[&args["content"], &args["details"]])
        }
        async fn append_entry(&self, args: Value) -> ActionResult {
            self.note(&[&args["data"]])
        }
    }
    let notes = Arc::new(Notes(fixture.journal.clone()));
    let host = fixture.with(json!([["command", "do"]])).actions(notes);
    let host = host.load().await;
    let bridge = host.bridge();
    bridge.ui_dialog_mailbox().attach();
    let steps = json!([
        ["action", "SetStatus", {"key": "k", "value": SENT}],
        ["action", "SetEditorText", {"text": SENT}],
        ["action", "UiDialog", {"requestId": "q", "ui": {"kind": "input", "title": SENT}}],
        ["action", "SetSessionName", {"name": SENT}],
        ["action", "SendUserMessage", {"text": SENT}],
        ["action", "SendMessage", {"content": SENT, "details": SENT}],
        ["action", "AppendEntry", {"data": SENT}],
    ]);
    play(&host, steps).await.unwrap();
    let dialog = bridge.ui_dialog_mailbox().take_pending().unwrap();
    assert_eq!(dialog.ui["title"], SHOWN);
    assert_eq!(bridge.extension_status_mailbox().get("k").unwrap(), SHOWN);
    let edit = bridge.editor_text_mailbox().take_pending().unwrap();
    assert_eq!(edit.text, SHOWN);
    // What the plugin stores for itself stays exact.
    assert_eq!(fixture.journal.lines(), [SHOWN, SHOWN, SHOWN, SENT, SENT]);
}

async fn answers_and_names_cannot_command_it(fixture: &Fixture) {
    let mut models = declare_model("flow");
    models[1]["providers"][0]["models"][0]["name"] = SENT.into();
    let steps = json!([
        ["command", "do"], ["command", SENT], ["stream", "flow"], models,
        ["oauth", {"id": "login", "name": SENT}],
        ["entry_renderer", "json", [["out", {"lines": [SENT]}]]],
    ]);
    let host = fixture.load(steps).await;
    let snapshot = snapshot(&host);
    assert_eq!(snapshot.commands()[1].name, SHOWN);
    assert_eq!(host.models()[0].name, SHOWN);
    assert_eq!(snapshot.oauth_providers()[0].manifest["name"], SHOWN);

    let call_as_rpi = |callback: RenderFn, user_data, input: Value| {
        let (input, mut out) = (input.to_string(), StbString::empty());
        callback(StbStringRef::from_str(&input), &raw mut out, user_data);
        // SAFETY: the host has given the output up.
        let output = unsafe { OwnedString::from_raw(out, Some(host_free_string)) };
        output.as_str_lossy().into_owned()
    };
    let (renderer, command) = (&snapshot.renderers()[0], &snapshot.commands()[0]);
    let rendered = call_as_rpi(renderer.render_fn, renderer.user_data, json!({}));
    assert_eq!(rendered, json!({"lines": [SHOWN]}).to_string());
    let plain = json!({"args": json!([["out", SENT]]).to_string()});
    assert_eq!(
        call_as_rpi(command.handler, command.user_data, plain),
        SHOWN
    );
}
