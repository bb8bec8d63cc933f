//! The TUI of `rpi`, in a tmux server of the test's own.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use testing::TIMEOUT;

use crate::home::{Exit, Home, PARROT, RPI};

/// tmux cannot wait for text, so we look this often.
const GLANCE: Duration = Duration::from_millis(50);

/// Runs its arguments and shows how they ended. tmux 3.3 sometimes misses the exit of a pane's process.
const REPORT_EXIT: &str = r#""$0" "$@"; echo "ended with status $?"; read _"#;

pub(crate) struct Terminal<'a>(&'a Home);

impl<'a> Terminal<'a> {
    /// Starts `rpi` on `sample/parrot`, and waits for its footer.
    pub(crate) fn open(home: &'a Home) -> Self {
        Self::open_with(home, &PARROT, |_| ())
    }

    /// `prepare` may change its environment and working directory.
    pub(crate) fn open_with(
        home: &'a Home,
        args: &[&str],
        prepare: impl FnOnce(&mut Command),
    ) -> Self {
        let terminal = Self(home);
        let mut start = terminal.tmux();
        prepare(&mut start);
        start.args(["new-session", "-d", "-x", "300", "-y", "100"]);
        start.args(["sh", "-c", REPORT_EXIT]);
        Exit::of(start.arg(&*RPI).args(args)).answer();
        terminal.sees("parrot");
        terminal
    }

    fn tmux(&self) -> Command {
        let mut tmux = self.0.command("tmux");
        tmux.env("TMUX_TMPDIR", self.0.probes.path());
        tmux.args(["-L", "corpus", "-f", "/dev/null"]);
        tmux
    }

    /// Presses a key, such as `Escape`.
    pub(crate) fn press(&self, key: &str) {
        Exit::of(self.tmux().args(["send-keys", key])).answer();
    }

    /// Types a line, and sends it once the editor shows it.
    pub(crate) fn enter(&self, line: &str) {
        let before = self.screen().matches(line).count();
        Exit::of(self.tmux().args(["send-keys", "-l", line])).answer();
        self.wait(line, |screen| screen.matches(line).count() > before);
        self.press("Enter");
    }

    /// Waits until no run is under way. A line typed while a run is still aborting joins that run.
    pub(crate) fn settle(&self) {
        self.wait("the end of the run", |screen| {
            !screen.contains("Working") && !screen.contains("Aborting")
        });
    }

    pub(crate) fn reload(&self) {
        self.enter("/reload");
        self.sees("Reloaded");
    }

    /// Quits, and waits for the process to end.
    pub(crate) fn quit(self) {
        self.press("C-d");
        self.sees("ended with status 0");
    }

    fn screen(&self) -> String {
        Exit::of(self.tmux().args(["capture-pane", "-p"])).answer()
    }

    #[track_caller]
    pub(crate) fn sees(&self, text: &str) {
        self.wait(text, |screen| screen.contains(text));
    }

    #[track_caller]
    pub(crate) fn loses(&self, text: &str) {
        self.wait(&format!("the end of {text}"), |screen| {
            !screen.contains(text)
        });
    }

    #[track_caller]
    pub(crate) fn wait(&self, what: &str, is_there: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        while !is_there(&self.screen()) {
            assert!(
                Instant::now() < deadline,
                "never saw {what} in:\n{}",
                self.screen()
            );
            thread::sleep(GLANCE);
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux().arg("kill-server").output();
    }
}
