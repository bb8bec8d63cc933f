//! An observer: counts finished tool calls, shows the count as a status, and answers `/tally`.

use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use rpi_plugin_sdk::{
    EVENT_HANDLER_CONTINUE, EventTag, PluginApi, RuntimeActionId, StbStringRef, event_handler,
    export_plugin, string_handler,
};
use serde_json::json;

static HOST: Mutex<Option<PluginApi>> = Mutex::new(None);
static FINISHED: AtomicU64 = AtomicU64::new(0);

export_plugin!(|api| {
    // Replaced at every registration: a host may reload without resetting statics.
    *HOST.lock().unwrap() = Some(*api);
    let (Some(subscribe), Some(add_command)) = (api.register_event_handler, api.register_command)
    else {
        return 1;
    };
    let [name, help] =
        ["tally", "Says how many tool calls have finished"].map(StbStringRef::from_str);
    subscribe(EventTag::ToolExecutionEnd, on_tool_end, ptr::null_mut())
        | add_command(name, help, tally)
});

event_handler! {
    fn on_tool_end(event, _data) {
        if let Some(result) = event.tool_result() {
            FINISHED.fetch_add(1, Ordering::Relaxed);
            set_status(&format!("observed `{}`; {}", result.tool_name, summary()));
        }
        EVENT_HANDLER_CONTINUE
    }
}

string_handler! {
    fn tally(_input, output, _data) {
        output.write(json!({"kind": "message", "text": summary()}).to_string());
        0
    }
}

fn summary() -> String {
    format!("tool calls so far: {}", FINISHED.load(Ordering::Relaxed))
}

fn set_status(text: &str) {
    let Some(host) = *HOST.lock().unwrap() else {
        return;
    };
    let arguments = json!({"key": "observer", "value": text}).to_string();
    let (action, arguments) = (
        RuntimeActionId::SetStatus.into(),
        StbStringRef::from_str(&arguments),
    );
    (host.runtime_action)(action, arguments, ptr::null_mut(), host.user_data);
}
