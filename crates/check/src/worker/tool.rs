//! One tool call, driven by hand so that each of its steps can be timed and watched.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use rpi_ext_actions::CallScope;
use rpi_ext_registry::seam::{Step, ToolRequest, ToolSink};
use rpi_ext_registry::{CallError, PluginToolHandle, ToolCall};
use rpi_plugin_sdk::HOST_CONTEXT_KEY;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::host::{Instance, timed};
use super::leftovers::Leftovers;
use super::{Checked, missing, results, stage};
use crate::report::{Outcome, counted};

/// A step that takes this long is a warning, and one that takes [`STUCK`] a failure.
const SLOW: Duration = Duration::from_millis(100);
const STUCK: Duration = Duration::from_secs(1);
const POLL_PAUSE: Duration = Duration::from_millis(2);

const USE_A_THREAD: &str = "do the work on a thread and answer `pending` meanwhile: while it \
                            blocks, the call cannot be cancelled";

pub(super) struct Tool<'a> {
    instance: &'a Instance<'a>,
    handle: PluginToolHandle,
    arguments: &'a Map<String, Value>,
}

impl<'a> Tool<'a> {
    pub(super) fn find(
        instance: &'a Instance<'a>,
        name: &str,
        arguments: &'a Map<String, Value>,
    ) -> Result<Self, Outcome> {
        let known = instance
            .snapshot
            .tools()
            .iter()
            .map(|t| t.tool.name.as_str());
        let tool = instance.snapshot.tool(name);
        let handle = tool.ok_or_else(|| missing("tool", name, known))?.handle();
        Ok(Self {
            instance,
            handle,
            arguments,
        })
    }

    pub(super) fn result(&self) -> Checked {
        let mut run = self.start()?;
        let end = run.finish(POLL_PAUSE)?;
        run.close();
        let mut outcome = std::mem::take(&mut run.ear.heard.lock().outcome);
        match end {
            Some(Ok(output)) => results::result(&output, &mut outcome),
            Some(Err(message)) => results::error(&message, &mut outcome),
            None => outcome.fail(
                "it was still pending when the time ran out",
                "end every call with `done` or `err`; if it is only slow, raise --timeout",
            ),
        }
        Ok(outcome.noting("its result is well formed"))
    }

    pub(super) fn blocking(&self) -> Checked {
        let mut run = self.start()?;
        run.finish(POLL_PAUSE).map_err(gave_no_answer)?;
        run.close();
        let mut outcome = Outcome::passed(format!(
            "`execute` and {} returned at once",
            counted(run.polls, "poll")
        ));
        judge_time(&mut outcome, "`execute`", run.execute_time, USE_A_THREAD);
        judge_time(&mut outcome, "a `poll`", run.longest_poll, USE_A_THREAD);
        Ok(outcome)
    }

    pub(super) fn wakes(&self) -> Checked {
        if !self.handle.wakes() {
            return Err(Outcome::skipped("it is polled, and needs no wake"));
        }
        let mut run = self.start()?;
        let end = run.finish(Duration::MAX).map_err(gave_no_answer)?;
        let mut outcome =
            Outcome::passed(format!("it finished after {}", counted(run.polls, "poll")));
        if end.is_none() {
            let problem = match run.poll().map_err(gave_no_answer)? {
                Some(_) => "it was ready, but never woke the host: an agent would wait for ever",
                None => "it was pending, and no wake ended that before the time ran out",
            };
            outcome.fail(
                problem,
                "call the waker whenever another poll can make progress, under the lock that \
                 `set_waker` takes; if it is only slow, raise --timeout",
            );
        }
        run.close();
        Ok(outcome)
    }

    pub(super) fn cancellation(&self) -> Checked {
        let before = Leftovers::now().unwrap_or_default();
        let mut run = self.start()?;
        let mut outcome = Outcome::passed("it stops when cancelled while pending");
        if run.poll().map_err(gave_no_answer)?.is_some() {
            outcome =
                Outcome::passed("it ends at its first poll, and can be cancelled before that");
            let what = "it is never pending, so no cancellation can reach it: its one `poll`";
            judge_time(&mut outcome, what, run.longest_poll, USE_A_THREAD);
            run.close();
            run = self.start()?;
        }
        let remedy = "let `cancel` interrupt the work, so that `destroy` has nothing to wait for";
        judge_time(&mut outcome, "`cancel` with `destroy`", run.close(), remedy);

        self.instance.shut_down();
        if let Some(left) = Leftovers::settled(&before) {
            for what in [left.threads(), left.processes()].into_iter().flatten() {
                outcome.warn(
                    format!("{what} ran on after the cancellation and the shutdown"),
                    "let `cancel` stop the call's work, and a shutdown hook all other work",
                );
            }
        }
        Ok(outcome)
    }

