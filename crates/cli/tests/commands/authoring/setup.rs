//! What `test` gives a plugin, and the faults that it and `check` find besides wrong answers.

use std::fs;

use super::{passes, run_in};
use crate::user::{Ran, User};

/// It misbehaves in the way that the variable `FAULT` names.
const PLUGIN: &str = r#"
mod rpi;
use rpi::{Event, NoArguments, Plugin};
use std::{env, fs, process, thread, time::Duration};

fn register(plugin: &mut Plugin) {
    plugin.flag("colour", "");
    plugin.tool("edit", "Its own", |_: NoArguments, _| Ok("its own"));
    plugin.command("flag", "", |name, cx| Ok(cx.flag(name)?.to_string()));
    plugin.command("env", "", |name, _| Ok(env::var(name).unwrap_or("unset".into())));
    plugin.command("note", "", |_, _| {
        let file = env::home_dir().unwrap().join(".note");
        let before = fs::read_to_string(&file).unwrap_or("none".into());
        Ok(fs::write(file, "written").map(|()| before)?)
    });
    match env::var("FAULT").unwrap_or_default().as_str() {
        "handler" => plugin.on(Event::TurnEnd, |_, _| process::abort()),
        "handler-hang" => plugin.on(Event::TurnEnd, |_, cx| cx.sleep(Duration::MAX)),
        "session-end" => plugin.on(Event::SessionShutdown, |_, _| process::abort()),
        "shutdown" => plugin.on_shutdown(|| process::abort()),
        "shutdown-error" => plugin.on_shutdown(|| Err("no".into())),
        "shutdown-hang" => plugin.on_shutdown(|| Ok(thread::sleep(Duration::MAX))),
        "tool" => plugin.tool("boom", "", |_: NoArguments, _| -> rpi::Result<String> { process::abort() }),
        "key" => plugin.shortcut("hyper+y", "", |_| Ok(())),
        "refused" => {
            let text = rpi_plugin_sdk::StbStringRef::from_str("no name");
            plugin.api().register_flag.unwrap()(text, text);
        }
        _ => {}
    }
}
"#;

fn new_crate(name: &str) -> User {
    let user = User::new();
    user.ok(&["new", name]);
    user.write(&format!("{name}/src/lib.rs"), PLUGIN);
    fs::remove_file(user.path(&format!("{name}/tests/hello.txt"))).unwrap();
    user
}

#[test]
fn a_crash_a_hang_or_a_refused_registration_fails_even_when_blessed() {
    let user = new_crate("faulty");
    let run = "> :model says Done.\n> :prompt Go\n...\n";
    for (fault, more, reason) in [
        ("handler", "", "SIGABRT"),
        ("handler-hang", "", "is stuck in its"),
        ("session-end", "", "SIGABRT"),
        ("shutdown", "", "SIGABRT"),
        ("shutdown-error", "", "failed to shut down"),
        ("shutdown-hang", "", "shut down"),
        ("tool", "> boom\n...\n", "SIGABRT"),
        ("key", "", "rpi never sends the shortcut `hyper+y`"),
        ("refused", "", "had a registration rejected"),
    ] {
        let text = format!(":env FAULT={fault}\n{run}{more}");
        user.write("faulty/tests/a.txt", &text);
        let ran = run_in(&user, "faulty", &["test", "--bless"]);
        ran.assert(1, "--bless cannot accept");
        assert!(ran.stdout.contains(reason), "{fault}: {}", ran.stdout);
    }

    let expects = ":warning [..]had a registration rejected[..]";
    user.write(
        "faulty/tests/a.txt",
        &format!("{expects}\n:env FAULT=refused\n{run}"),
    );
    passes(&user, "faulty", &["test"], "1 passed");
    user.write("faulty/tests/a.txt", &format!("{expects}\n{run}"));
    let ran = run_in(&user, "faulty", &["test"]);
    assert!(ran.code == Some(1) && ran.stdout.contains("gave no warning"));
    assert_eq!(user.names_in("tmp"), [""; 0]);
}

#[test]
fn each_test_has_its_own_home_variables_and_flags() {
    let user = new_crate("homely");
    user.write(".note", "the author's");
    // The author's own settings would keep the plugin from loading.
    user.write(
        ".rpi/agent/plugins.toml",
        "version = 1\n[plugin.homely]\nenabled = false\n",
    );
    let plain = "> /note\nnone\n> /note\nwritten\n> /env HOME\n[HOME]\n\
                 > /env XDG_CACHE_HOME\nunset\n> /env MINE\ninherited\n> /flag colour\ntrue\n\
                 > edit\nits own\n> write {\"path\":\"a\",\"content\":\"b\"}\n[stand-in] write would run\n\
                 > :model says Hi\n> :prompt Hi\nHi\n> :request\n[tools] edit\n...\n";
    user.write("homely/tests/a.txt", plain);
    user.write("homely/tests/b.home/.note", "a fixture");
    user.write(
        "homely/tests/b.txt",
        "\u{feff}:env MINE\r\n:env FILE=[PROJECT]/a=b\r\n:flag colour=red\r\n> /note\r\na fixture\r\n\
         > /env MINE\r\nunset\r\n> /env FILE\r\n[PROJECT]/a=b\r\n> /flag colour\r\n\"red\"\r\n",
    );
    user.write("homely/tests/c.txt", plain);
    let mut test = user.command(&["test", "--flag", "colour"]);
    test.current_dir(user.path("homely"))
        .env("MINE", "inherited");
    let ran = Ran::from(test.env("RPI_CODING_AGENT_DIR", user.path(".rpi/agent")));
    assert!(
        ran.stdout.ends_with("3 passed\n"),
        "{}{}",
        ran.stdout,
        ran.stderr
    );
    assert_eq!(
        fs::read_to_string(user.path(".note")).unwrap(),
        "the author's"
    );

    let dev = [
        "dev",
        "--flag",
        "--colour=blue",
        "--call",
        "/flag",
        "colour",
    ];
    passes(&user, "homely", &dev, "\"blue\"");
}

#[test]
fn check_reads_the_manifest() {
    let user = new_crate("stating");
    let check = || run_in(&user, "stating", &["check", "--only", "manifest,kit"]);
    assert!(check().ok().ends_with("5 passed\n"));
    for (old, new, problem) in [
        (
            "allow = []",
            r#"allow = ["write:/proc"]"#,
            "can never apply",
        ),
        ("write:/proc", "nett", "nett"),
        (
            r#"allow = ["nett"]"#,
            "alow = []",
            "nothing reads `package.metadata.rpi.alow`",
        ),
    ] {
        user.edit("stating/Cargo.toml", old, new);
        let ran = check();
        assert!(
            ran.code == Some(1) && ran.stdout.contains(problem),
            "{}",
            ran.stdout
        );
    }
}
