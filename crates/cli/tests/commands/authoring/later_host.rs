//! A guard's reason on a host that has transforms, and ignores `dispatch_event`.

use std::ffi::c_void;
use std::sync::OnceLock;

use rpi_plugin_sdk::{
    EVENT_HANDLER_ABORT, EventHandlerFn, EventTag, FreeStringFn, PluginApi, StablePluginEvent,
    StbString, StbStringRef,
};
use serde_json::{Value, json};

type Transform = extern "C" fn(StbStringRef, *mut StbString, *mut c_void) -> i32;

static GUARD: OnceLock<(EventHandlerFn, usize)> = OnceLock::new();
static TRANSFORM: OnceLock<(Transform, FreeStringFn, usize)> = OnceLock::new();

extern "C" fn accept() -> i32 {
    0
}

extern "C" fn subscribe(_: EventTag, handler: EventHandlerFn, data: *mut c_void) -> i32 {
    GUARD.set((handler, data as usize)).is_err().into()
}

extern "C" fn add_transform(call: Transform, free: FreeStringFn, data: *mut c_void) -> i32 {
    TRANSFORM.set((call, free, data as usize)).is_err().into()
}

fn lend(text: &str) -> StbString {
    let (ptr, len) = (text.as_ptr().cast_mut().cast(), text.len());
    StbString { ptr, len }
}

#[test]
fn the_reason_goes_through_a_transform() {
    let user = crate::user::User::new();
    user.ok(&["new", "reasoned"]);
    let guard = r#"plugin.guard(|_, _| Ok(rpi::Verdict::Block("too bold".into())));"#;
    let source = format!("mod rpi; fn register(plugin: &mut rpi::Plugin) {{ {guard} }}");
    user.write("reasoned/src/lib.rs", &source);
    let report = user.ok(&["check", "reasoned", "--json", "--only", "imports"]);
    let report: Value = serde_json::from_str(&report).unwrap();

    // The table of a later host has 27 words, and the transforms' registrar is the 24th.
    let mut table = [accept as *const () as usize; 27];
    table[std::mem::offset_of!(PluginApi, register_event_handler) / 8] =
        subscribe as *const () as usize;
    table[23] = add_transform as *const () as usize;
    table[0] =
        rpi_plugin_sdk::RPI_PLUGIN_ABI_VERSION_UNIFIED as usize | (size_of_val(&table) << 32);
    // SAFETY: the library is the kit's, whose entry point has this type. Every slot of the table is
    // a function, and in the C ABI one may ignore its arguments. The library is never unloaded.
    let status = unsafe {
        let library = libloading::Library::new(report["library"].as_str().unwrap()).unwrap();
        let library = Box::leak(Box::new(library));
        let register = library.get::<extern "C" fn(*const usize) -> i32>(b"rpi_plugin_register");
        register.unwrap()(table.as_ptr())
    };
    assert_eq!(status, 0);

    let (guard, data) = *GUARD.get().unwrap();
    let call =
        StablePluginEvent::tool_call(EventTag::ToolCall, lend("one"), lend("rm"), lend("{}"));
    assert_eq!(guard(call, data as *mut c_void), EVENT_HANDLER_ABORT);
    let (transform, free, data) = *TRANSFORM.get().unwrap();
    for (id, expected) in [("other", Value::Null), ("one", "blocked: too bold".into())] {
        let content = json!([{"type": "text", "text": "blocked"}]);
        let input = json!({"toolCallId": id, "content": content, "isError": true}).to_string();
        let mut output = StbString::empty();
        transform(
            StbStringRef::from_str(&input),
            &mut output,
            data as *mut c_void,
        );
        // SAFETY: the plugin has written a string that is ours to free with `free`.
        let output =
            unsafe { rpi_plugin_sdk::callbacks::OwnedString::from_raw(output, Some(free)) };
        let changes: Value = serde_json::from_str(&output.as_str_lossy()).unwrap();
        assert_eq!(changes["content"][0]["text"], expected);
    }
}
