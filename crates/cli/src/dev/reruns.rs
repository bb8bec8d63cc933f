//! `dev --test`: reruns the crate's tests after each build, and when one of them is saved.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tokio::task::JoinSet;
use tokio::time::{Interval, MissedTickBehavior, interval};

use crate::console::Setup;
use crate::terminal;
use crate::test::Suite;

/// How often to look at the test files. A build does not read them, so its watcher ignores them.
const LOOK_INTERVAL: Duration = Duration::from_millis(300);

pub(super) struct Reruns {
    suite: Suite,
    /// The library to test. It is `None` while Cargo may be replacing the file.
    library: Option<PathBuf>,
    saved: Vec<(PathBuf, Option<SystemTime>)>,
    ticks: Interval,
    running: JoinSet<()>,
}

impl Reruns {
    pub(super) fn new(suite: Suite) -> Self {
        let mut ticks = interval(LOOK_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            suite,
            library: None,
            saved: Vec::new(),
            ticks,
            running: JoinSet::new(),
        }
    }

    /// Stops the run under way, and starts none until [`run_on`](Self::run_on) is called.
    pub(super) fn pause(&mut self) {
        self.library = None;
        self.cancel();
    }

    pub(super) fn cancel(&mut self) {
        self.running = JoinSet::new();
    }

    pub(super) fn is_running(&self) -> bool {
        !self.running.is_empty()
    }

    /// Runs the tests on `library`, in place of any run under way.
    pub(super) fn run_on(&mut self, library: &Path, setup: &Setup) {
        self.suite.setup = setup.clone();
        self.cancel();
        (self.library, self.saved) = (Some(library.to_owned()), self.save_times());
        let (suite, library) = (self.suite.clone(), library.to_owned());
        self.running.spawn(async move {
            if let Err(error) = suite.run(&library).await {
                terminal::error(&format!("{error:#}"));
            }
        });
    }

    /// Reruns the tests whenever one is saved. Returns when a run has ended.
    pub(super) async fn watch(&mut self) {
        loop {
            tokio::select! {
                Some(_) = self.running.join_next() => return,
                _ = self.ticks.tick() => {}
            }
            if let Some(library) = self.library.clone()
                && self.saved != self.save_times()
            {
                self.run_on(&library, &self.suite.setup.clone());
            }
        }
    }

    fn save_times(&self) -> Vec<(PathBuf, Option<SystemTime>)> {
        let with_time = |file: PathBuf| {
            let time = file.metadata().and_then(|it| it.modified()).ok();
            (file, time)
        };
        let files = self.suite.files().unwrap_or_default();
        files.into_iter().map(with_time).collect()
    }
}
