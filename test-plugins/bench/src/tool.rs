//! Both tools. Only the wake tool is given a waker.

use std::ffi::c_void;
use std::path::Path;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{fs, mem};

use libloading::Library;
use rpi_plugin_sdk::{
    FreeStringFn, RuntimeActionId, StbString, StbStringRef, StepHandle, StepResult, ToolPartialCb,
    ToolWakeCb,
};

use crate::{HOST, UPDATE_BYTES, order};

static OPEN_CALLS: AtomicUsize = AtomicUsize::new(0);
/// 16,384 lines of 64 bytes.
static MEBIBYTE: LazyLock<String> =
    LazyLock::new(|| result(&format!("{}\\n", "x".repeat(63)).repeat(1 << 14)));

struct Call {
    work: Work,
    waker: Option<(ToolWakeCb, *mut c_void)>,
}

enum Work {
    Answer(String),
    Steps { left: usize },
    ReadyAt(Instant),
    Idle { has_reported: bool },
}

pub(crate) extern "C" fn execute(
    id: StbStringRef,
    arguments: StbString,
    free: Option<FreeStringFn>,
) -> StepHandle {
    let argument_bytes = arguments.len;
    // SAFETY: the host lends `id` for this call, and gives up `arguments`, to be freed by `free`.
    let id = unsafe {
        arguments.free_with(free);
        id.as_str()
    };
    let number = |number: usize| Work::Answer(result(&number.to_string()));
    let work = match order(id) {
        ("steps", left) => Work::Steps { left },
        ("micros", n) => Work::ReadyAt(Instant::now() + Duration::from_micros(n as u64)),
        ("idle", _) => Work::Idle {
            has_reported: false,
        },
        ("mebibyte", _) => Work::Answer(MEBIBYTE.clone()),
        ("argument-bytes", _) => number(argument_bytes),
        ("open-calls", _) => number(OPEN_CALLS.load(Ordering::Relaxed)),
        ("update-bytes", _) => number(UPDATE_BYTES.swap(0, Ordering::Relaxed)),
        ("statuses", count) => number((1..=count).filter(|n| set_status(*n)).count()),
        _ => match id.strip_prefix("copy-and-open ") {
            Some(folder) => number(copy_and_open(folder.as_ref())),
            None => Work::Answer(result("done")),
        },
    };
    OPEN_CALLS.fetch_add(1, Ordering::Relaxed);
    Box::into_raw(Box::new(Call { work, waker: None })).cast()
}

pub(crate) extern "C" fn set_waker(
    handle: StepHandle,
    wake: Option<ToolWakeCb>,
    data: *mut c_void,
) {
    // SAFETY: `execute` made the handle, and calls on it never overlap.
    unsafe { &mut *handle.cast::<Call>() }.waker = wake.map(|wake| (wake, data));
}

pub(crate) extern "C" fn poll(
    handle: StepHandle,
    _: Option<ToolPartialCb>,
    _: *mut c_void,
) -> StepResult {
    // SAFETY: as in `set_waker`.
    let call = unsafe { &mut *handle.cast::<Call>() };
    let progress = match &mut call.work {
        Work::Answer(text) => return StepResult::done(StbString::from_string(mem::take(text))),
        Work::Steps { left: left @ 1.. } => {
            *left -= 1;
            call.waker.inspect(|(wake, data)| wake(*data));
            result("step")
        }
        Work::ReadyAt(time) if Instant::now() < *time => String::new(),
        Work::Idle { has_reported } => match mem::replace(has_reported, true) {
            false => result("started"),
            true => String::new(),
        },
        _ => return StepResult::done(StbString::from_string(result("done"))),
    };
    StepResult::pending(StbString::from_string(progress))
}

pub(crate) extern "C" fn cancel(_: StepHandle) {}

pub(crate) extern "C" fn destroy(handle: StepHandle) {
    // SAFETY: `execute` made the handle, and this is the last call on it.
    drop(unsafe { Box::from_raw(handle.cast::<Call>()) });
    OPEN_CALLS.fetch_sub(1, Ordering::Relaxed);
}

fn result(text: &str) -> String {
    [r#"{"content":[{"type":"text","text":""#, text, r#""}]}"#].concat()
}

fn set_status(number: usize) -> bool {
    let host = HOST.get().expect("set at registration");
    let arguments = format!(r#"{{"key":"bench","value":"{number}"}}"#);
    let (arguments, mut out) = (StbStringRef::from_str(&arguments), StbString::empty());
    let action = RuntimeActionId::SetStatus.into();
    let status = (host.runtime_action)(action, arguments, &raw mut out, host.user_data);
    // SAFETY: the host has given `out` up, to be freed by its deallocator.
    unsafe { out.free_with(Some(host.free_string)) };
    status == 0
}

/// The floor of loading: what the system takes to copy and open each library in `folder`.
fn copy_and_open(folder: &Path) -> usize {
    let files: Vec<_> = fs::read_dir(folder)
        .into_iter()
        .flatten()
        .flatten()
        .collect();
    let open = |file: &Path| {
        let copy = file.with_extension("copy");
        fs::copy(file, &copy).ok()?;
        // SAFETY: these are copies of this library, which runs nothing when it is opened.
        unsafe { Library::new(&copy) }.ok().map(mem::forget)
    };
    files.iter().filter_map(|file| open(&file.path())).count()
}
