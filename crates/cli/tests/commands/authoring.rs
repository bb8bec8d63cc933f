//! From `new` to `test` and `check`: the template, its module, the example and the guide.

#[cfg(target_os = "linux")] // Only Linux has the sandbox.
mod grants;
mod later_host;
mod setup;
mod upgrade;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::user::{Ran, User};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

fn run_in(user: &User, folder: &str, arguments: &[&str]) -> Ran {
    Ran::from(user.command(arguments).current_dir(user.path(folder)))
}

#[track_caller]
fn passes(user: &User, folder: &str, arguments: &[&str], summary: &str) {
    let ran = run_in(user, folder, arguments);
    let has_passed = ran.code == Some(0) && ran.stdout.trim_end().ends_with(summary);
    assert!(has_passed, "{}{}", ran.stdout, ran.stderr);
}

/// Makes a new crate, and replaces its `lib.rs` and its tests with these of the repository.
fn new_from(user: &User, name: &str, lib: &str, tests: &str) {
    user.ok(&["new", name]);
    let source = fs::read_to_string(in_repository(lib)).unwrap();
    let lines = source.split_inclusive('\n');
    let source: String = lines.filter(|line| !line.starts_with("#[path")).collect();
    user.write(&format!("{name}/src/lib.rs"), &source);
    fs::remove_file(user.path(&format!("{name}/tests/hello.txt"))).unwrap();
    let tests = in_repository(tests);
    for entry in walkdir::WalkDir::new(&tests)
        .into_iter()
        .map(Result::unwrap)
    {
        if entry.file_type().is_file() {
            let file = entry.path().strip_prefix(&tests).unwrap().display();
            let text = fs::read_to_string(entry.path()).unwrap();
            user.write(&format!("{name}/tests/{file}"), &text);
        }
    }
}

/// Makes a new crate whose plugin uses every part of the module.
pub(crate) fn new_with_everything(user: &User, name: &str) {
    let module = "crates/cli/tests/commands/module";
    let (lib, tests) = (format!("{module}/lib.rs"), format!("{module}/tests"));
    new_from(user, name, &lib, &tests);
}

#[test]
fn a_changed_answer_fails_until_it_is_blessed() {
    let user = User::new();
    user.ok(&["new", "blessed", "--with", "command,guard,provider"]);
    passes(&user, "blessed", &["test"], "4 passed");

    let hello = || fs::read_to_string(user.path("blessed/tests/hello.txt")).unwrap();
    let before = hello();
    user.edit("blessed/src/lib.rs", "Hello", "Welcome");
    let ran = run_in(&user, "blessed", &["test"]);
    ran.assert(1, "--bless");
    assert!(ran.stdout.contains("\n-Hello, Ada!\n+Welcome, Ada!\n"));
    assert!(ran.stdout.ends_with("2 passed, 2 failed\n") && hello() == before);

    passes(
        &user,
        "blessed",
        &["test", "--bless", "tests/hello.txt"],
        "1 blessed",
    );
    assert_eq!(hello(), before.replace("Hello", "Welcome"));
    passes(
        &user,
        "blessed",
        &["test", "--bless"],
        "3 passed, 1 blessed",
    );
    passes(&user, "blessed", &["test"], "4 passed");

    run_in(&user, "blessed", &["test", "typo"]).assert(1, "has `typo` in its name");
    fs::remove_dir_all(user.path("blessed/tests")).unwrap();
    run_in(&user, "blessed", &["test"]).assert(1, "there is no .txt file");
    user.run(&["new", "x", "--with", "tea"])
        .assert(2, "command, guard, provider");
}

