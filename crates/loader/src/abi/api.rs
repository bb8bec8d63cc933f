//! The table of functions that a plugin gets.

use std::mem;

use rpi_ext_registry::host_free_string;
use rpi_plugin_sdk::{PluginApi, RPI_PLUGIN_ABI_VERSION_UNIFIED};

use super::later::{self, LaterSlots};
use super::lenient::{lenient2, lenient3, lenient4, lenient6, lenient7};
use super::{action, as_pointer, event, registrars};

/// The table of SDK 0.16, followed by the slots of later SDKs.
#[repr(C)]
pub(super) struct Table {
    pub(super) api: PluginApi,
    later: LaterSlots,
}

// Later plugins look for their slots at fixed offsets, which a longer `PluginApi` would move.
#[cfg(target_pointer_width = "64")]
const _: () = assert!(mem::offset_of!(Table, later) == 176 && size_of::<Table>() == 216);

/// Makes one plugin's table, which is never freed because plugins keep the pointer.
///
/// `handle` identifies the plugin in runtime actions, and is 0 if it has no bridge.
pub(super) fn table(handle: usize) -> *const PluginApi {
    Box::into_raw(Box::new(slots(handle))).cast()
}

pub(super) fn slots(handle: usize) -> Table {
    let api = PluginApi {
        abi_version: RPI_PLUGIN_ABI_VERSION_UNIFIED,
        struct_size: size_of::<Table>() as u32,
        free_string: host_free_string,
        user_data: as_pointer(handle),
        runtime_action: match handle {
            0 => action::no_bridge,
            _ => action::runtime_action,
        },
        declare: Some(registrars::declare),
        register_flag: Some(registrars::flag),
        register_shortcut: Some(registrars::shortcut),
        register_tool_prompt: Some(registrars::tool_prompt),
        dispatch_event: lenient2(event::dispatch_event),
        register_tool: lenient6(registrars::tool),
        register_tool_with_wake: lenient7(registrars::tool_with_wake),
        register_command: lenient3(registrars::command),
        register_provider: lenient6(registrars::provider),
        register_streaming_provider: lenient6(registrars::streaming_provider),
        register_oauth_provider: lenient4(registrars::oauth_provider),
        register_message_renderer: lenient4(registrars::message_renderer),
        register_markdown_transformer: lenient4(registrars::markdown_transformer),
        register_entry_renderer: lenient4(registrars::entry_renderer),
        register_event_handler: lenient3(registrars::event_handler),
        register_resources_discover: lenient3(registrars::resources_discover),
        register_before_agent_start: lenient3(registrars::before_agent_start),
        register_plugin_lifecycle: lenient3(registrars::lifecycle),
    };
    let later = later::SLOTS;
    Table { api, later }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_slot_is_filled() {
        let api = table(1);
        let words = size_of::<Table>() / size_of::<usize>();
        // SAFETY: the table is two `u32`s and then pointers, with no padding.
        let words = unsafe { std::slice::from_raw_parts(api.cast::<usize>(), words) };
        assert!(!words.contains(&0));
    }
}
