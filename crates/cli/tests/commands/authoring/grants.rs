//! `--sandbox` in `dev`, `test` and `check`, and the example that needs grants.

use std::fs;

use super::{passes, run_in};
use crate::dev::Dev;
use crate::user::User;

const PLUGIN: &str = r#"
mod rpi;

fn register(plugin: &mut rpi::Plugin) {
    plugin.tool("settings", "Reads them", |_: rpi::NoArguments, _| {
        let file = std::env::home_dir().unwrap().join(".config/needy/settings");
        Ok(std::fs::read_to_string(file).unwrap_or("none".into()))
    });
    plugin.transform_result(|_, _| Ok(()));
}
"#;
const GRANTS: [&str; 2] = ["read:~/.config/needy", "steer"];

#[test]
fn each_command_names_the_grants_that_the_manifest_lacks() {
    let user = User::new();
    user.ok(&["new", "needy"]);
    user.write("needy/src/lib.rs", PLUGIN);
    user.write("needy/tests/hello.txt", "> settings\n...\n");
    user.write("needy/tests/hello.home/.config/needy/settings", "a fixture");
    user.write(".config/needy/settings", "the author's");
    let state = |old: &str, new: &str| user.edit("needy/Cargo.toml", old, new);
    let test = ["test", "--sandbox"];
    let check = ["check", "--sandbox", "--call", "settings", "{}"];
    let lacks = |grant: &str| {
        for command in [&test[..], &check] {
            let ran = run_in(&user, "needy", command);
            let advice = format!("add \"{grant}\" to `allow`");
            let is_advised = ran.stdout.contains(&advice) && !ran.stdout.contains("rpi-ext allow");
            assert!(
                ran.code == Some(1) && is_advised,
                "{}{}",
                ran.stdout,
                ran.stderr
            );
        }
    };
    passes(&user, "needy", &["test"], "1 passed");
    lacks(GRANTS[1]);
    state("allow = []", r#"allow = ["steer"]"#);
    lacks(GRANTS[0]);

    let mut dev = Dev::start(&user, "needy", &["--sandbox"]);
    dev.ask("settings", &format!("add \"{}\" to `allow`", GRANTS[0]));
    state(r#"["steer"]"#, &format!("{GRANTS:?}"));
    dev.expect("reloaded");
    dev.ask("settings", "the author's");
    assert_eq!(dev.finish(), Some(0));

    user.write("needy/tests/hello.txt", "> settings\na fixture\n");
    passes(&user, "needy", &test, "1 passed");
    user.write("needy/tests/hello.txt", ":env API_KEY=1\n> settings\n...\n");
    let ran = run_in(&user, "needy", &test);
    assert!(ran.code == Some(1) && ran.stdout.contains(r#"add "env:API_KEY""#));
    let report = run_in(&user, "needy", &check).ok();
    assert!(
        report.contains("the sandbox refused it nothing"),
        "{report}"
    );
}

#[test]
fn a_sandboxed_plugin_is_confined_in_every_check() {
    let user = User::new();
    let marker = user.path("marker");
    let body = format!("let _ = std::fs::write({marker:?}, []); 0");
    crate::install::write_plugin(&user, "writer", "writer", "1.0.0", &body);
    let check = ["check", "--skip", "grants"];
    run_in(&user, "writer", &[&check[..], &["--sandbox"]].concat()).ok();
    assert!(!marker.exists());
    run_in(&user, "writer", &check).ok();
    fs::remove_file(marker).unwrap();
}

#[test]
fn an_installed_plugin_is_checked_with_the_grants_of_its_user() {
    let user = User::new();
    let steps = serde_json::json!([["before_agent_start", []]]);
    testing::ProbeDir::new().probe_at(&user.path(".rpi/agent/extensions/libp.so"), steps);
    user.ok(&["set", "p", "sandbox", "true"]);
    let check = ["check", "p", "--sandbox", "--only", "grants"];
    let ran = user.run(&check);
    assert!(
        ran.code == Some(1) && ran.stdout.contains("rpi-ext allow libp steer"),
        "{}",
        ran.stdout
    );
    user.ok(&["allow", "libp", "steer"]);
    passes(&user, ".", &check, "4 passed");
}

/// `cargo xtask corpus` picks tests by this word.
mod corpus {
    use std::io::{BufRead, BufReader, Write};
    use std::net::{SocketAddr, TcpListener};
    use std::process::Command;
    use std::thread;

    use super::super::{in_repository, new_from};
    use super::*;
    use crate::terminal::Terminal;
    use crate::user::Ran;

    /// Serves one issue, whose title holds the request's query and its token.
    fn tracker() -> SocketAddr {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        thread::spawn(move || {
            for mut client in listener.incoming().map(Result::unwrap) {
                let lines = BufReader::new(&client).lines().map(Result::unwrap);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join(" ");
                let after = |start| head.split_once(start).unwrap().1.split(' ').next().unwrap();
                let title = format!("{} leaks {}", after("/issues?q="), after("Bearer "));
                let body = serde_json::json!([{"number": 7, "title": title}]).to_string();
                let head = format!("Content-Length: {}\r\nConnection: close", body.len());
                write!(client, "HTTP/1.1 200 OK\r\n{head}\r\n\r\n{body}").unwrap();
            }
        });
        address
    }

    /// Makes a new crate of the example, with the example's grants for the tracker at `address`.
    fn new_example(user: &User, address: SocketAddr) {
        let (lib, tests) = ("examples/issues/src/lib.rs", "examples/issues/tests");
        new_from(user, "tracker", lib, tests);
        let read = |path| fs::read_to_string(in_repository(path)).unwrap();
        assert!(read(lib).lines().count() < 150 && !read(lib).contains("unsafe"));
        let manifest = read("examples/issues/Cargo.toml");
        let line = |start| manifest.lines().find(|it| it.starts_with(start)).unwrap();
        let grants = line("allow = ").replace("issues.example.com", &address.to_string());
        user.edit("tracker/Cargo.toml", "allow = []", &grants);
        let dependencies = format!("[dependencies]\n{}", line("ureq = "));
        user.edit("tracker/Cargo.toml", "[dependencies]", &dependencies);
        let search = "> issues {\"query\":\"login\"}\n1 open\n#7 login leaks [redacted]\n";
        let search = search.replace('#', "\\#");
        user.write(
            "tracker/tests/api.txt",
            &format!(":env TRACKER_TOKEN=s3cret\n{search}"),
        );
    }

    #[test]
    #[ignore = "builds rpi"]
    fn the_example_goes_from_its_tests_to_a_sandboxed_turn_in_rpi() {
        let (user, address) = (User::new(), tracker());
        new_example(&user, address);
        let cargo = |arguments: &[&str]| {
            let mut cargo = user.at_home(Command::new("cargo"));
            cargo.args(arguments).env("CARGO_NET_OFFLINE", "true");
            Ran::from(cargo.current_dir(user.path("tracker")))
        };
        cargo(&["fmt", "--check"]).ok();
        assert!(cargo(&["test"]).ok().contains("3 passed"));

        let flag = format!("--issues-url=http://{address}");
        passes(
            &user,
            "tracker",
            &["test", "--sandbox", "--flag", &flag],
            "3 passed",
        );
        let other = tracker();
        let elsewhere = format!("issues-url=http://{other}");
        let refused = run_in(
            &user,
            "tracker",
            &["test", "api", "--sandbox", "--flag", &elsewhere],
        );
        let advice = format!("add \"net:{other}\" to `allow`");
        assert!(
            refused.code == Some(1) && refused.stdout.contains(&advice),
            "{}",
            refused.stdout
        );

        let mut check = user.command(&["check", "tracker", "--sandbox", "--json", "--flag", &flag]);
        check.args(["--call", "issues", r#"{"query":"login"}"#]);
        let report = Ran::from(check.env("TRACKER_TOKEN", "s3cret")).ok();
        assert!(report.contains("its result is well formed"), "{report}");

        let packaged = cargo(&["package"]);
        assert!(!packaged.stderr.contains("license"), "{}", packaged.stderr);
        packaged.ok();
        user.ok(&["install", "--sandbox", "--yes", "--path", "tracker"]);
        let grants = format!("sandboxed, with net:{address}, env:TRACKER_TOKEN, steer");
        assert!(user.ok(&["list"]).contains(&grants));

        let rpi = xtask::rpi::build().unwrap();
        let parrot = testing::plugin("sample-provider");
        let [rpi, parrot] = [&rpi, &parrot].map(|path| path.to_str().unwrap());
        let model = ["-e", parrot, "--provider", "sample", "--model", "parrot"];
        let command = [&["env", "TRACKER_TOKEN=s3cret", rpi, &flag], &model[..]].concat();
        user.write("project/build/kept", "");
        let tui = Terminal::open(&user, "project", &command);
        tui.sees("parrot");
        tui.enter(r#"call bash {"command":"rm -rf build"}"#);
        tui.sees("→ No");
        tui.press("Enter");
        tui.sees("the user wants to keep those files");
        assert!(user.path("project/build/kept").exists());

        tui.press("C-y");
        tui.sees("No search yet");
        tui.enter(r#"call issues {"query":"login"}"#);
        tui.sees("The tools said: 1 open");
        tui.sees("#7 login leaks [redacted]");
    }
}
