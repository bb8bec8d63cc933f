//! The published `rpi`, built for Windows on this host. Run `cargo xtask corpus --windows`.

use std::process::Command;
use std::{env, fs};

use serde_json::json;
use testing::system::SEGFAULT;
use testing::{ProbeDir, plugin};

use crate::user::{Ran, User};

#[test]
#[ignore = "builds crates from the registry"]
fn corpus_rpi_alone_outlives_a_crash_and_the_next_call_succeeds() {
    let (user, probes) = (User::new(), ProbeDir::new());
    let installed = user.path(".rpi/agent/extensions");
    probes.probe_at(&installed.join("fragile.dll"), json!([["tool", "risky"]]));
    fs::copy(plugin("sample-provider"), installed.join("parrot.dll")).unwrap();

    let call = |steps| format!("call risky {}\n", json!({"polls": [steps]}));
    let prompt =
        call(json!([["eprint", "last words"], "segfault"])) + &call(json!([["done", "recovered"]]));
    let program = env::var_os("RPI_EXT_TEST_RPI").expect("`cargo xtask corpus` sets this");
    let mut rpi = user.at_home(Command::new(program));
    rpi.env_remove("RPI_EXT_WORKER")
        .env("RPI_CODING_AGENT_DIR", user.path(".rpi/agent"))
        .args(["--provider", "sample", "--model", "parrot", "-p", &prompt]);
    let answer = Ran::from(&mut rpi).ok();
    for part in ["`fragile`", SEGFAULT, "last words", "; recovered"] {
        assert!(answer.contains(part), "no {part:?} in {answer}");
    }
    assert!(user.ok(&["log", "fragile"]).contains(SEGFAULT));
}
