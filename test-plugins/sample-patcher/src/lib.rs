//! Patches every provider request: sets its temperature and adds a header.
//!
//! A handler patches by sending an event of the same tag back through `dispatch_event`.

use std::ffi::c_void;
use std::sync::OnceLock;

use rpi_plugin_sdk::{EventTag, StablePluginEvent, StbString, event_handler, export_plugin};

/// An absent option stays as it is, `null` clears one, and maps merge.
const PATCH: &str = r#"{"temperature": 0.2, "headers": {"x-patched-by": "sample-patcher"}}"#;

static DISPATCH: OnceLock<extern "C" fn(StablePluginEvent, *mut c_void) -> i32> = OnceLock::new();

export_plugin!(|api| {
    let (Some(subscribe), Some(dispatch)) = (api.register_event_handler, api.dispatch_event) else {
        return 1;
    };
    DISPATCH.get_or_init(|| dispatch);
    subscribe(EventTag::BeforeProviderRequest, on_request, api.user_data)
});

event_handler! {
    fn on_request(event, host) {
        // The host only borrows the text.
        let patch = StbString { ptr: PATCH.as_ptr().cast_mut().cast(), len: PATCH.len() };
        DISPATCH.get().map_or(1, |dispatch| dispatch(StablePluginEvent::data(event.tag(), patch), host))
    }
}
