//! A program on a terminal, in a tmux server of the test's own.

use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use crate::user::{Ran, User};

/// Long enough for Cargo to build a new crate, behind other tests' builds.
const TIMEOUT: Duration = Duration::from_secs(600);
/// tmux cannot wait for text, so the screen is read this often.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Runs its arguments, and shows how they ended. The trap lets the shell outlive a Ctrl-C.
const REPORT_EXIT: &str = r#"trap : INT; "$0" "$@"; echo "ended with status $?"; read _"#;

pub(crate) struct Terminal<'a>(&'a User);

impl<'a> Terminal<'a> {
    pub(crate) fn open(user: &'a User, folder: &str, program: &[&str]) -> Self {
        let terminal = Self(user);
        let mut start = terminal.tmux(&["new-session", "-d", "-x", "200", "-y", "200"]);
        start.args(["sh", "-c", REPORT_EXIT]).args(program);
        Ran::from(start.current_dir(user.path(folder))).ok();
        terminal
    }

    fn tmux(&self, arguments: &[&str]) -> Command {
        let mut tmux = Command::new("tmux");
        for (name, value) in self.0.command(&[]).get_envs() {
            match value {
                Some(value) => tmux.env(name, value),
                None => tmux.env_remove(name),
            };
        }
        tmux.env("LANG", "C.UTF-8")
            .arg("-S")
            .arg(self.0.path("tmux"));
        tmux.args(["-f", "/dev/null"]).args(arguments);
        tmux
    }

    /// Presses a key, such as `Enter` or `C-c`.
    pub(crate) fn press(&self, key: &str) {
        Ran::from(&mut self.tmux(&["send-keys", key])).ok();
    }

    pub(crate) fn type_in(&self, text: &str) {
        Ran::from(&mut self.tmux(&["send-keys", "-l", text])).ok();
    }

    /// Types `text`, and presses Enter once the program has shown it.
    pub(crate) fn enter(&self, text: &str) {
        let shown = text.trim_end();
        let before = self.screen().matches(shown).count();
        self.type_in(text);
        self.wait(text, |screen| screen.matches(shown).count() > before);
        self.press("Enter");
    }

    #[track_caller]
    pub(crate) fn sees(&self, text: &str) {
        self.wait(text, |screen| screen.contains(text));
    }

    fn screen(&self) -> String {
        Ran::from(&mut self.tmux(&["capture-pane", "-p"])).ok()
    }

    #[track_caller]
    fn wait(&self, what: &str, is_there: impl Fn(&str) -> bool) {
        let deadline = Instant::now() + TIMEOUT;
        loop {
            let screen = self.screen();
            if is_there(&screen) {
                return;
            }
            let can_change = Instant::now() < deadline && !screen.contains("ended with status");
            assert!(can_change, "never saw {what:?} in:\n{}", screen.trim_end());
            thread::sleep(POLL_INTERVAL);
        }
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.tmux(&["kill-server"]).output();
    }
}
