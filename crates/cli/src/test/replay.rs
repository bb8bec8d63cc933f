//! Plays one transcript in a fresh session. This is the process that has the scratch home.

use std::io::{self, BufRead};
use std::pin::pin;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rpi_extensions::{Isolation, printable};
use tokio::sync::mpsc::UnboundedReceiver;

use super::faults::{self, Output};
use super::pattern::escape;
use super::process::{Ending, Job};
use super::scratch::Placeholders;
use super::transcript::{Step, Transcript};
use crate::console::{Console, Notice, Notices, Problems, Screen};
use crate::signals::{self, Cause};
use crate::terminal;

const SESSION_ID: &str = "test-session";

/// Reads a [`Job`] from standard input, and writes its [`Ending`] to standard output. The end of
/// the input cancels it.
pub(crate) async fn serve() -> Result<()> {
    let mut line = String::new();
    io::stdin().lock().read_line(&mut line)?;
    let job: Job = serde_json::from_str(&line).context("only `rpi-ext test` can start this")?;
    thread::Builder::new().spawn(|| {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        signals::stop(Cause::OutputLost);
    })?;
    let output = Arc::new(Output::default());
    let transcript = replay(&job, &output).await;
    let ending = Ending {
        transcript: transcript.map_err(|error| job.paths.hide(&format!("{error:#}"))),
        printed: output.last_lines(),
    };
    terminal::write_result(&serde_json::to_string(&ending)?);
    Ok(())
}

/// Returns the transcript, with its expectations changed to what happened.
async fn replay(job: &Job, output: &Arc<Output>) -> Result<String> {
    let mut transcript = Transcript::parse(job.transcript.as_bytes())?;
    let (notices, receiver) = Notices::channel();
    let recorded = Arc::clone(output);
    let isolation = Isolation::all().on_output(move |_, line| recorded.add(line));
    let (setup, problems) = (job.setup()?, Arc::new(Problems::default()));
    let diagnostics = Arc::clone(&problems);
    let open = Console::open(
        &job.library,
        &setup,
        isolation,
        diagnostics,
        notices,
        |it| it.id(SESSION_ID),
    );
    let Some(console) = open.await? else {
        let why = faults::of_host(problems.take(), &[], &job.paths);
        bail!("the plugin does not load\n{}", why.join("\n"));
    };
    let mut player = Player {
        console,
        notices: receiver,
        screen: Screen::default(),
        paths: &job.paths,
    };
    let played = signals::unless_stopped(player.play(&mut transcript, job.step_limit)).await;
    let plugin = player
        .console
        .plugin()
        .map(|it| it.name)
        .unwrap_or_default();
    let mut problems = player.console.close(&problems).await;
    if let Some(sandbox) = &setup.sandbox {
        let set = transcript
            .variables
            .iter()
            .filter(|(_, value)| value.is_some());
        problems
            .extend(set.filter_map(|(name, _)| faults::hidden_variable(name, &plugin, sandbox)));
    }

    let (text, expected) = (transcript.render(), &transcript.warnings);
    let mut faults = Vec::from_iter(played?.err().map(|error| error.to_string()));
    faults.extend(faults::of_host(problems, expected, &job.paths));
    // A panic in a handler or a thread changes no answer, so the steps may not have shown it.
    if output.has_panic() && !text.contains("panicked") {
        let remedy = "if it is meant to, say so with a comment `# panicked`";
        faults.push(format!("the plugin panicked; {remedy}"));
    }
    match faults.is_empty() {
        true => Ok(text),
        false => bail!(faults.join("\n")),
    }
}

struct Player<'a> {
    console: Console,
    notices: UnboundedReceiver<Notice>,
    screen: Screen,
    paths: &'a Placeholders,
}

impl Player<'_> {
    async fn play(&mut self, transcript: &mut Transcript, limit: Duration) -> Result<()> {
        for step in &mut transcript.steps {
            let played = tokio::time::timeout(limit, self.play_step(step)).await;
            let seen = played.ok().with_context(|| {
                let line = step.line_number;
                format!("line {line} had not ended after {limit:?}; if it is slow, raise --timeout")
            })?;
            step.accept(&seen);
        }
        Ok(())
    }

    /// Returns the lines that the step causes, as the transcript would hold them.
    async fn play_step(&mut self, step: &Step) -> Vec<String> {
        let mut seen = Seen {
            paths: self.paths,
            answers: step.answers().into_iter(),
            lines: Vec::new(),
            progress: Vec::new(),
        };
        let mut running = pin!(self.console.run(&step.input));
        loop {
            tokio::select! {
                () = &mut running => break,
                Some(notice) = self.notices.recv() => seen.record(notice),
            }
        }
        while let Ok(notice) = self.notices.try_recv() {
            seen.record(notice);
        }
        seen.flush_progress();
        for change in self.screen.update(&self.console.session) {
            seen.add(&change);
        }
        seen.lines
    }
}

/// The output of one step so far.
struct Seen<'a> {
    paths: &'a Placeholders,
    answers: std::vec::IntoIter<String>,
    lines: Vec<String>,
    /// Progress races with a tool's dialogs, so it is held back until the tool has ended.
    progress: Vec<String>,
}

impl Seen<'_> {
    fn record(&mut self, notice: Notice) {
        let text = match notice {
            Notice::Progress(text) => return self.progress.push(text),
            Notice::Question(mut question) => {
                self.add(&question.text());
                let answer = self.answers.next().unwrap_or_default();
                self.lines.push(format!("< {answer}").trim_end().to_owned());
                if let Err(error) = question.answer(&answer) {
                    self.add(&format!("error: {error}"));
                }
                return;
            }
            Notice::Result(text) | Notice::Step(text) => text,
            Notice::Error(text) => format!("error: {text}"),
            Notice::BacktraceWanted => "error: `:backtrace` works only in `dev`".into(),
        };
        self.flush_progress();
        self.add(&text);
    }

    fn flush_progress(&mut self) {
        for text in std::mem::take(&mut self.progress) {
            self.add(&format!("[progress] {text}"));
        }
    }

    fn add(&mut self, text: &str) {
        let text = self.paths.hide(text);
        let lines = text.lines().map(|line| escape(&printable(line)));
        self.lines.extend(lines);
    }
}
