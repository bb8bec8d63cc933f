//! Shutdown, and what outlives it.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, process, thread};

use super::Checked;
use super::host::Instance;
use crate::job::SETTLING;
use crate::report::{Outcome, counted};

/// What the hooks get when the host exits.
const EXIT_GRACE: Duration = Duration::from_secs(2);
/// How the name of each thread of the host starts.
const HOST_THREADS: &str = "rpi-ext-";

pub(super) fn shutdown(instance: &Instance<'_>) -> Checked {
    let mut outcome = Outcome::passed("it shuts down cleanly");
    instance.host.warnings.take();
    let time = instance.shut_down();
    for warning in instance.host.warnings.take() {
        outcome.fail(
            warning,
            "return 0 from the finish hook, once all of the plugin's work has ended",
        );
    }
    if time > EXIT_GRACE {
        outcome.warn(
            format!("its hooks took {time:.1?}, and a host that exits waits {EXIT_GRACE:?}"),
            "interrupt its work in the begin hook, so that the finish hook has little to wait for",
        );
    }
    Ok(outcome)
}

pub(super) fn threads(instance: &Instance<'_>) -> Checked {
    instance.shut_down();
    let left = Leftovers::settled().ok_or_else(|| Outcome::skipped("this system has no /proc"))?;
    let mut outcome = Outcome::passed("no thread or process is left");
    if let Some(threads) = left.threads() {
        outcome.fail(
            format!("{threads} outlived its shutdown"),
            "stop and join them in the hooks of `register_plugin_lifecycle`: a host that unloads \
             the library crashes on them, and one that does not gains more at each reload",
        );
    }
    if let Some(processes) = left.processes() {
        outcome.warn(
            format!("{processes} outlived its shutdown"),
            "end them in a shutdown hook; the SDK's `ProcessTree` takes their children too",
        );
    }
    Ok(outcome)
}

/// The names of the plugin's threads and processes.
pub(super) struct Leftovers {
    threads: Vec<String>,
    processes: Vec<String>,
}

impl Leftovers {
    /// Those that do not end soon. `None` if they cannot be listed.
    pub(super) fn settled() -> Option<Self> {
        let deadline = Instant::now() + SETTLING;
        loop {
            let left = Self::now()?;
            if (left.threads.is_empty() && left.processes.is_empty()) || Instant::now() > deadline {
                return Some(left);
            }
            thread::sleep(Duration::from_millis(10));
        }
    }

    fn now() -> Option<Self> {
        let main = process::id().to_string();
        let unnamed = name_if_running(Path::new("/proc/self"))?;
        let threads = fs::read_dir("/proc/self/task").ok()?.flatten();
        let threads = threads
            .filter(|task| task.file_name() != *main)
            .filter_map(|task| name_if_running(&task.path()))
            .filter(|name| *name == unnamed || !name.starts_with(HOST_THREADS))
            // A thread without a name has its parent's.
            .map(|name| {
                if name == unnamed {
                    "unnamed".into()
                } else {
                    name
                }
            });
        let processes = rpi_ext_isolate::session_members(rustix::process::getpid())
            .filter_map(|pid| name_if_running(format!("/proc/{}", pid.as_raw_nonzero()).as_ref()));
        Some(Self {
            threads: threads.collect(),
            processes: processes.collect(),
        })
    }

    pub(super) fn threads(&self) -> Option<String> {
        describe(&self.threads, "thread")
    }

    pub(super) fn processes(&self) -> Option<String> {
        describe(&self.processes, "program")
    }
}

fn describe(names: &[String], noun: &str) -> Option<String> {
    let mut distinct = names.to_vec();
    distinct.sort();
    distinct.dedup();
    distinct.truncate(5);
    (!names.is_empty()).then(|| format!("{} ({})", counted(names.len(), noun), distinct.join(", ")))
}

fn name_if_running(task: &Path) -> Option<String> {
    // `pid (name) state …`, where the name may hold anything.
    let stat = fs::read(task.join("stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    let (name, rest) = stat.split_once('(')?.1.rsplit_once(") ")?;
    (!rest.starts_with(['Z', 'X'])).then(|| name.to_owned())
}
