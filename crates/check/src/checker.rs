//! Which checks run, and in what order.

use std::path::PathBuf;
use std::time::Duration;

use crate::job::Job;
use crate::report::Outcome;
use crate::{Check, Error, Exercise, Report, Status, Verdict};

const MAX_TIME_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

/// The checks to run on one library.
#[derive(Debug, Clone)]
pub struct Checker {
    library: PathBuf,
    exercises: Vec<Exercise>,
    limit: Duration,
    only: Vec<Check>,
    skipped: Vec<Check>,
}

impl Checker {
    /// All checks, with 10 s for each and no exercise.
    pub fn new(library: impl Into<PathBuf>) -> Self {
        Self {
            library: library.into(),
            exercises: Vec::new(),
            limit: Duration::from_secs(10),
            only: Vec::new(),
            skipped: Vec::new(),
        }
    }

    /// Lets checks run `exercise`. A `SessionStart` event also precedes the other exercises,
    /// and a `SessionShutdown` event follows them.
    #[must_use]
    pub fn exercise(mut self, exercise: Exercise) -> Self {
        self.exercises.push(exercise);
        self
    }

    /// How long each check may take, up to a day.
    #[must_use]
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.limit = limit.min(MAX_TIME_LIMIT);
        self
    }

    /// Leaves out all checks but those named so, and the three that see the plugin load.
    #[must_use]
    pub fn only(mut self, check: Check) -> Self {
        self.only.push(check);
        self
    }

    /// Leaves `check` out, unless it is one of the three that see the plugin load.
    #[must_use]
    pub fn skip(mut self, check: Check) -> Self {
        self.skipped.push(check);
        self
    }

    /// Runs the checks one after another, and shows `on_verdict` each verdict as it is reached.
    ///
    /// # Errors
    /// If a process cannot be started.
    pub fn run(&self, mut on_verdict: impl FnMut(&Verdict)) -> Result<Report, Error> {
        let mut report = Report::default();
        let mut record = |verdict: Verdict| {
            on_verdict(&verdict);
            report.verdicts.push(verdict);
        };
        let mut loads = true;
        // One that crashes or hangs is reported once, and not again by every later check.
        let mut sound: Vec<_> = self.exercises.iter().collect();
        sound.sort_by_key(|exercise| (exercise.ends_session(), !exercise.starts_session()));

        for check in Check::ALL.into_iter().filter(|check| self.wants(*check)) {
            let skipped = |subject: Option<&Exercise>, why: &str| {
                let subject = subject.map(Exercise::to_string);
                Outcome::skipped(why).verdict(check, subject, String::new())
            };
            let subjects: Vec<_> = self.exercises.iter().filter(|e| check.judges(e)).collect();
            match check.needs() {
                _ if !loads => record(skipped(None, "the plugin does not load")),
                Some(flags) if subjects.is_empty() => {
                    record(skipped(None, &format!("needs {flags}")))
                }
                Some(_) => {
                    for subject in subjects {
                        if !sound.contains(&subject) {
                            record(skipped(
                                Some(subject),
                                "it crashed or hung in an earlier check",
                            ));
                            continue;
                        }
                        let prelude = sound
                            .iter()
                            .filter(|e| e.starts_session() && !subject.starts_session());
                        let (verdict, survived) = self.attempt(check, prelude, Some(subject))?;
                        if !survived {
                            sound.retain(|exercise| *exercise != subject);
                        }
                        record(verdict);
                    }
                }
                None => {
                    let prelude = sound.iter().filter(|_| check.follows_exercises());
                    let (verdict, _) = self.attempt(check, prelude, None)?;
                    loads = !check.is_gate() || verdict.status < Status::Failed;
                    record(verdict);
                }
            }
        }
        Ok(report)
    }

    fn wants(&self, check: Check) -> bool {
        let is_chosen = self.only.is_empty() || self.only.contains(&check);
        check.is_gate() || (is_chosen && !self.skipped.contains(&check))
    }

    /// Also tells whether the worker lived to answer.
    fn attempt<'a>(
        &self,
        check: Check,
        prelude: impl Iterator<Item = &'a &'a Exercise>,
        subject: Option<&Exercise>,
    ) -> Result<(Verdict, bool), Error> {
        let job = Job {
            check,
            prelude: prelude.copied().cloned().collect(),
            subject: subject.cloned(),
            limit: self.limit,
        };
        #[cfg(unix)]
        return crate::process::run(&self.library, &job).map_err(Error::Process);
        #[cfg(not(unix))]
        Err(job).map_err(|_| Error::Unsupported)
    }
}
