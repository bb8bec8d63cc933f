//! Names the exception that a process died of. Windows makes its code the exit code.

use std::process::ExitStatus;

use windows_sys::Win32::Foundation::{
    STATUS_ACCESS_VIOLATION, STATUS_BREAKPOINT, STATUS_CONTROL_C_EXIT, STATUS_DLL_INIT_FAILED,
    STATUS_DLL_NOT_FOUND, STATUS_HEAP_CORRUPTION, STATUS_ILLEGAL_INSTRUCTION, STATUS_IN_PAGE_ERROR,
    STATUS_INTEGER_DIVIDE_BY_ZERO, STATUS_NO_MEMORY, STATUS_STACK_BUFFER_OVERRUN,
    STATUS_STACK_OVERFLOW,
};

/// What code from Microsoft's compiler and from GCC throws. Rust's panics use the same.
const THROWN_BY_MSVC: i32 = 0xE06D_7363_u32.cast_signed();
const THROWN_BY_GCC: i32 = 0x2047_4343;

pub(crate) fn crash_cause(status: ExitStatus) -> Option<String> {
    let code = status.code()?;
    let name = match code {
        STATUS_ACCESS_VIOLATION => ", access violation",
        // Despite its name, this is the code of every `__fastfail`, by which Rust aborts.
        STATUS_STACK_BUFFER_OVERRUN => ", abort",
        STATUS_STACK_OVERFLOW => ", stack overflow",
        STATUS_ILLEGAL_INSTRUCTION => ", illegal instruction",
        STATUS_INTEGER_DIVIDE_BY_ZERO => ", division by zero",
        STATUS_HEAP_CORRUPTION => ", heap corruption",
        STATUS_NO_MEMORY => ", out of memory",
        STATUS_IN_PAGE_ERROR => ", a mapped file cannot be read",
        STATUS_BREAKPOINT => ", breakpoint",
        STATUS_DLL_NOT_FOUND => ", a DLL is missing",
        STATUS_DLL_INIT_FAILED => ", a DLL failed to start",
        STATUS_CONTROL_C_EXIT => ", ended from the console",
        THROWN_BY_MSVC | THROWN_BY_GCC => ", uncaught exception",
        // These are the system's other errors and warnings. A code such as -1 is a plain exit.
        _ if matches!(code.cast_unsigned() >> 16, 0xC000 | 0x8000) => "",
        _ => return None,
    };
    Some(format!("exception {code:#010X}{name}"))
}

#[cfg(test)]
mod tests {
    use std::os::windows::process::ExitStatusExt;

    use super::*;

    #[test]
    fn only_the_codes_of_exceptions_are_crashes() {
        let cause = |code| crash_cause(ExitStatus::from_raw(code));
        assert_eq!([0, 3, 101, u32::MAX].map(cause), [None, None, None, None]);
        assert_eq!(
            cause(0xC000_00FD).unwrap(),
            "exception 0xC00000FD, stack overflow"
        );
        assert_eq!(cause(0xC000_0096).unwrap(), "exception 0xC0000096");
    }
}
