//! Checks that an rpi plugin keeps the rules of the plugin ABI.
//!
//! Each [`Check`] runs in a fresh process with a time limit, so a plugin may crash, hang or print.
//! That process is this program, started again. Hooks, such as renderers, run on sample input.
//! Tools, commands, handlers and providers run only as an [`Exercise`] that the caller asks for,
//! because they can have side effects.
//!
//! ```no_run
//! use rpi_ext_check::{Checker, Exercise, serve_if_checker};
//!
//! // This call comes first in `main`.
//! serve_if_checker();
//! let report = Checker::new("target/debug/libgreeter.so")
//!     .exercise(Exercise::call("hello", "{}")?)
//!     .run(|verdict| println!("{} {}", verdict.status, verdict.check))?;
//! assert!(report.is_ok());
//! # Ok::<(), rpi_ext_check::Error>(())
//! ```
#![forbid(unsafe_code)]

mod check;
mod checker;
mod exercise;
mod job;
mod process;
mod report;
mod worker;

pub use check::Check;
pub use checker::Checker;
pub use exercise::Exercise;
pub use report::{Finding, Report, Status, Verdict};

/// Why checks could not run. What is wrong with a plugin is a [`Verdict`] instead.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tool's arguments are no JSON object.
    #[error(r#"the arguments of `{0}` must be a JSON object, such as '{{"to":3}}' ({1})"#)]
    Arguments(String, String),
    /// An event's content is not what that event carries.
    #[error("the event {0} {1}")]
    EventContent(String, &'static str),
    /// No event has this name.
    #[error("there is no event `{0}`; name an `EventTag` of the SDK, such as SessionStart")]
    UnknownEvent(String),
    /// No check has this name.
    #[error("there is no check `{0}`; choose from {names}", names = Check::ALL.map(Check::name).join(", "))]
    UnknownCheck(String),
    /// The process for a check could not be started.
    #[error("cannot start a process for a check ({0})")]
    Process(std::io::Error),
    /// This system cannot run checks. Linux, macOS and Windows all can.
    #[error("checks do not run on this system")]
    Unsupported,
}

/// Lets this program run the checks that it starts. Call it first in `main`.
///
/// In a process that was started for a check, it never returns.
pub fn serve_if_checker() {
    if std::env::args_os()
        .nth(1)
        .is_some_and(|first| first == job::ARGUMENT)
    {
        worker::serve();
    }
}
