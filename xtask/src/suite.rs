//! `cargo xtask test`: runs the tests, but for those that this machine cannot run.

use std::ffi::OsString;

use anyhow::{Result, ensure};
use xtask::{build_plugins, cargo, run};

/// With this variable set, as in CI, a test that cannot run here is a failure.
const ALL: &str = "RPI_EXT_TEST_ALL";

/// What some tests need from the machine.
struct Need {
    what: &'static str,
    is_met: fn() -> bool,
    /// Parts of the names of those tests.
    tests: &'static [&'static str],
}

#[cfg(not(target_os = "linux"))]
const NEEDS: &[Need] = &[];
#[cfg(target_os = "linux")]
const NEEDS: &[Need] = &[
    Need {
        what: "the sandbox, and so Linux 6.12 with Landlock",
        is_met: || rpi_ext_process::sandbox_support().is_ok(),
        tests: &[
            "sandbox",
            "confined",
            "authoring::grants::",
            "doctor::it_",
            "going_back::a_namesake_",
            "going_back::a_rollback_restores_",
            "going_back::settings_follow_",
            "like_cargo::a_yanked_dependency_",
            "sets::a_set_gives_",
            "settings::the_command_that_a_refusal_names_",
            "a_shortage_is_named_and_changes_no_rule",
        ],
    },
    Need {
        what: "root",
        is_met: || succeeds("sh", &["-c", "test $(id -u) = 0"]),
        tests: &["as_root_"],
    },
    Need {
        what: "user namespaces",
        is_met: || succeeds("unshare", &["-Urm", "true"]),
        tests: &["own_files::mounted_"],
    },
];

#[cfg(target_os = "linux")]
fn succeeds(program: &str, arguments: &[&str]) -> bool {
    let ended = std::process::Command::new(program).args(arguments).output();
    ended.is_ok_and(|ended| ended.status.success())
}

/// Runs `cargo test` with `arguments`.
pub(crate) fn test(arguments: &[OsString]) -> Result<()> {
    let unmet = Vec::from_iter(NEEDS.iter().filter(|need| !(need.is_met)()));
    let mut test = cargo();
    test.args(["test", "--workspace", "--locked"])
        .args(arguments);
    if !arguments.contains(&"--".into()) {
        test.arg("--");
    }
    for Need { what, tests, .. } in &unmet {
        let may_skip = std::env::var_os(ALL).is_none();
        ensure!(may_skip, "{ALL} is set, but some tests need {what}");
        test.args(tests.iter().flat_map(|name| ["--skip", name]));
    }
    build_plugins()?;
    let outcome = run(&mut test);
    for Need { what, tests, .. } in unmet {
        eprintln!(
            "left out, because they need {what}: *{}*",
            tests.join("*, *")
        );
    }
    outcome
}
