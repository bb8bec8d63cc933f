//! A polled tool that reports progress: `count {"to": 3}`.
//!
//! The host calls `execute` once, `poll` until it is done, perhaps `cancel`, and then `destroy`.

use std::ffi::c_void;
use std::time::{Duration, Instant};

use rpi_plugin_sdk::callbacks::free_string;
use rpi_plugin_sdk::handles::ToolHandles;
use rpi_plugin_sdk::{
    StableToolSchema, StbString, StepHandle, StepResult, ToolPartialCb, execute_handler,
    export_plugin,
};
use serde_json::{Value, json};

const STEP: Duration = Duration::from_millis(100);

struct Count {
    target: u64,
    reached: u64,
    next_step: Instant,
}

static CALLS: ToolHandles<Count> = ToolHandles::new();

export_plugin!(|api| {
    let parameters = json!({
        "type": "object",
        "properties": {"to": {"type": "integer", "minimum": 1}},
    });
    let schema = StableToolSchema {
        name: StbString::from_string("count".into()),
        description: StbString::from_string("Counts up to a number, slowly".into()),
        parameters: StbString::from_string(parameters.to_string()),
    };
    api.register_tool.map_or(1, |register| {
        register(&schema, execute, poll, cancel, destroy, free_string)
    })
});

execute_handler! {
    fn execute(_call_id, arguments) {
        let arguments: Value = serde_json::from_str(&arguments.as_str_lossy()).unwrap_or_default();
        let target = arguments["to"].as_u64().unwrap_or(3);
        CALLS.insert(Count { target, reached: 0, next_step: Instant::now() })
    }
}

/// Returns at once: a poll that blocks cannot be cancelled.
extern "C" fn poll(handle: StepHandle, _: Option<ToolPartialCb>, _: *mut c_void) -> StepResult {
    let Some(call) = CALLS.get(handle) else {
        return StepResult::err(StbString::from_string("unknown call".into()));
    };
    let mut count = call.lock();
    if Instant::now() < count.next_step {
        return StepResult::pending(StbString::empty());
    }
    if count.reached == count.target {
        return StepResult::done(text(&format!("counted to {}", count.target)));
    }
    count.reached += 1;
    count.next_step += STEP;
    StepResult::pending(text(&format!("{} of {}", count.reached, count.target)))
}

extern "C" fn cancel(handle: StepHandle) {
    CALLS.cancel(handle);
}

extern "C" fn destroy(handle: StepHandle) {
    CALLS.remove(handle);
}

fn text(text: &str) -> StbString {
    StbString::from_string(json!({"content": [{"type": "text", "text": text}]}).to_string())
}
