//! The check `grants`: runs the plugin in a sandboxed session, and names what it was refused.
//!
//! The other checks are confined too, but only a whole host applies grants such as `steer`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rpi_ext_check::{Check, Exercise, Finding, Verdict};
use rpi_extensions::Isolation;

use crate::console::{Console, Input, Notices, Problem, Problems, Setup};

pub(super) async fn check(
    library: &Path,
    setup: &Setup,
    exercises: &[Exercise],
    limit: Duration,
) -> Result<Verdict> {
    // With nobody to receive them, dialogs are dismissed.
    let (notices, _) = Notices::channel();
    let problems = Arc::new(Problems::default());
    let diagnostics = Arc::clone(&problems);
    let open = Console::open(
        library,
        setup,
        Isolation::all(),
        diagnostics,
        notices,
        |it| it,
    );
    let console = open.await?;
    if let Some(console) = &console {
        // The check `result` reports what fails or does not end.
        let _ = tokio::time::timeout(limit, console.session.start_plugins()).await;
        for input in exercises.iter().flat_map(Input::of_exercise) {
            let _ = tokio::time::timeout(limit, console.run(&input)).await;
        }
        console.session.close().await;
    }
    let finding = |problem| match problem {
        Problem::Fault(text) | Problem::Warning(text) => Finding::failure(text, "state the grant"),
    };
    let findings: Vec<_> = problems.take().into_iter().map(finding).collect();
    Ok(match console.is_some() || !findings.is_empty() {
        true => Verdict::new(Check::Grants, "the sandbox refused it nothing", findings),
        false => Verdict::skipped(Check::Grants, "the plugin does not load"),
    })
}
