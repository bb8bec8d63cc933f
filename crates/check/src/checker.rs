//! Decides which checks run, and in what order.

use std::collections::HashSet;
use std::path::PathBuf;
use std::time::Duration;

use rpi_ext_config::Sandbox;
use serde_json::{Map, Value};

use crate::job::Job;
use crate::report::Outcome;
use crate::{Check, Error, Exercise, Report, Status, Verdict, process};

const MAX_TIME_LIMIT: Duration = Duration::from_secs(24 * 60 * 60);

/// The checks to run on one library.
#[derive(Debug, Clone)]
pub struct Checker {
    library: PathBuf,
    exercises: Vec<Exercise>,
    limit: Duration,
    only: Vec<Check>,
    skipped: Vec<Check>,
    flags: Map<String, Value>,
    sandbox: Option<Sandbox>,
}

impl Checker {
    /// Chooses all checks, with 10 s for each and no exercise.
    pub fn new(library: impl Into<PathBuf>) -> Self {
        Self {
            library: library.into(),
            exercises: Vec::new(),
            limit: Duration::from_secs(10),
            only: Vec::new(),
            skipped: Vec::new(),
            flags: Map::new(),
            sandbox: None,
        }
    }

    /// Lets checks run `exercise`. A `SessionStart` event also precedes the other exercises and
    /// the hooks, and a `SessionShutdown` event follows them.
    #[must_use]
    pub fn exercise(mut self, exercise: Exercise) -> Self {
        self.exercises.push(exercise);
        self
    }

    /// Sets a flag for the plugin to read. `name` has no dashes, and `value` is a text or `true`.
    #[must_use]
    pub fn flag(mut self, name: impl Into<String>, value: impl Into<Value>) -> Self {
        self.flags.insert(name.into(), value.into());
        self
    }

    /// Confines the process of each check, with the working directory as its project.
    #[must_use]
    pub fn sandbox(mut self, sandbox: Sandbox) -> Self {
        self.sandbox = Some(sandbox);
        self
    }

    /// Sets how long each check may take, up to a day.
    #[must_use]
    pub fn time_limit(mut self, limit: Duration) -> Self {
        self.limit = limit.min(MAX_TIME_LIMIT);
        self
    }

    /// Runs only the checks that are passed to this method. `imports`, `exports` and
    /// `registration` always run.
    #[must_use]
    pub fn only(mut self, check: Check) -> Self {
        self.only.push(check);
        self
    }

    /// Leaves `check` out, unless it is `imports`, `exports` or `registration`.
    #[must_use]
    pub fn skip(mut self, check: Check) -> Self {
        self.skipped.push(check);
        self
    }

    /// Runs the checks one after another, and calls `on_verdict` as each verdict is reached.
    /// `manifest`, `kit` and `grants` are left to the caller, who has the crate and a host.
    ///
    /// # Errors
    /// If a process cannot be started.
    pub fn run(&self, mut on_verdict: impl FnMut(&Verdict)) -> Result<Report, Error> {
        let mut exercises = self.exercises.clone();
        exercises.sort_by_key(|exercise| (exercise.ends_session(), !exercise.starts_session()));
        let mut run = Run {
            checker: self,
            loads: true,
            exercises,
            hooks: Vec::new(),
            known_panics: HashSet::new(),
        };
        let mut report = Report::default();
        let checks = Check::ALL.into_iter().filter(|it| it.needs_only_library());
        for check in checks.filter(|check| self.wants(*check)) {
            let subjects = self.exercises.iter().filter(|e| e.is_judged_by(check));
            let mut subjects: Vec<_> = subjects.filter(|_| run.loads).map(Some).collect();
            if subjects.is_empty() {
                subjects.push(None);
            }
            for subject in subjects {
                let verdict = run.judge(check, subject)?;
                on_verdict(&verdict);
                report.verdicts.push(verdict);
            }
        }
        Ok(report)
    }

    /// Whether `check` is among those chosen.
    pub fn wants(&self, check: Check) -> bool {
        let is_chosen = self.only.is_empty() || self.only.contains(&check);
        check.is_prerequisite() || (is_chosen && !self.skipped.contains(&check))
    }
}

/// What the checks so far have shown. It keeps one fault from failing every later check too.
struct Run<'a> {
    checker: &'a Checker,
    /// Whether every prerequisite has passed.
    loads: bool,
    /// The exercises that have neither crashed nor hung, in the order of a session.
    exercises: Vec<Exercise>,
    /// The checks of hooks that have neither crashed nor hung.
    hooks: Vec<Check>,
    /// Where each panic that has been reported happened.
    known_panics: HashSet<String>,
}

impl Run<'_> {
    fn judge(&mut self, check: Check, subject: Option<&Exercise>) -> Result<Verdict, Error> {
        let name = subject.map(Exercise::to_string);
        if let Some(reason) = self.reason_to_skip(check, subject) {
            return Ok(Outcome::skipped(reason).verdict(check, name, String::new()));
        }
        let job = self.job(check, subject);
        let ended = process::run(&self.checker.library, self.checker.sandbox.as_ref(), &job);
        let mut ended = ended.map_err(Error::Process)?;
        if !ended.has_answered {
            self.exercises.retain(|exercise| Some(exercise) != subject);
        } else if check.is_repeatable_hook() {
            self.hooks.push(check);
        }
        for place in ended.panics {
            let is_new = self.known_panics.insert(place.clone());
            if ended.has_answered && (is_new || check == Check::Result) {
                ended.outcome.panicked(&format!("it panicked at {place}"));
            }
        }
        let verdict = ended.outcome.verdict(check, name, ended.output);
        self.loads = !check.is_prerequisite() || verdict.status < Status::Failed;
        Ok(verdict)
    }

    fn reason_to_skip(&self, check: Check, subject: Option<&Exercise>) -> Option<String> {
        match subject {
            _ if !self.loads => Some("the plugin does not load".into()),
            None => check.needed_flags().map(|flags| format!("needs {flags}")),
            Some(subject) if self.exercises.contains(subject) => None,
            Some(_) => Some("it crashed or hung in an earlier check".into()),
        }
    }

    fn job(&self, check: Check, subject: Option<&Exercise>) -> Job {
        let needs_session = subject.map_or(check.runs_hooks(), |it| !it.starts_session());
        let is_in_prelude = |exercise: &&Exercise| {
            check.follows_exercises() || (needs_session && exercise.starts_session())
        };
        let hooks = self.hooks.iter().filter(|_| check.follows_exercises());
        Job {
            check,
            prelude: self
                .exercises
                .iter()
                .filter(is_in_prelude)
                .cloned()
                .collect(),
            hooks: hooks.copied().collect(),
            subject: subject.cloned(),
            limit: self.checker.limit,
            flags: self.checker.flags.clone(),
        }
    }
}
