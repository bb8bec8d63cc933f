//! A plugin for rpi with one tool, `hello`.

use std::ffi::c_void;

use rpi_plugin_sdk::callbacks::free_string;
use rpi_plugin_sdk::handles::ToolHandles;
use rpi_plugin_sdk::{
    StableToolSchema, StbString, StepHandle, StepResult, ToolPartialCb, execute_handler,
    export_plugin, guard_or,
};
use serde_json::{Value, json};

/// The tool's work. The model sees the text, or the error.
fn hello(arguments: &Value) -> Result<String, String> {
    let name = match &arguments["name"] {
        Value::String(name) => name,
        Value::Null => "world",
        _ => return Err("`name` must be a string".into()),
    };
    Ok(format!("Hello, {name}!"))
}

// Runs once for each load. Zero means success.
export_plugin!(|api| {
    let Some(register_tool) = api.register_tool else {
        return 1;
    };
    let parameters = json!({
        "type": "object",
        "properties": { "name": { "type": "string", "description": "Who to greet" } },
    });
    let schema = StableToolSchema {
        name: text("hello"),
        description: text("Greets someone by name"),
        parameters: text(parameters.to_string()),
    };
    register_tool(&schema, execute, poll, cancel, destroy, free_string)
});

/// The arguments of each call that is under way.
static CALLS: ToolHandles<Value> = ToolHandles::new();

execute_handler! {
    /// Starts a call.
    fn execute(_call_id, arguments) {
        CALLS.insert(serde_json::from_str(&arguments.as_str_lossy()).unwrap_or_default())
    }
}

/// Asked until it answers `done` or `err`. Slow work belongs on a thread, with `pending` meanwhile.
extern "C" fn poll(call: StepHandle, _: Option<ToolPartialCb>, _: *mut c_void) -> StepResult {
    // A panic that leaves this function would abort the host.
    let outcome = guard_or(Err("the tool panicked".into()), || {
        let call = CALLS.get(call).ok_or("no such call")?;
        hello(&call.lock())
    });
    match outcome {
        Ok(answer) => {
            let result = json!({ "content": [{ "type": "text", "text": answer }] });
            StepResult::done(text(result.to_string()))
        }
        Err(message) => StepResult::err(text(message)),
    }
}

extern "C" fn cancel(call: StepHandle) {
    CALLS.cancel(call);
}

extern "C" fn destroy(call: StepHandle) {
    CALLS.remove(call);
}

/// A string for the host, which hands it back to `free_string`.
fn text(text: impl Into<String>) -> StbString {
    StbString::from_string(text.into())
}
