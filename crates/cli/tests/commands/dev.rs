//! `rpi-ext dev`, with its input piped in.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use crate::authoring::new_with_everything;
use crate::user::User;

/// Long enough for Cargo to build the SDK, behind other tests' builds.
const TIMEOUT: Duration = Duration::from_secs(300);

/// A running `rpi-ext dev`, with both its outputs as one.
pub(crate) struct Dev {
    child: Child,
    lines: Receiver<String>,
}

impl Dev {
    pub(crate) fn start(user: &User, folder: &str, flags: &[&str]) -> Self {
        let (reader, writer) = io::pipe().unwrap();
        let mut command = user.command(&["dev"]);
        command
            .args(flags)
            .current_dir(user.path(folder))
            .stdin(Stdio::piped());
        let child = command
            .stdout(writer.try_clone().unwrap())
            .stderr(writer)
            .spawn()
            .unwrap();
        let (sender, lines) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(reader)
                .lines()
                .try_for_each(|line| sender.send(line.unwrap()))
        });
        Self { child, lines }
    }

    /// Reads up to a line that holds `text`.
    #[track_caller]
    pub(crate) fn expect(&self, text: &str) {
        let mut seen = String::new();
        while !seen.contains(text) {
            let Ok(line) = self.lines.recv_timeout(TIMEOUT) else {
                panic!("no {text:?} in:\n{seen}");
            };
            seen += &(line + "\n");
        }
    }

    fn type_in(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    #[track_caller]
    pub(crate) fn ask(&mut self, line: &str, answer: &str) {
        self.type_in(line);
        self.expect(answer);
    }

    /// Ends the input, and gives the exit code.
    pub(crate) fn finish(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn reloads_each_save_and_keeps_the_last_good_build() {
    let user = User::new();
    user.ok(&["new", "live"]);
    let edit = |old, new| user.edit("live/src/lib.rs", old, new);
    let mut dev = Dev::start(&user, "live", &["--call", "hello", r#"{"name":"again"}"#]);
    dev.expect("+ tool `hello`");
    dev.expect("Hello, again!");

    edit("Hello, ", "Hi, ");
    edit("Hi, ", "Welcome, ");
    dev.expect("Welcome, again!");

    edit("Ok(format!", "Ok(misspelt!");
    dev.expect("cannot find macro `misspelt`");
    dev.expect("the previous build keeps running");
    dev.ask("hello", "Welcome, world!");

    edit(
        "Ok(misspelt!(\"Welcome",
        "if name == \"crash\" { std::process::abort() } Ok(format!(\"Bye",
    );
    dev.expect("Bye, again!");
    dev.ask(r#"hello {"name":"crash"}"#, "SIGABRT");
    edit("Plugin) {", "Plugin) { plugin.flag(\"-\", \"\");");
    dev.expect("returned status 4");
    dev.ask("hello", "Bye, world!");
    edit("plugin.flag(\"-\", \"\");", "std::process::abort();");
    dev.expect("during registration");
    dev.ask("hello", "Bye, world!");

    edit("Plugin) { std::process::abort();", "Plugin) {");
    edit("Greets someone", "Dismisses someone");
    dev.expect("~ tool `hello`");
    edit("tool(\"hello\"", "tool(\"bye\"");
    dev.expect("  + tool `bye`\n  - tool `hello`");
    dev.ask("bye", "Bye, world!");

    assert_eq!(dev.finish(), Some(0));
    assert_eq!(
        user.names_in("live"),
        [
            ".github",
            ".gitignore",
            "Cargo.lock",
            "Cargo.toml",
            "README.md",
            "src",
            "tests"
        ]
    );
    assert_eq!(user.names_in("tmp"), [""; 0]);
    // The cache keeps the last build, and the one that was running when that was made.
    let copies = user.names_in("cache/rpi-ext");
    let is_cached = |name: &String| name.starts_with(".rpi-ext-cached-");
    assert!(
        copies.len() <= 2 && copies.iter().all(is_cached),
        "{copies:?}"
    );
}

#[test]
fn waits_for_a_first_good_build_and_survives_a_new_name() {
    let user = User::new();
    user.ok(&["new", "late"]);
    user.edit("late/src/lib.rs", "Ok(format!", "Ok(misspelt!");
    assert_eq!(Dev::start(&user, "late", &[]).finish(), Some(1));

    let mut dev = Dev::start(&user, "late", &["--release"]);
    dev.ask("hello", "no build has loaded yet");
    user.edit("late/src/lib.rs", "Ok(misspelt!", "Ok(format!");
    dev.expect("+ tool `hello`");
    user.edit("late/Cargo.toml", "\"late\"", "\"later\"");
    dev.expect("reloaded in");
    dev.ask("hello", "Hello, world!");
}

#[test]
fn lines_are_read_as_people_type_them() {
    let user = User::new();
    new_with_everything(&user, "typed");
    let mut dev = Dev::start(&user, "typed", &[]);
    dev.ask("\u{feff}rich\r", "one\ntwo");
    dev.ask("  /echo   Zoë L", "Zoë L\n");
    dev.ask("\norder\t'{\"count\": 2}'", "2 None");
    dev.ask("order count=2", "must be a JSON object");
    dev.type_in("rich");
    drop(dev.child.stdin.take());
    dev.expect("one\ntwo");
    assert_eq!(dev.finish(), Some(0));
}

#[test]
fn ctrl_c_cancels_a_call_and_then_ends_the_session() {
    let user = User::new();
    new_with_everything(&user, "endless");
    let mut dev = Dev::start(&user, "endless", &[]);
    let interrupt = format!("kill -INT {}", dev.child.id());
    let interrupt = || {
        std::process::Command::new("sh")
            .args(["-c", &interrupt])
            .status()
            .unwrap()
    };

    dev.ask("endless", "dozing");
    interrupt();
    dev.expect("cancelled");
    dev.ask("rich", "two");
    // Answered only once the call before it is over.
    dev.ask("hello {", "must be a JSON object");
    let _open = dev.child.stdin.take();
    interrupt();
    assert_eq!(dev.finish(), Some(0));
}

#[test]
fn the_session_outlasts_a_rebuild_and_shows_dialogs_traces_and_backtraces() {
    let user = User::new();
    new_with_everything(&user, "traced");
    let mut dev = Dev::start(&user, "traced", &["--trace"]);
    dev.expect("ms  handler `SessionStart`");
    dev.ask("/ask", "? Drink?\n  1. tea\n  2. ale");
    dev.ask("gin", "`gin` is not an answer");
    dev.ask("2", "? Name?");
    dev.ask("Ada", "Some(\"ale\") for Some(\"Ada\")");
    dev.ask("/panel one", "ms  action UiComponent");
    dev.expect("[panel p]");
    dev.ask("/note Be brief.", "[message] Be brief.");

    user.edit("traced/src/lib.rs", "\"Orders\"", "\"Places an order\"");
    dev.expect("~ tool `order`");
    dev.type_in(":model says Yes.");
    dev.ask(":prompt Still there?", "Yes.");
    dev.ask(":request", "[user] Be brief.\n[user] Still there?");

    dev.ask(":backtrace", "has not panicked");
    dev.ask("boom", "type :backtrace");
    dev.ask(":backtrace", "traced::register");
    assert_eq!(dev.finish(), Some(0));
}

#[test]
fn the_tests_run_again_when_the_code_or_a_test_is_saved() {
    let user = User::new();
    user.ok(&["new", "retested"]);
    let dev = Dev::start(&user, "retested", &["--test"]);
    dev.expect("1 passed");
    user.edit("retested/src/lib.rs", "Hello", "Welcome");
    dev.expect("+Welcome, Ada!");
    user.edit("retested/tests/hello.txt", "Hello", "Welcome");
    dev.expect("1 passed");
    assert_eq!(dev.finish(), Some(0));
}

#[test]
fn a_session_that_ends_before_it_has_started_gives_no_warning() {
    let user = User::new();
    crate::install::write_plugin(&user, ".", "brief", "1.0.0", "0");
    // The end of the input races with the start of the session.
    for _ in 0..20 {
        let ran = user.run(&["dev"]);
        assert!(
            ran.code == Some(0) && !ran.stderr.contains("warning"),
            "{}",
            ran.stderr
        );
    }
}