#[test]
fn every_part_of_the_module_works_and_passes_the_checks() {
    let user = User::new();
    new_with_everything(&user, "everything");
    passes(&user, "everything", &["test"], "6 passed");
    let calls = ["--call", "/background", "", "--call", "/ask", ""];
    let more = [
        "--call",
        "order",
        r#"{"count":1}"#,
        "--prompt",
        "mine/caller",
        "n1",
    ];
    run_in(
        &user,
        "everything",
        &[&["check"], &calls[..], &more].concat(),
    )
    .ok();

    // Blessing accepts neither a hang, nor a panic that no answer shows, nor a mistyped file.
    let files = [
        ("bad-hang", "> endless\n", "line 1 had not ended after"),
        ("bad-panic", "> n13\n", "the plugin panicked"),
        ("bad-line", "hello\n", "line 1: start the line with `>`"),
    ];
    for (name, text, reason) in files {
        let file = format!("everything/tests/{name}.txt");
        user.write(&file, text);
        let limit = if name == "bad-hang" { "1" } else { "600" };
        let ran = run_in(
            &user,
            "everything",
            &["test", name, "--bless", "--timeout", limit],
        );
        assert!(
            ran.code == Some(1) && ran.stdout.contains(reason),
            "{}",
            ran.stdout
        );
        assert_eq!(fs::read_to_string(user.path(&file)).unwrap(), text);
    }
    assert_eq!(user.names_in("tmp"), [""; 0]);
}

/// The blocks of this language in the pages for authors.
fn blocks(language: &str) -> Vec<String> {
    let mut blocks = Vec::new();
    for page in [
        "write/writing-a-plugin",
        "write/real-plugins",
        "write/testing-a-plugin",
        "reference/actions",
        "reference/events",
    ] {
        let text = fs::read_to_string(in_repository(&format!("docs/{page}.md"))).unwrap();
        let opening = format!("```{language}\n");
        let starts = text.split(&opening).skip(1);
        blocks.extend(starts.map(|rest| rest.split("```").next().unwrap().to_owned()));
    }
    blocks
}

