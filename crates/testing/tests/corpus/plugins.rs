//! Published plugins with tools, commands and handlers.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use rpi_agent::AgentEvent;
use rpi_extensions::LoadCause;
use serde_json::{Value, json};
use xtask::corpus::{LENS, OUTDATED_TODO, PERMISSIONS, PLAN_MODE, RUN_STATS, TODO};

use crate::embedder::{Embedder, embed};
use crate::home::{Case, assert_holds};

on_both_backends!(
    todo_keeps_its_list_through_a_reload,
    permissions_finds_the_rule_that_it_granted,
    a_child_can_be_spawned_after_lens_is_gone,
    an_outdated_todo_is_refused_and_the_rest_load,
    plan_mode_swaps_the_tools_after_a_reload,
    run_stats_counts_runs_after_a_reload,
);

fn todo_keeps_its_list_through_a_reload(case: Case) {
    const LIST: &str = "0/1 completed\n[ ] #0: write tests";
    embed(case, &[TODO], async |app| {
        let add = |text| app.tool("todo", json!({"action": "add", "text": text}));
        assert_eq!(add("write tests").await, LIST);
        assert_eq!(app.command("todos", ""), LIST);
        app.reload().await;
        assert_eq!(app.command("todos", ""), LIST);
        assert_holds(&add("run them").await, &["0/2 completed", "#1: run them"]);
    });
}

fn permissions_finds_the_rule_that_it_granted(case: Case) {
    embed(case, &[PERMISSIONS], async |app| {
        let call = async |arguments| -> Value {
            serde_json::from_str(&app.tool("permissions", arguments).await).unwrap()
        };
        let check = |value| call(json!({"action": "check", "tool": "bash", "value": value}));
        assert_eq!(check("make").await["allowed"], true);
        call(json!({"action": "grant", "rule": "bash(git *)"})).await;
        let listed = call(json!({"action": "list"})).await;
        assert_eq!(listed["rules"]["allow"], json!(["bash(git *)"]));
        assert_eq!(check("git log").await["allowed"], true);
        assert_eq!(check("make").await["allowed"], false);
    });
}

fn a_child_can_be_spawned_after_lens_is_gone(case: Case) {
    let git = |args: &[&str]| assert!(Command::new("git").args(args).status().unwrap().success());
    embed(case, &[LENS], async |app| {
        fs::write("notes", "clean\n").unwrap();
        git(&["init", "--quiet"]);
        git(&["add", "notes"]);
        fs::write("notes", "untidy \n").unwrap();
        let findings = app.tool("code_lens", json!({"check": "diff"})).await;
        assert_holds(&findings, &["exit=2", "notes:1: trailing whitespace"]);

        let plugin = Arc::downgrade(&app.host.plugin_set().plugins()[0]);
        app.host.shutdown().await;
        drop(app);
        while plugin.strong_count() > 0 {
            tokio::task::yield_now().await;
        }
        // In process, its end raises SIGCHLD, whose handler is in the plugin's code.
        git(&["add", "notes"]);
    });
}

fn an_outdated_todo_is_refused_and_the_rest_load(case: Case) {
    embed(case, &[OUTDATED_TODO, PERMISSIONS], async |app| {
        let report = app.host.report();
        let [failure] = &report.failed[..] else {
            panic!("{report:?}")
        };
        assert_eq!(
            failure.cause,
            LoadCause::Outdated("rpi_plugin_register_v2".into())
        );
        assert_holds(
            &failure.to_string(),
            &["librpi_todo.so", "outdated", "update it"],
        );
        let tools = app.host.tools();
        assert_eq!(
            tools.iter().map(|tool| tool.label()).collect::<Vec<_>>(),
            ["permissions"]
        );
    });
}

fn plan_mode_swaps_the_tools_after_a_reload(case: Case) {
    embed(case, &[PLAN_MODE], async |app| {
        app.memory.activate(["read".into(), "write".into()]);
        for _ in 0..2 {
            assert_holds(&app.command("plan", "start"), &["Plan mode enabled"]);
            assert_eq!(
                app.memory.active_tools(),
                ["read", "bash", "docs", "plan_mode_complete"]
            );
            app.tool("plan_mode_complete", json!({"plan": "1. Think"}))
                .await;
            assert_eq!(app.memory.active_tools(), ["read", "write"]);
            app.reload().await;
            assert_holds(&app.command("plan", "status"), &["Ready", "1. Think"]);
        }
    });
}

fn run_stats_counts_runs_after_a_reload(case: Case) {
    fn footer(app: &Embedder) -> String {
        let panels = app.host.bridge().extension_status_mailbox().panels();
        panels.into_values().flat_map(|panel| panel.lines).collect()
    }
    embed(case, &[RUN_STATS], async |app| {
        for _ in 0..2 {
            assert_eq!(footer(&app), "");
            app.command("stats", "on");
            assert_holds(&footer(&app), &["↻ 0 "]);
            app.host.emitter().emit(AgentEvent::AgentStart).await;
            assert_holds(&footer(&app), &["↻ 1 "]);
            app.reload().await;
        }
    });
}
