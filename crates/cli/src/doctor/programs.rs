//! Checks the `rpi` that the user would start, and the worker that it would use.

use std::env;
use std::io::Read;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use rpi_ext_isolate::{IDENTIFY_VARIABLE, IDENTITY, on_path};

use super::Finding;

const INSTALL: &str = "run `cargo xtask install` in a checkout of rpi-extensions";
const ANSWER_LIMIT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// `has_settings` tells whether the user counts on anything that another host would ignore.
pub(super) fn check(has_settings: bool) -> Vec<Finding> {
    let Some(rpi) = on_path("rpi") else {
        return vec![Finding::warning(
            "rpi",
            "there is no `rpi` on PATH".into(),
            INSTALL,
        )];
    };
    let (name, version) = (rpi.display(), version_of(&rpi));
    let Some(version) = version else {
        let text = format!(
            "{name} is not built on this host, or on an earlier release of it, so it may ignore \
             plugins.toml, run plugins in its own process, and run those of untrusted projects"
        );
        return vec![Finding::problem(has_settings, "rpi", text, INSTALL)];
    };
    let worker = match env::var_os("RPI_EXT_WORKER").filter(|path| !path.is_empty()) {
        None => Finding::ok("worker", "rpi runs its plugins in copies of itself".into()),
        Some(worker) if version_of(worker.as_ref()) == Some(version) => Finding::ok(
            "worker",
            format!("{} runs the isolated plugins", worker.display()),
        ),
        Some(worker) => {
            let text = format!(
                "{} is no worker for this rpi, so no isolated plugin loads",
                worker.display()
            );
            Finding::broken(
                "worker",
                text,
                "unset RPI_EXT_WORKER, since rpi needs no other program",
            )
        }
    };
    vec![
        Finding::ok("rpi", format!("{name} is built on this host")),
        worker,
    ]
}

/// The version of the host in whatever `program` ends up starting. Any other `rpi` only prints its own
/// version, and loads no plugin.
fn version_of(program: &Path) -> Option<String> {
    let mut command = Command::new(program);
    command
        .args(["--version", "--no-extensions"])
        .env(IDENTIFY_VARIABLE, "1");
    command
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    let mut child = command.spawn().ok()?;
    let (output, (send, answer)) = (child.stdout.take()?, mpsc::channel());
    std::thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = output.take(MAX_ANSWER_BYTES).read_to_end(&mut bytes);
        send.send(bytes)
    });
    let answer = answer.recv_timeout(ANSWER_LIMIT);
    let _ = child.kill().and_then(|()| child.wait());
    let answer = String::from_utf8_lossy(&answer.ok()?).into_owned();
    Some(
        answer
            .lines()
            .find_map(|line| line.strip_prefix(IDENTITY))?
            .to_owned(),
    )
}
