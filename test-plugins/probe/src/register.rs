//! The steps that register something, and the callbacks that they register.

use std::ffi::c_void;
use std::mem::transmute;
use std::ptr;

use rpi_plugin_sdk::events::EventView;
use rpi_plugin_sdk::{
    ProviderStreamCompletionFn, ProviderStreamControl, ProviderStreamEmitFn, StablePluginEvent,
    StableToolSchema, StbString, StbStringRef,
};
use serde_json::{Value, json};

use crate::memory::{free, hand_over};
use crate::steps::{Scene, lend};
use crate::{host, tool};

type HandlerFn = extern "C" fn(StablePluginEvent, *mut c_void) -> i32;
type Subscribe = extern "C" fn(rpi_plugin_sdk::EventTag, HandlerFn, *mut c_void) -> i32;
type LenientSubscribe = extern "C" fn(u32, Option<HandlerFn>, *mut c_void) -> i32;

/// Most are `[step, name, script]`, with the script that the callback plays. Gives the status.
pub(crate) fn step(scene: &Scene, kind: &str, step: &Value) -> i32 {
    let (api, name_bytes) = (host(), scene.bytes(&step[1]));
    let (name, help) = (lend(&name_bytes), lend(b"help"));
    let script = |index: usize| Box::into_raw(Box::new(step[index].clone())).cast();
    // SAFETY: the types differ only in what they promise of their arguments.
    let subscribe = unsafe {
        transmute::<Option<Subscribe>, Option<LenientSubscribe>>(api.register_event_handler)
    }
    .unwrap();
    match kind {
        // The third is its parameters.
        "tool" | "wake_tool" => {
            let parameters = step.get(2).cloned().unwrap_or(json!({"type": "object"}));
            let schema = StableToolSchema {
                name: hand_over(name_bytes.clone()),
                description: hand_over("A scripted tool"),
                parameters: hand_over(scene.bytes(&parameters)),
            };
            tool::register(&api, &schema, kind == "wake_tool")
        }
        "null_schema" => tool::register(&api, ptr::null(), false),
        "prompt" => api.register_tool_prompt.unwrap()(name, lend(&scene.bytes(&step[2]))),
        // It plays the script that it is called with.
        "command" => api.register_command.unwrap()(name, help, command),
        "flag" => api.register_flag.unwrap()(name, help),
        "shortcut" => api.register_shortcut.unwrap()(name, help),
        "declare" => api.declare.unwrap()(name),
        // Its name is the tag's number.
        "handler" => subscribe(step[1].as_u64().unwrap() as u32, Some(handler), script(2)),
        "null_handler" => subscribe(0, None, ptr::null_mut()),
        "provider" => api.register_provider.unwrap()(
            name,
            help,
            lend(b"probe"),
            json_callback,
            free,
            script(2),
        ),
        "stream" => api.register_streaming_provider.unwrap()(
            name,
            help,
            lend(b"probe"),
            stream,
            free,
            script(2),
        ),
        // Its name is its manifest.
        "oauth" => api.register_oauth_provider.unwrap()(name, json_callback, free, script(2)),
        "message_renderer" => {
            api.register_message_renderer.unwrap()(name, json_callback, free, script(2))
        }
        "markdown" => {
            api.register_markdown_transformer.unwrap()(name, json_callback, free, script(2))
        }
        "entry_renderer" => {
            api.register_entry_renderer.unwrap()(name, json_callback, free, script(2))
        }
        // These have scripts and no name.
        "discover" => api.register_resources_discover.unwrap()(discover, free, script(1)),
        "before_agent_start" => {
            api.register_before_agent_start.unwrap()(json_callback, free, script(1))
        }
        "lifecycle" => {
            let both = Box::into_raw(Box::new(step.clone())).cast();
            api.register_plugin_lifecycle.unwrap()(begin, finish, both)
        }
        _ => crate::later::step(scene, kind, step),
    }
}

pub(crate) fn script_at(data: *mut c_void) -> &'static Value {
    // SAFETY: `step` leaked it.
    unsafe { &*data.cast() }
}

pub(crate) fn read(text: StbStringRef) -> String {
    // SAFETY: the host lends it for the call.
    unsafe { text.as_str() }.to_owned()
}

pub(crate) fn answer(scene: Scene, script: &Value, out: *mut StbString) -> i32 {
    let mut scene = scene.play(script);
    // SAFETY: the host lends it for the call.
    unsafe { out.write(scene.take_output()) };
    scene.status
}

pub(crate) fn with_input(input: String) -> Scene {
    Scene {
        input,
        ..Scene::default()
    }
}

pub(crate) extern "C" fn json_callback(
    input: StbStringRef,
    out: *mut StbString,
    script: *mut c_void,
) -> i32 {
    answer(with_input(read(input)), script_at(script), out)
}

extern "C" fn command(input: StbStringRef, out: *mut StbString, handle: *mut c_void) -> i32 {
    if handle != host().user_data {
        crate::journal::violation("a command did not get its plugin's handle");
    }
    let call: Value = serde_json::from_str(&read(input)).unwrap();
    let script = serde_json::from_str(call["args"].as_str().unwrap()).unwrap_or_default();
    answer(with_input(read(input)), &script, out)
}

extern "C" fn discover(
    cwd: StbStringRef,
    reason: StbStringRef,
    out: *mut StbString,
    script: *mut c_void,
) -> i32 {
    answer(
        with_input(format!("{} {}", read(cwd), read(reason))),
        script_at(script),
        out,
    )
}

extern "C" fn stream(
    request: StbStringRef,
    emit: Option<ProviderStreamEmitFn>,
    to: *mut c_void,
    control: *const ProviderStreamControl,
    _: Option<ProviderStreamCompletionFn>,
    _: *mut c_void,
    out: *mut StbString,
    script: *mut c_void,
) -> i32 {
    // SAFETY: the host lends it for the call.
    let stream = Some((emit.unwrap(), to as usize, unsafe { *control }));
    let request = read(request);
    // Without a script of its own, it plays the request's system prompt.
    let prompted = || {
        let request: Value = serde_json::from_str(&request).ok()?;
        serde_json::from_str::<Value>(request["context"]["systemPrompt"].as_str()?).ok()
    };
    let prompted = script_at(script).is_null().then(prompted).flatten();
    answer(
        Scene {
            stream,
            ..with_input(request)
        },
        prompted.as_ref().unwrap_or(script_at(script)),
        out,
    )
}

/// The input is the event's strings, with spaces between.
extern "C" fn handler(event: StablePluginEvent, script: *mut c_void) -> i32 {
    // SAFETY: the host lends it for the call.
    let event = unsafe { EventView::from_raw(&event) };
    let call = event
        .tool_call()
        .map(|c| format!("{} {} {}", c.tool_call_id, c.tool_name, c.params));
    let result = event.tool_result().map(|r| {
        format!(
            "{} {} {} {}",
            r.tool_call_id, r.tool_name, r.result, r.is_error
        )
    });
    let input = call
        .or(result)
        .or(event.message_text())
        .or(event.data_text());
    Scene {
        tag: Some(event.tag()),
        ..with_input(input.unwrap_or_default())
    }
    .play(script_at(script))
    .status
}

extern "C" fn begin(scripts: *mut c_void) {
    Scene::default().play(&script_at(scripts)[1]);
}

extern "C" fn finish(scripts: *mut c_void) -> i32 {
    Scene::default().play(&script_at(scripts)[2]).status
}