    fn start(&self) -> Result<Run<'_>, Outcome> {
        let (host, cancelled) = (self.instance.host, CancellationToken::new());
        let actions = self.instance.loaded.plugin().actions();
        let scope = CallScope::open(actions.expect("loaded with a bridge"), cancelled.clone());
        let mut arguments = self.arguments.clone();
        let context = json!({
            "cwd": host.cwd, "sessionId": host.session.session_id(),
            "runtimeHandle": scope.handle(), "runtimeKey": scope.key(),
        });
        arguments.insert(HOST_CONTEXT_KEY.into(), context);
        let ear = Arc::new(Ear::default());
        let request = ToolRequest {
            id: "check-1".into(),
            arguments: Value::Object(arguments).to_string(),
            sink: ear.clone(),
            abandoned: cancelled.clone(),
        };
        self.stage("execute");
        let (call, execute_time) = timed(|| scope.enter(|| self.handle.execute(request)));
        Ok(Run {
            tool: self,
            call: Some(call.map_err(broke_abi)?),
            scope,
            cancelled,
            ear,
            execute_time,
            longest_poll: Duration::ZERO,
            polls: 0,
            has_ended: false,
        })
    }

    fn stage(&self, function: &str) {
        stage(format!(
            "in `{function}` of the {}",
            self.handle.site().what()
        ));
    }
}

/// A result, or an error message.
type End = Result<String, String>;

struct Run<'a> {
    tool: &'a Tool<'a>,
    /// `None` once it is destroyed.
    call: Option<ToolCall>,
    scope: CallScope,
    cancelled: CancellationToken,
    ear: Arc<Ear>,
    execute_time: Duration,
    longest_poll: Duration,
    polls: usize,
    has_ended: bool,
}

impl Run<'_> {
    fn poll(&mut self) -> Result<Option<End>, Outcome> {
        let call = self.call.as_mut().expect("polled only before it is closed");
        self.tool.stage("poll");
        self.ear.set_polling(true);
        let (step, time) = timed(|| self.scope.enter(|| call.poll()));
        self.ear.set_polling(false);
        (self.polls, self.longest_poll) = (self.polls + 1, self.longest_poll.max(time));
        let end = match step.map_err(broke_abi)? {
            Step::Done(output) => Some(Ok(output)),
            Step::Failed(message) => Some(Err(message)),
            Step::Pending(progress) => {
                results::progress(&progress, &mut self.ear.heard.lock().outcome);
                stage(format!(
                    "between two polls of the {}",
                    self.tool.handle.site().what()
                ));
                None
            }
        };
        self.has_ended = end.is_some();
        Ok(end)
    }

    /// Polls after each wake or `pause`. `None` if the time ran out.
    fn finish(&mut self, pause: Duration) -> Result<Option<End>, Outcome> {
        let deadline = Instant::now()
            + self
                .tool
                .instance
                .host
                .patience
                .saturating_sub(self.execute_time);
        loop {
            if let Some(end) = self.poll()? {
                return Ok(Some(end));
            }
            let left = deadline.saturating_duration_since(Instant::now());
            let mut heard = self.ear.heard.lock();
            self.ear
                .woken
                .wait_while_for(&mut heard, |heard| !heard.is_woken, pause.min(left));
            if Instant::now() >= deadline {
                return Ok(None);
            }
        }
    }

    /// Destroys the call, after cancelling it if it has not ended. Tells how long that took.
    fn close(&mut self) -> Duration {
        self.cancelled.cancel();
        let Some(call) = self.call.take() else {
            return Duration::ZERO;
        };
        let (name, close): (_, fn(ToolCall)) = match self.has_ended {
            true => ("destroy", drop),
            false => ("cancel` or `destroy", ToolCall::cancel),
        };
        self.tool.stage(name);
        timed(|| self.scope.enter(|| close(call))).1
    }
}

impl Drop for Run<'_> {
    fn drop(&mut self) {
        self.close();
    }
}

#[derive(Default)]
struct Ear {
    heard: Mutex<Heard>,
    woken: Condvar,
}

#[derive(Default)]
struct Heard {
    is_polling: bool,
    is_woken: bool,
    /// What is wrong with the partial results.
    outcome: Outcome,
}

impl Ear {
    fn set_polling(&self, is_polling: bool) {
        let mut heard = self.heard.lock();
        heard.is_polling = is_polling;
        // A poll answers the wakes before it, but not those during it.
        heard.is_woken &= !is_polling;
    }
}

impl ToolSink for Ear {
    fn partial(&self, result: &str) {
        let mut heard = self.heard.lock();
        results::progress(result, &mut heard.outcome);
        if !heard.is_polling {
            heard.outcome.fail(
                "it sent a partial result while no `poll` was running",
                "queue it for the next `poll`: the callback is valid only inside that call",
            );
        }
    }

    fn wake(&self) {
        self.heard.lock().is_woken = true;
        self.woken.notify_all();
    }
}

fn judge_time(outcome: &mut Outcome, what: &str, time: Duration, remedy: &str) {
    let problem = format!("{what} blocked for {} ms", time.as_millis());
    if time >= STUCK {
        outcome.fail(problem, remedy);
    } else if time >= SLOW {
        outcome.warn(problem, remedy);
    }
}

fn broke_abi(error: CallError) -> Outcome {
    Outcome::failed(
        results::fault(&error),
        "return a handle from `execute`, and from `poll` a `StepResult` made by its constructors; \
         report a failure with `StepResult::err`",
    )
}

fn gave_no_answer(_: Outcome) -> Outcome {
    Outcome::skipped("the call broke off; see the check `result`")
}
