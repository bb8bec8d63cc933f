//! The store's files stay the user's: under `sudo`, in a container, and after a kill.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use super::install::RECORDS;
use super::local_registry::{Release, gadget, installed, user};
use super::user::{Ran, User};

const LIBRARY: &str = ".rpi/agent/extensions/libgadget.so";

fn all_below(user: &User, folder: &str) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(user.path(folder)).into_iter();
    entries.map(|entry| entry.unwrap().into_path()).collect()
}

#[test]
fn as_root_it_leaves_every_file_to_the_owner_of_the_home_with_its_mode() {
    let user = user();
    lchown(user.path(""), Some(1234), Some(1234)).expect("this test needs root");
    gadget("0.1.0").publish(&user);
    user.ok(&["install", "gadget"]);
    let modes = [(RECORDS, 0o640), (LIBRARY, 0o500)];
    for (file, mode) in modes {
        fs::set_permissions(user.path(file), PermissionsExt::from_mode(mode)).unwrap();
    }
    gadget("0.2.0").publish(&user);
    for arguments in [
        &["update"][..],
        &["rollback", "gadget"],
        &["pin", "gadget"],
        &["disable", "gadget"],
    ] {
        user.ok(arguments);
    }
    for path in all_below(&user, ".rpi") {
        assert_eq!(path.metadata().unwrap().uid(), 1234, "{}", path.display());
    }
    for (file, mode) in modes {
        assert_eq!(
            user.path(file).metadata().unwrap().mode() & 0o777,
            mode,
            "{file}"
        );
    }
}

/// Runs `rpi-ext` while `file` is mounted by itself with `options`.
fn with_mounted(user: &User, file: &str, options: &str, arguments: &[&str]) -> Ran {
    let script = format!("mount --bind -o {options} \"$0\" \"$0\" && exec \"$@\"");
    let mut command = user.at_home(Command::new("unshare"));
    command
        .args(["-Urm", "sh", "-c", &script])
        .arg(user.path(file));
    Ran::from(command.arg(env!("CARGO_BIN_EXE_rpi-ext")).args(arguments))
}

#[test]
fn mounted_records_are_written_in_place_and_nothing_goes_before_a_refusal() {
    let user = user();
    gadget("0.1.0").publish(&user);
    user.ok(&["install", "gadget"]);
    gadget("0.2.0").publish(&user);
    for arguments in [&["update"][..], &["uninstall", "gadget"]] {
        with_mounted(&user, LIBRARY, "rw", arguments).assert(1, "mounted by itself");
        with_mounted(&user, RECORDS, "ro", arguments).assert(1, "mounted by itself");
        assert_eq!(installed(&user).unwrap(), "public 0.1.0");
    }
    with_mounted(&user, RECORDS, "rw", &["update"]).ok();
    assert_eq!(user.packages()[0]["version"], "0.2.0");
    with_mounted(&user, RECORDS, "rw", &["uninstall", "gadget"]).ok();
    user.run(&["update"]).assert(0, "no package is installed");
}

#[test]
fn what_a_killed_install_leaves_goes_with_the_next() {
    let user = user();
    let files = &[("build.rs", "fn main() { loop { std::thread::park() } }")];
    Release {
        files,
        ..gadget("0.1.0")
    }
    .publish(&user);
    let mut install = user.command(&["install", "gadget"]);
    let mut child = install
        .stderr(Stdio::piped())
        .process_group(0)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("Compiling gadget")));
    kill_process_group(Pid::from_child(&child), Signal::KILL).unwrap();
    // The pipe closes once Cargo has ended too.
    lines.for_each(drop);
    child.wait().unwrap();
    let ours = || {
        Vec::from_iter(
            user.names_in("tmp")
                .into_iter()
                .filter(|it| it.contains("rpi-ext")),
        )
    };
    assert!(!ours().is_empty());

    gadget("0.2.0").publish(&user);
    user.ok(&["install", "gadget"]);
    assert_eq!(ours(), [""; 0]);
}
