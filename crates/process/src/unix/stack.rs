//! Names a stack overflow in a process that serves before `main`, where Rust installs its own handler.

use std::cell::{Cell, OnceCell};
use std::ffi::{c_int, c_void};
use std::sync::Once;
use std::{mem, ptr};

/// A fault that is at most this far below the top of a thread's stack has run off its end. It is the
/// largest stack of a worker, and a little more.
const REACH: usize = 9 << 20;
const HANDLER_STACK_BYTES: usize = 64 << 10;

thread_local! {
    static TOP: Cell<usize> = const { Cell::new(0) };
    static HANDLER_STACK: OnceCell<HandlerStack> = const { OnceCell::new() };
}

/// The memory that the handler runs on, since the thread's own stack is full by then.
struct HandlerStack {
    _memory: Vec<u8>,
}

pub(crate) fn report_stack_overflow() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        // SAFETY: all zeros are a valid `sigaction`, and `on_fault` has the type that `SA_SIGINFO`
        // asks for.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            action.sa_sigaction = on_fault as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
            libc::sigaction(libc::SIGSEGV, &raw const action, ptr::null_mut());
        }
    });
    HANDLER_STACK.with(|stack| {
        stack.get_or_init(|| {
            let mut memory = Vec::<u8>::with_capacity(HANDLER_STACK_BYTES);
            TOP.set((&raw const memory).addr());
            // SAFETY: the `HandlerStack` keeps the memory until its `drop` has withdrawn it.
            unsafe { set_handler_stack(memory.as_mut_ptr(), 0) };
            HandlerStack { _memory: memory }
        });
    });
}

impl Drop for HandlerStack {
    fn drop(&mut self) {
        // SAFETY: with `SS_DISABLE`, no memory is used.
        unsafe { set_handler_stack(ptr::null_mut(), libc::SS_DISABLE) };
    }
}

/// # Safety
/// Unless `flags` disable it, `memory` has [`HANDLER_STACK_BYTES`] until this thread's next call.
unsafe fn set_handler_stack(memory: *mut u8, flags: c_int) {
    let stack = libc::stack_t {
        ss_sp: memory.cast(),
        ss_flags: flags,
        ss_size: HANDLER_STACK_BYTES,
    };
    // SAFETY: the caller's promise.
    unsafe { libc::sigaltstack(&raw const stack, ptr::null_mut()) };
}

/// This resets the action itself, because a plugin's own handler may be the one that calls it.
extern "C" fn on_fault(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    const MESSAGE: &str = "a thread has overflowed its stack\n";
    // SAFETY: the system passes a valid `info`, and `write`, `signal` and `raise` may be called in a handler.
    unsafe {
        let depth = TOP.get().checked_sub((*info).si_addr().addr());
        if TOP.get() != 0 && depth.is_some_and(|depth| depth < REACH) {
            libc::write(libc::STDERR_FILENO, MESSAGE.as_ptr().cast(), MESSAGE.len());
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}
