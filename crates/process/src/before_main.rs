//! Runs a function before `main`, so that a program can serve as a worker without knowing of it.

use crate::system;

/// Has the system call `$function`, an `extern "C" fn()`, when it loads the program or shared
/// library that this is linked into.
///
/// Rust has not set up SIGPIPE or its handler of stack overflows by then;
/// [`follow_parent`](crate::current::follow_parent) and
/// [`report_stack_overflow`](crate::current::report_stack_overflow) make up for that.
#[macro_export]
macro_rules! before_main {
    ($function:path) => {
        // SAFETY: each of these sections is a list of pointers to C functions, which the system
        // calls with arguments that a function is free to ignore.
        #[used]
        #[cfg_attr(
            all(unix, not(target_vendor = "apple")),
            unsafe(link_section = ".init_array")
        )]
        #[cfg_attr(
            target_vendor = "apple",
            unsafe(link_section = "__DATA,__mod_init_func")
        )]
        #[cfg_attr(windows, unsafe(link_section = ".CRT$XCU"))]
        static BEFORE_MAIN: extern "C" fn() = $function;
    };
}

/// Whether `function` is part of the program that this process was started from, and not of a shared
/// library. Only then does starting that program again lead to the function.
pub fn is_in_main_program(function: extern "C" fn()) -> bool {
    system::is_in_main_program(function as *const _)
}
