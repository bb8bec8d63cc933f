//! A plugin that uses every part of the module in a new crate. The transcripts beside it test it.

mod rpi;

use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;

use rpi::{Action, Context, Event, NoArguments, Output, Plugin, Provider, Reply, Request, Result};
use serde_json::json;

#[derive(serde::Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
struct Order {
    /// How many
    count: u8,
    size: Option<Size>,
}

#[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
enum Size {
    Small,
    Large,
}

fn register(plugin: &mut Plugin) {
    // These share one closure type, which a plugin cannot tell apart by monomorphisation.
    for number in 0..20 {
        let answer = move |_: NoArguments, _: &Context| Ok(number.to_string());
        plugin.tool(&format!("n{number}"), "Gives its number", answer);
    }
    plugin.tool("order", "Orders", |order: Order, _| {
        Ok(format!("{} {:?}", order.count, order.size))
    });
    plugin.tool("rich", "Gives details", |_: NoArguments, _| {
        Ok(Output::from("one").text("two").details(json!({"n": 2})))
    });
    plugin.tool("boom", "Panics", |_: NoArguments, _| -> Result<String> {
        panic!("first line\nsecond line")
    });
    plugin.tool("endless", "Runs until it is cancelled", endless);
    plugin.tool("ask", "Asks twice", |_: NoArguments, cx| ask("", cx));
    plugin.tool(
        "where",
        "Reads a file of the project",
        |_: NoArguments, cx| {
            let note = cx.cwd()?.join("note");
            let before = std::fs::read_to_string(&note).unwrap_or("nothing".into());
            std::fs::write(&note, "a note")?;
            Ok(format!("{before} in {}", note.display()))
        },
    );
    plugin.tool("child", "Runs a child agent", child);

    plugin.command("ask", "Asks twice", ask);
    plugin.command("boom", "Panics", |_, _| -> Result<String> { panic!("oh") });
    plugin.command("echo", "Repeats", |text, _| Ok(text.replace('|', "\n")));
    plugin.command("panel", "Shows a panel", |text, cx| {
        cx.set_panel("p", &text.replace('|', "\n")).map(|()| "")
    });
    plugin.command("note", "Adds a message", |text, cx| {
        cx.send_message(text).map(|()| "")
    });
    plugin.command("run", "Starts a run", |text, cx| {
        Ok(format!("the run said: {}", cx.prompt(text)?))
    });
    plugin.command("background", "Leaves a thread running", |_, cx| {
        let started = Arc::new(Barrier::new(2));
        let in_thread = Arc::clone(&started);
        cx.spawn(move |cx| {
            cx.set_status("background", "running")?;
            in_thread.wait();
            cx.sleep(Duration::MAX)
        })?;
        started.wait();
        Ok("")
    });

    let seen = Arc::new(Mutex::new(Vec::new()));
    for event in [
        Event::SessionStart,
        Event::ToolExecutionEnd,
        Event::EditorChange,
    ] {
        let seen = Arc::clone(&seen);
        plugin.on(event, move |data, _| {
            let detail = [&data["toolName"], &data["chars"]];
            let detail = detail.into_iter().find(|it| !it.is_null()).unwrap_or(data);
            seen.lock().unwrap().push(format!("{event:?} {detail}"));
            Ok(())
        });
    }
    plugin.command("seen", "Lists the events", move |_, _| {
        Ok(std::mem::take(&mut *seen.lock().unwrap()).join("\n"))
    });
    plugin.guard(|call, _| match call.name.as_str() {
        "n13" => panic!("unlucky"),
        "n14" => Err("no".into()),
        _ => Ok(true),
    });

    let provider = Provider {
        id: "mine",
        models: &["caller", "broken"],
        context_window: 1000,
        max_tokens: 100,
        api_key_env: None,
    };
    plugin.provider(provider, answer);
}

fn endless(_: NoArguments, cx: &Context) -> Result<&'static str> {
    cx.progress("dozing");
    cx.sleep(Duration::MAX).map(|()| "woke")
}

fn ask(_: &str, cx: &Context) -> Result<String> {
    let (drink, name) = (cx.select("Drink?", &["tea", "ale"])?, cx.input("Name?")?);
    Ok(format!("{drink:?} for {name:?}"))
}

fn child(_: NoArguments, cx: &Context) -> Result<String> {
    let started = cx.action(Action::ChildAgent, json!({"op": "start", "task": "Think"}))?;
    let poll = json!({"op": "poll", "childId": started["childId"]});
    loop {
        let state = cx.action(Action::ChildAgent, poll.clone())?;
        if state["status"] != "running" {
            return Ok(format!("the child said {}", state["result"]["text"]));
        }
        cx.sleep(Duration::from_millis(5))?;
    }
}

fn answer(request: &Request, reply: &mut Reply) -> Result {
    assert_eq!(request.model(), "caller");
    reply.set_usage(1, 2);
    if request.json["context"]["messages"]
        .to_string()
        .contains("toolResult")
    {
        return reply.write("Done.");
    }
    reply.write("Calling.")?;
    reply.call_tool(&request.prompt(), json!({}))
}
