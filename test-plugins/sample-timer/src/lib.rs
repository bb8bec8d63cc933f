//! A wake tool: `timer {"ms": 200}`. Its thread wakes the host, which does not poll meanwhile.

use std::ffi::c_void;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use rpi_plugin_sdk::callbacks::free_string;
use rpi_plugin_sdk::handles::ToolHandles;
use rpi_plugin_sdk::{
    StableToolSchema, StbString, StepHandle, StepResult, ToolPartialCb, ToolWakeCb,
    execute_handler, export_plugin,
};
use serde_json::{Value, json};

#[derive(Default)]
struct Timer {
    has_rung: bool,
    /// The host's callback and its argument.
    waker: Option<(ToolWakeCb, usize)>,
    /// Dropping the sender stops the thread.
    thread: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

static CALLS: ToolHandles<Timer> = ToolHandles::new();

export_plugin!(|api| {
    let parameters = json!({
        "type": "object",
        "properties": {"ms": {"type": "integer", "minimum": 0}},
    });
    let schema = StableToolSchema {
        name: StbString::from_string("timer".into()),
        description: StbString::from_string("Waits for some milliseconds".into()),
        parameters: StbString::from_string(parameters.to_string()),
    };
    api.register_tool_with_wake.map_or(1, |register| {
        register(
            &schema,
            execute,
            poll,
            cancel,
            destroy,
            free_string,
            set_waker,
        )
    })
});

execute_handler! {
    fn execute(_call_id, arguments) {
        let arguments: Value = serde_json::from_str(&arguments.as_str_lossy()).unwrap_or_default();
        start(Duration::from_millis(arguments["ms"].as_u64().unwrap_or(200)))
    }
}

fn start(time: Duration) -> StepHandle {
    let handle = CALLS.insert(Timer::default());
    let call = CALLS.get(handle).expect("just inserted");
    let (for_thread, (stop, stopped)) = (call.clone(), mpsc::channel());
    let thread = thread::spawn(move || {
        if stopped.recv_timeout(time) == Err(RecvTimeoutError::Timeout) {
            // Under the lock, so that no wake follows the removal of the waker.
            let mut timer = for_thread.lock();
            timer.has_rung = true;
            if let Some((wake, argument)) = timer.waker {
                wake(argument as *mut c_void);
            }
        }
    });
    call.lock().thread = Some((stop, thread));
    handle
}

/// The host polls once after this, so a timer that has already rung needs no wake.
extern "C" fn set_waker(handle: StepHandle, wake: Option<ToolWakeCb>, argument: *mut c_void) {
    if let Some(call) = CALLS.get(handle) {
        call.lock().waker = wake.map(|wake| (wake, argument as usize));
    }
}

extern "C" fn poll(handle: StepHandle, _: Option<ToolPartialCb>, _: *mut c_void) -> StepResult {
    if CALLS.get(handle).is_some_and(|call| !call.lock().has_rung) {
        return StepResult::pending(StbString::empty());
    }
    let result = json!({"content": [{"type": "text", "text": "time is up"}]});
    StepResult::done(StbString::from_string(result.to_string()))
}

/// `destroy` follows, and stops the thread.
extern "C" fn cancel(_: StepHandle) {}

extern "C" fn destroy(handle: StepHandle) {
    let thread = CALLS
        .remove(handle)
        .and_then(|call| call.lock().thread.take());
    if let Some((stop, thread)) = thread {
        drop(stop);
        let _ = thread.join();
    }
}
