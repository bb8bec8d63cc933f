//! Confinement while descriptors are short. The test lowers a limit of its whole process, so it has
//! this program to itself.
#![cfg(target_os = "linux")]

use std::os::unix::fs::symlink;
use std::process::Command;
use std::{fs, io};

use rpi_ext_base::Shortage;
use rpi_ext_config::Sandbox;
use rpi_ext_process::Confinement;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

fn with_descriptors<T>(limit: u64, work: impl FnOnce() -> T) -> T {
    let usual = getrlimit(Resource::Nofile);
    let current = Some(limit);
    setrlimit(Resource::Nofile, Rlimit { current, ..usual }).unwrap();
    let result = work();
    setrlimit(Resource::Nofile, usual).unwrap();
    result
}

#[test]
fn a_shortage_is_named_and_changes_no_rule() {
    let root = tempfile::tempdir().unwrap();
    let path = |name: &str| root.path().join(name);
    for folder in [".rpi", "src"] {
        fs::create_dir(path(folder)).unwrap();
    }
    for file in ["src/granted", "src/settings"] {
        fs::write(path(file), "").unwrap();
    }
    symlink(path("src/settings"), path(".rpi/settings")).unwrap();
    let sandbox = Sandbox::new().allow("write:.".parse().unwrap());
    let prepare = || Confinement::for_plugin(&sandbox, Some(root.path()), None);

    let (mut refused, mut ran) = (0, 0);
    for (limit, is_short_early) in (0..32).flat_map(|limit| [(limit, true), (limit, false)]) {
        let mut shell = Command::new("sh");
        shell.args(["-c", "echo >>src/granted && ! (echo >>src/settings)"]);
        let confined = if is_short_early {
            with_descriptors(limit, prepare).apply(&mut shell)
        } else {
            let confinement = prepare();
            with_descriptors(limit, || confinement.apply(&mut shell))
        };
        match confined.map_err(io::Error::from) {
            Ok(_confined) => {
                let output = shell.current_dir(&root).output().unwrap();
                assert!(output.status.success(), "{limit}: {output:?}");
                ran += 1;
            }
            Err(error) => {
                assert!(Shortage::of(&error).is_some(), "{limit}: {error}");
                refused += 1;
            }
        }
    }
    assert!(refused > 0 && ran > 0);
}
