//! An example plugin: it searches an issue tracker over HTTP, shows the hits in a panel, keeps the
//! tracker's token out of tool results, and asks before `rm -rf`.
//!
//! `rpi` 0.16 shows a transform no result of its own `bash`. So do not export the token, but give it
//! to the plugin alone: `rpi-ext set issues env.TRACKER_TOKEN`.
//!
//! In a crate from `rpi-ext new` this file works as it is, without the `path` attribute.

#[path = "../../../crates/packages/template/src/rpi/mod.rs"]
mod rpi;

use std::time::Duration;

use rpi::{Context, Plugin, Result, ToolCall, ToolResult, Verdict};

/// The id of our panel, and the kind of the entries that hold its text.
const ISSUES: &str = "issues";

fn register(plugin: &mut Plugin) {
    plugin.flag("issues-url", "The address of the issue tracker");
    plugin.tool("issues", "Searches the open issues", search);
    plugin.shortcut("ctrl+y", "Shows the issues last found", show_panel);
    plugin.shortcut("alt+y", "Hides them", |cx| cx.set_panel(ISSUES, ""));
    plugin.guard(judge);
    plugin.transform_result(|result, _| {
        redact(result, &token());
        Ok(())
    });
}

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Search {
    /// Words to look for
    query: String,
}

#[derive(serde::Deserialize)]
struct Issue {
    number: u64,
    title: String,
}

fn token() -> String {
    std::env::var("TRACKER_TOKEN").unwrap_or_default()
}

fn search(search: Search, cx: &Context) -> Result<String> {
    let url = cx.flag("issues-url")?;
    let url = url.as_str().ok_or("start rpi with --issues-url URL")?;
    let request = ureq::get(format!("{url}/issues"))
        .query("q", &search.query)
        .header("Authorization", format!("Bearer {}", token()));
    // A cancelled call ends for the user at once, but only this limit ends its thread.
    let limit = Some(Duration::from_secs(10));
    let mut response = request.config().timeout_global(limit).build().call()?;
    let issues: Vec<Issue> = serde_json::from_str(&response.body_mut().read_to_string()?)?;

    let line = |issue: &Issue| format!("\n#{} {}", issue.number, issue.title);
    let lines: String = issues.iter().map(line).collect();
    let text = format!("{} open{lines}", issues.len());
    // A transform sees results, and not what the plugin stores or shows by itself.
    cx.append_entry(ISSUES, without(&token(), &text))?;
    Ok(text)
}

fn show_panel(cx: &Context) -> Result {
    let last = cx.entries::<String>(ISSUES)?.pop();
    cx.set_panel(ISSUES, last.as_deref().unwrap_or("No search yet"))
}

/// This catches a slip of the model. A shell has other ways to delete, so it is no sandbox.
fn judge(call: &ToolCall, cx: &Context) -> Result<Verdict> {
    let command = call.arguments["command"].as_str().unwrap_or_default();
    let is_risky = call.name == "bash" && command.split([';', '&', '|', '\n']).any(is_rm_rf);
    if is_risky && !cx.confirm(&format!("Run `{command}`?"))? {
        return Ok(Verdict::Block("the user wants to keep those files".into()));
    }
    Ok(Verdict::Allow)
}

fn is_rm_rf(command: &str) -> bool {
    let is_rm = |word: &&str| word.rsplit(['/', '(']).next() == Some("rm");
    let words = command.split_whitespace().skip_while(|word| !is_rm(word));
    let has = |letters: &[char], long: &str| {
        words.clone().any(|word| match word.strip_prefix("--") {
            Some(name) => name == long,
            None => word.starts_with('-') && word.contains(letters),
        })
    };
    has(&['r', 'R'], "recursive") && has(&['f'], "force")
}

fn redact(result: &mut ToolResult, secret: &str) {
    result.edit_text(|text| without(secret, text));
}

fn without(secret: &str, text: &str) -> String {
    match secret {
        "" => text.into(),
        _ => text.replace(secret, "[redacted]"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_forced_recursive_removal_is_asked_about() -> Result {
        for (command, questions) in [
            ("rm -rf build", 1),
            ("cd .. && /bin/rm -f --recursive build", 1),
            ("rm -r build; ls -f", 0),
        ] {
            let host = rpi::TestHost::new().answer("No");
            let (name, arguments) = ("bash".into(), serde_json::json!({ "command": command }));
            let verdict = judge(&ToolCall { name, arguments }, &host.context())?;
            assert_eq!(host.questions().len(), questions, "{command}");
            assert_eq!(verdict == Verdict::Allow, questions == 0, "{command}");
        }
        Ok(())
    }

    #[test]
    fn the_panel_shows_the_last_search() -> Result {
        let host = rpi::TestHost::new();
        host.context().append_entry(ISSUES, "0 open")?;
        show_panel(&host.context())?;
        assert_eq!(host.panel(ISSUES).as_deref(), Some("0 open"));
        Ok(())
    }

    #[test]
    fn the_token_is_redacted() {
        let mut result = ToolResult::from_text("key=s3cret");
        redact(&mut result, "s3cret");
        assert_eq!(result.text(), "key=[redacted]");
    }
}
