//! The five slots that SDKs after 0.16 add to the end of the table.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use rpi_ext_registry::seam::{Fault, JsonCallback, Reply};
use rpi_ext_registry::{Descriptor, Target};
use rpi_plugin_sdk::{FreeStringFn, StbString, StbStringRef};
use tokio_util::sync::CancellationToken;

use super::Opaque;
use super::callback::JsonFn;
use super::registrars::{required, with_status_1};
use super::registration::registrar;
use super::strings::{self, with_out};

type OAuthFn = extern "C" fn(StbStringRef, *const Control, *mut StbString, *mut c_void) -> i32;
type Register = extern "C" fn(Option<JsonFn>, Option<FreeStringFn>, *mut c_void) -> i32;
type RegisterNamed<F> = extern "C" fn(StbStringRef, F, Option<FreeStringFn>, *mut c_void) -> i32;

#[repr(C)]
pub(super) struct LaterSlots {
    register_oauth_provider_cancellable: RegisterNamed<Option<OAuthFn>>,
    register_tool_result: Register,
    register_autocomplete_provider: Register,
    register_command_completions: RegisterNamed<Option<JsonFn>>,
    register_argument_suggester: RegisterNamed<Option<JsonFn>>,
}

pub(super) const SLOTS: LaterSlots = LaterSlots {
    register_oauth_provider_cancellable: oauth_provider,
    register_tool_result: tool_result,
    register_autocomplete_provider: autocomplete_provider,
    register_command_completions: command_completions,
    register_argument_suggester: argument_suggester,
};

/// What a cancellable OAuth step is lent, so that it can ask whether it should stop.
#[repr(C)]
struct Control {
    struct_size: u32,
    is_cancelled: extern "C" fn(*mut c_void) -> i32,
    user_data: *mut c_void,
}

struct CancellableOAuth {
    call: OAuthFn,
    free: FreeStringFn,
    data: Opaque,
}

impl JsonCallback for CancellableOAuth {
    fn call(&self, input: &str, abandoned: &CancellationToken) -> Result<Reply, Fault> {
        extern "C" fn is_cancelled(token: *mut c_void) -> i32 {
            // SAFETY: the plugin passes the `user_data` below, and only during the call.
            let token = unsafe { token.cast::<CancellationToken>().as_ref() };
            token.is_none_or(CancellationToken::is_cancelled).into()
        }
        let control = Control {
            struct_size: size_of::<Control>() as u32,
            is_cancelled,
            user_data: ptr::from_ref(abandoned).cast_mut().cast(),
        };
        let call = |out| (self.call)(StbStringRef::from_str(input), &control, out, self.data.0);
        // SAFETY: the plugin registered `free` for the output of `call`.
        unsafe { with_out(Some(self.free), call) }
    }
}

extern "C" fn oauth_provider(
    manifest: StbStringRef,
    call: Option<OAuthFn>,
    free: Option<FreeStringFn>,
    data: *mut c_void,
) -> i32 {
    registrar("register_oauth_provider_cancellable", |r| {
        // SAFETY: the plugin lends the manifest for this call, and it is copied here.
        let manifest = unsafe { strings::exact(manifest) }?;
        let callback = Arc::new(CancellableOAuth {
            call: required(call)?,
            free: r.deallocator(free)?,
            data: Opaque(data),
        });
        let descriptor = Descriptor::OAuthProvider {
            manifest: manifest.into(),
        };
        r.add(descriptor, Target::Json(callback))
            .map_err(with_status_1)
    })
}

extern "C" fn tool_result(
    call: Option<JsonFn>,
    free: Option<FreeStringFn>,
    data: *mut c_void,
) -> i32 {
    let describe = || Ok(Descriptor::ResultTransform);
    register("register_tool_result", describe, call, free, data)
}

extern "C" fn autocomplete_provider(
    call: Option<JsonFn>,
    free: Option<FreeStringFn>,
    data: *mut c_void,
) -> i32 {
    let describe = || Ok(Descriptor::Autocomplete);
    register("register_autocomplete_provider", describe, call, free, data)
}

extern "C" fn command_completions(
    command: StbStringRef,
    call: Option<JsonFn>,
    free: Option<FreeStringFn>,
    data: *mut c_void,
) -> i32 {
    let describe = || {
        // SAFETY: the plugin lends the name for this call, and it is copied here.
        let command = unsafe { strings::exact(command) }?.to_owned();
        Ok(Descriptor::CommandCompletions { command })
    };
    register("register_command_completions", describe, call, free, data)
}

extern "C" fn argument_suggester(
    command: StbStringRef,
    call: Option<JsonFn>,
    free: Option<FreeStringFn>,
    data: *mut c_void,
) -> i32 {
    let describe = || {
        // SAFETY: the plugin lends the name for this call, and it is copied here.
        let command = unsafe { strings::exact(command) }?.to_owned();
        Ok(Descriptor::ArgumentSuggester { command })
    };
    register("register_argument_suggester", describe, call, free, data)
}

fn register(
    slot: &str,
    describe: impl FnOnce() -> Result<Descriptor, String>,
    call: Option<JsonFn>,
    free: Option<FreeStringFn>,
    data: *mut c_void,
) -> i32 {
    registrar(slot, |r| {
        let target = r.json(call, free, data)?;
        Ok(r.registry.register(&r.plugin, describe()?, target)?)
    })
}
