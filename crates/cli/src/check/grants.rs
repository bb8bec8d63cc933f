//! The check `grants`: runs the plugin in a sandboxed session, and names what it was refused.
//!
//! The other checks are confined too, but only a whole host applies grants such as `steer`.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rpi_ext_check::{Check, Exercise, Finding, Verdict};
use rpi_extensions::{Isolation, Notice};
use tokio::time::timeout;

use crate::console::{Console, Input, Notices, Problems, Setup, for_author};

/// If the library `is_crate`, a missing grant belongs in its manifest, and else in the settings.
pub(super) async fn check(
    library: &Path,
    is_crate: bool,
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
    let problems = match &console {
        None => problems.take(),
        Some(console) => {
            // The check `result` reports what fails or does not end.
            let _ = timeout(limit, console.session.start_plugins()).await;
            for input in exercises.iter().flat_map(Input::of_exercise) {
                let _ = timeout(limit, console.run(&input)).await;
            }
            console.close(&problems).await
        }
    };
    let finding = |notice: Notice| {
        let notice = if is_crate { for_author(notice) } else { notice };
        let remedy = notice
            .remedy
            .unwrap_or("let the plugin do without that".into());
        match notice.missing_grants.is_empty() && console.is_some() {
            true => Finding::warning(notice.cause, remedy),
            false => Finding::failure(notice.cause, remedy),
        }
    };
    let findings = problems.into_iter().map(finding).collect();
    Ok(Verdict::new(
        Check::Grants,
        "the sandbox refused it nothing",
        findings,
    ))
}
