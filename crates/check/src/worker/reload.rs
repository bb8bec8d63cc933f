//! A reload as a host does it that reuses the mapped library: same statics, new handle.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use rpi_ext_actions::ActionReply;
use rpi_ext_loader::Relay;

use super::host::{Host, not_loaded, own_fault};
use super::memory::{self, Mark};
use super::{Checked, stage};
use crate::Exercise;
use crate::report::Outcome;

/// The handles of the two registrations, chosen to be found in memory.
const HANDLES: [usize; 2] = [usize::MAX / 7 * 3 + 0x1d0f, usize::MAX / 7 * 3 + 0x2e15];

/// What they stand for.
static REAL_HANDLES: OnceLock<[usize; 2]> = OnceLock::new();
static USED_FIRST_HANDLE: AtomicBool = AtomicBool::new(false);

const REMEDY: &str = "store the `PluginApi` anew at every registration, in a `Mutex` and not a \
                      `OnceLock`: after `/reload` on a host that reuses the library, the first \
                      handle has expired and its actions fail";

fn invoke(handle: usize, action: u32, arguments: &[u8]) -> ActionReply {
    let which = HANDLES.iter().position(|known| *known == handle);
    USED_FIRST_HANDLE.fetch_or(which == Some(0), Ordering::SeqCst);
    let real = which
        .zip(REAL_HANDLES.get())
        .map(|(which, real)| real[which]);
    rpi_ext_actions::invoke(real.unwrap_or(handle), action, arguments)
}

pub(super) fn check(host: &Host, exercises: &[Exercise]) -> Checked {
    let specimen = host.open().map_err(not_loaded)?;
    let [(old, old_bridge), (new, _)] = [host.admit(), host.admit()];
    REAL_HANDLES.get_or_init(|| [&old, &new].map(|p| p.actions().map_or(0, |a| a.handle())));
    let register = |plugin, handle| {
        let trial = specimen.register(plugin, 0, Some(Relay { handle, invoke }));
        let trial = trial.map_err(own_fault)?;
        Ok::<_, Outcome>((
            trial.outcome,
            Mark {
                handle,
                table: trial.table_address,
            },
        ))
    };

    stage("in its first registration");
    let (first, first_mark) = register(old, HANDLES[0])?;
    let first = host.adopt(first.map_err(not_loaded)?);
    // A host ends the old session before it loads the plugin again.
    let session = exercises
        .iter()
        .filter(|e| e.starts_session() || e.ends_session());
    first.warm_up(&session.cloned().collect::<Vec<_>>());
    stage("in its second registration");
    let (second, second_mark) = register(new, HANDLES[1])?;
    let every_time =
        "register everything at every call of the entry point: statics outlive a reload";
    let second =
        second.map_err(|cause| Outcome::failed(format!("the second time, {cause}"), every_time))?;
    let second = host.adopt(second);

    let mut outcome = Outcome::default();
    for registration in first.loaded.registry.inventory() {
        if !second.loaded.registry.inventory().contains(registration) {
            outcome.fail(
                format!("the second time, it does not register the {registration}"),
                every_time,
            );
        }
    }
    let held = memory::held(
        &host.library,
        specimen.entry_address(),
        [first_mark, second_mark],
    );

    old_bridge.invalidate();
    first.shut_down();
    // Until here, the first registration had every right to its handle.
    USED_FIRST_HANDLE.store(false, Ordering::SeqCst);
    second.warm_up(exercises);
    if USED_FIRST_HANDLE.load(Ordering::SeqCst) {
        outcome.warn(
            "after its second registration, it called the host with its first handle",
            REMEDY,
        );
    } else if held == Some([true, false]) {
        outcome.warn(
            "after its second registration, its statics hold only its first handle",
            REMEDY,
        );
    }
    Ok(outcome.noting(match held {
        Some([_, true]) => "it registers twice, and takes the new handle",
        Some(_) => "it registers twice, and no handle is found in its statics",
        None => "it registers twice; its statics cannot be searched on this system",
    }))
}