#[test]
fn the_guides_examples_compile_and_its_transcripts_hold() {
    let (user, modules, transcripts) = (User::new(), blocks("rust"), blocks("transcript"));
    assert!(modules.len() >= 6 && transcripts.len() >= 6);
    user.ok(&["new", "guide"]);
    let dependencies = r#"[dependencies]
        tokio = { version = "1", features = ["rt-multi-thread", "time"] }
        ureq = { version = "3", default-features = false }"#;
    user.edit("guide/Cargo.toml", "[dependencies]", dependencies);
    for (number, module) in modules.iter().enumerate() {
        user.write(&format!("guide/src/example{number}.rs"), module);
        let declared = format!("mod rpi; mod example{number};");
        user.edit("guide/src/lib.rs", "mod rpi;", &declared);
        let mut registered = format!("example{number}::register(plugin);");
        if module.contains("transform_result") {
            // A transform keeps the partial results of every tool from being shown.
            registered = format!(r#"if std::env::var("REDACT").is_ok() {{ {registered} }}"#);
        }
        let registered = format!("hello); {registered}");
        user.edit("guide/src/lib.rs", "hello);", &registered);
    }
    user.edit(
        "guide/src/lib.rs",
        "mod rpi;",
        "#![deny(warnings)] mod rpi;",
    );
    for (number, transcript) in transcripts.iter().enumerate() {
        let setup = if transcript.contains("[redacted]") {
            ":env REDACT=1\n"
        } else {
            ""
        };
        user.write(
            &format!("guide/tests/example{number}.txt"),
            &format!("{setup}{transcript}"),
        );
    }
    let summary = format!("\n{} passed", transcripts.len() + 1);
    passes(&user, "guide", &["test"], &summary);
    let mut unit_tests = user.at_home(Command::new("cargo"));
    unit_tests.args(["test", "--offline"]);
    let tested = Ran::from(unit_tests.current_dir(user.path("guide"))).ok();
    assert!(tested.contains("2 passed"), "{tested}");
    // The runtime of the async example must be gone after the shutdown.
    let check = ["check", "--only", "threads", "--call", "nap", "{}"];
    passes(&user, "guide", &check, "4 passed");
}

#[test]
fn the_reference_names_every_action_and_event() {
    let page = |name| fs::read_to_string(in_repository(name)).unwrap();
    let (actions, events) = (
        page("docs/reference/actions.md"),
        page("docs/reference/events.md"),
    );
    let known = (0..).map_while(|id| rpi_plugin_sdk::RuntimeActionId::try_from(id).ok());
    for action in known {
        let row = format!("| {} | `{action:?}` |", action as u32);
        assert!(actions.contains(&row), "{row}");
    }
    for event in (0..).map_while(rpi_extensions::EventKind::from_number) {
        assert!(events.contains(&format!("`{event}`")), "{event}");
    }
}

/// Takes the example from `new` through `test` and `check`.
fn build_the_example(user: &User, name: &str) {
    new_from(
        user,
        name,
        "examples/notes/src/lib.rs",
        "examples/notes/tests",
    );
    let source = fs::read_to_string(in_repository("examples/notes/src/lib.rs")).unwrap();
    assert!(source.lines().count() < 100 && !source.contains("unsafe"));
    passes(user, name, &["test"], "1 passed");
    let calls = [
        "--call",
        "remember",
        r#"{"text":"x"}"#,
        "--call",
        "/forget",
        "",
    ];
    run_in(
        user,
        name,
        &[&["check", "--event", "SessionStart"], &calls[..]].concat(),
    )
    .ok();
}

#[test]
fn the_example_passes_its_test_and_the_checks() {
    build_the_example(&User::new(), "notes");
}

/// `cargo xtask corpus` picks tests by this word.
mod corpus {
    use super::*;
    use crate::terminal::Terminal;

    #[test]
    #[ignore = "builds rpi"]
    fn the_example_goes_from_new_to_a_turn_in_rpi() {
        let user = User::new();
        build_the_example(&user, "notes-in-rpi");
        user.ok(&["install", "--path", "notes-in-rpi"]);
        let (rpi, parrot) = (
            xtask::rpi::build().unwrap(),
            testing::plugin("sample-provider"),
        );
        let model = ["--provider", "sample", "--model", "parrot"];
        let rpi = [
            &[rpi.to_str().unwrap(), "-e", parrot.to_str().unwrap()],
            &model[..],
        ]
        .concat();

        let tui = Terminal::open(&user, "", &rpi);
        tui.sees("parrot");
        tui.enter(r#"call remember {"text":"Buy milk","ask":true}"#);
        tui.sees(r#"Remember "Buy milk"?"#);
        tui.press("Down");
        tui.press("Enter");
        tui.sees("The tools said: Noted.");
        tui.sees("notes: 1");
        tui.enter("/forget");
        tui.sees("Forget which note?");
        tui.press("Enter");
        tui.sees("Forgotten.");
    }

    #[test]
    #[ignore = "needs tmux"]
    fn dev_edits_completes_and_recalls_lines() {
        let user = User::new();
        new_with_everything(&user, "edited");
        let dev = Terminal::open(&user, "edited", &[env!("CARGO_BIN_EXE_rpi-ext"), "dev"]);
        dev.sees("\n>");
        dev.type_in("ord\t");
        dev.sees("> order");
        dev.type_in("co\t7");
        dev.sees(r#"> order {"count":7"#);
        // The line that is being typed survives a rebuild.
        user.edit("edited/src/lib.rs", "\"Orders\"", "\"Places an order\"");
        dev.sees("~ tool `order`\n> order {\"count\":7");
        dev.enter("}");
        dev.sees("7 None\n>");

        dev.enter("ask");
        dev.sees("2. ale\n<");
        dev.enter("a\t");
        dev.sees("Name?\n<");
        dev.enter("Ada");
        dev.sees("Some(\"ale\") for Some(\"Ada\")\n>");
        for key in ["Up", "Up", "BSpace", "BSpace"] {
            dev.press(key);
        }
        dev.enter("8}");
        dev.sees("8 None\n>");

        dev.enter("endless");
        dev.sees("dozing");
        dev.press("C-c");
        dev.sees("cancelled\n>");
        dev.press("C-d");
        dev.sees("ended with status 0");
    }
}
