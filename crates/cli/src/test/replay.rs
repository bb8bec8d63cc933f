//! Plays one transcript in a fresh session and a scratch project.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rpi_extensions::{Isolation, printable};
use tokio::sync::mpsc::UnboundedReceiver;

use super::pattern::escape;
use super::transcript::{Step, Transcript};
use crate::console::{Console, Notice, Notices, Screen};
use crate::signals;

/// Takes the place of the scratch project's path, which differs from run to run.
const PROJECT: &str = "[PROJECT]";
const SESSION_ID: &str = "test-session";
/// A failed test shows this many of the last lines that the plugin printed.
const PRINTED_LINES: usize = 100;

/// Plays `transcript`, and changes its expectations to what happened. `printed` gets the end of
/// what the plugin printed.
///
/// The project starts as a copy of the folder `fixtures`, if there is one.
pub(super) async fn replay(
    transcript: &mut Transcript,
    library: &Path,
    fixtures: &Path,
    step_limit: Duration,
    printed: &mut Vec<String>,
) -> Result<()> {
    let scratch = tempfile::TempDir::with_prefix("rpi-ext-test-");
    let scratch = scratch.context("cannot make a scratch project")?;
    let project = dunce::canonicalize(&scratch)?;
    if fixtures.is_dir() {
        let copied = copy_folder(fixtures, &project);
        copied.with_context(|| format!("cannot copy {}", fixtures.display()))?;
    }
    let output = Arc::new(Mutex::new(Output::default()));
    let (notices, receiver) = Notices::channel();
    let recorded = Arc::clone(&output);
    let on_output = move |_: &str, line: &str| recorded.lock().add(line);
    let isolation = Isolation::all().on_output(on_output);
    let open = Console::open(library, isolation, notices, |it| {
        it.cwd(&project).id(SESSION_ID)
    });

    let outcome = async {
        let console = open.await?.context("the plugin does not load")?;
        let mut player = Player {
            console,
            notices: receiver,
            screen: Screen::default(),
            project: project.to_string_lossy().into_owned(),
        };
        let played = signals::unless_stopped(player.play(transcript, step_limit)).await;
        player.console.session.close().await;
        played?
    };
    let outcome = outcome.await;
    let Output { lines, has_panic } = std::mem::take(&mut *output.lock());
    *printed = lines;
    outcome?;
    // A panic in a handler or a thread changes no answer, so the steps may not have shown it.
    ensure!(
        !has_panic || transcript.render().contains("panicked"),
        "the plugin panicked; if it is meant to, say so with a comment `# panicked`"
    );
    Ok(())
}

/// The last lines that the plugin has printed.
#[derive(Default)]
struct Output {
    lines: Vec<String>,
    has_panic: bool,
}

impl Output {
    fn add(&mut self, line: &str) {
        self.has_panic |= line.starts_with("thread '") && line.contains(" panicked at ");
        if self.lines.len() == PRINTED_LINES {
            self.lines.remove(0);
        }
        self.lines.push(line.to_owned());
    }
}

struct Player {
    console: Console,
    notices: UnboundedReceiver<Notice>,
    screen: Screen,
    project: String,
}

impl Player {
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
            project: &self.project,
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
    project: &'a str,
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
        let text = text.replace(self.project, PROJECT);
        let lines = text.lines().map(|line| escape(&printable(line)));
        self.lines.extend(lines);
    }
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    for entry in walkdir::WalkDir::new(from).follow_links(true) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        match entry.file_type().is_dir() {
            true => fs::create_dir_all(target)?,
            false => drop(fs::copy(entry.path(), target)?),
        }
    }
    Ok(())
}
