//! Lets a slot of the table hold a function that trusts its arguments less than the SDK's type does.
//!
//! The SDK declares function pointers that cannot be null and tags that cannot be unknown. A faulty
//! plugin can pass either, so our functions take `Option`, `u32` and `MaybeUninit` in their place.

use std::mem::{self, MaybeUninit};

use rpi_plugin_sdk::{
    EventHandlerFn, EventTag, FreeStringFn, PluginFinishShutdownFn, ProviderStreamRequestFn,
    ResourcesDiscoverFn, StablePluginEvent, ToolCancelFn, ToolExecuteFn, ToolPollFn,
    ToolSetWakerFn,
};

use super::callback::JsonFn;
use super::event::HandlerFn;
use super::tool::PollFn;

/// A type that a function can receive where its caller passes a `Declared`.
///
/// # Safety
/// Both types are passed alike, and every `Declared` is a valid `Self`.
pub(super) unsafe trait Accepts<Declared> {}

// SAFETY: it is the same type.
unsafe impl<T> Accepts<T> for T {}
// SAFETY: `EventTag` is `repr(u32)`.
unsafe impl Accepts<EventTag> for u32 {}
// SAFETY: `MaybeUninit<T>` is passed as `T` is, and holds any bytes.
unsafe impl Accepts<StablePluginEvent> for MaybeUninit<StablePluginEvent> {}
// SAFETY: `Option<fn>` is passed as `fn` is, and `PollFn` only wraps the result in `MaybeUninit`.
unsafe impl Accepts<ToolPollFn> for Option<PollFn> {}
// SAFETY: likewise, and `HandlerFn` only wraps the event, which we always fill in.
unsafe impl Accepts<EventHandlerFn> for Option<HandlerFn> {}

macro_rules! nullable {
    ($($function:ty),+) => {
        // SAFETY: `Option<fn>` is passed as `fn` is.
        $(unsafe impl Accepts<$function> for Option<$function> {})+
    };
}

// Several of the SDK's aliases name the same type, and each type is listed once.
nullable!(
    FreeStringFn,
    JsonFn,
    PluginFinishShutdownFn,
    ProviderStreamRequestFn,
    ResourcesDiscoverFn,
    ToolCancelFn,
    ToolExecuteFn,
    ToolSetWakerFn
);

macro_rules! lenient_function {
    ($name:ident: $($ours:ident $declared:ident),+) => {
        /// Gives `function` the type of its slot. This compiles only if each argument suits the slot's.
        pub(super) fn $name<$($ours: Accepts<$declared>, $declared),+>(
            function: extern "C" fn($($ours),+) -> i32,
        ) -> Option<extern "C" fn($($declared),+) -> i32> {
            // SAFETY: both are function pointers, and by `Accepts` each argument arrives intact.
            Some(unsafe {
                mem::transmute::<extern "C" fn($($ours),+) -> i32, extern "C" fn($($declared),+) -> i32>(function)
            })
        }
    };
}

// The number is that of the arguments.
lenient_function!(lenient2: A A2, B B2);
lenient_function!(lenient3: A A2, B B2, C C2);
lenient_function!(lenient4: A A2, B B2, C C2, D D2);
lenient_function!(lenient6: A A2, B B2, C C2, D D2, E E2, F F2);
lenient_function!(lenient7: A A2, B B2, C C2, D D2, E E2, F F2, G G2);
