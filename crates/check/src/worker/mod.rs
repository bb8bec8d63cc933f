//! The process in which one check runs. The plugin is called from its main thread.

mod chunks;
mod handlers;
mod host;
mod leftovers;
mod loading;
mod memory;
mod provider;
mod reload;
mod results;
mod schemas;
mod tool;

use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::OnceLock;
use std::{env, process, thread};

use rpi_ext_process::{Channel, current};

use crate::job::{Job, Message};
use crate::report::Outcome;
use crate::{Check, Exercise};
use host::{Host, Instance};

/// The name of every thread of ours, which tells them from the plugin's.
const OUR_THREAD: &str = "rpi-ext-check";

static CHECKER: OnceLock<Channel> = OnceLock::new();

/// `Err` is an outcome too: one that ends the check early.
type Checked = Result<Outcome, Outcome>;

pub(crate) fn serve() -> ! {
    let (job, library) = receive().unwrap_or_else(|error| {
        eprintln!("this is a worker, which only `rpi-ext check` can start ({error})");
        process::exit(2)
    });
    // What is left of the limit is for a verdict that says more than "it hung".
    let host = Host::new(library, job.limit.mul_f32(0.8));
    let (Ok(outcome) | Err(outcome)) = host.and_then(|host| run(&job, Box::leak(host.into())));
    send(&Message::Done(outcome));
    // The checker kills the session.
    loop {
        thread::park();
    }
}

fn receive() -> io::Result<(Job, PathBuf)> {
    let library = env::args_os()
        .nth(3)
        .ok_or_else(|| io::Error::other("no library is named"))?;
    let socket = current::take_channel()?;
    let socket = CHECKER.get_or_init(|| socket);
    let mut line = String::new();
    BufReader::new(socket).read_line(&mut line)?;
    let job = serde_json::from_str(&line)?;

    let tree = current::lead_tree()?;
    // A crash is an expected answer, and should leave no file behind.
    current::disable_core_dumps()?;
    thread::Builder::new()
        .name(OUR_THREAD.into())
        .spawn(move || {
            // This ends when the checker is gone, whatever the plugin does.
            let _ = io::copy(&mut &*socket, &mut io::sink());
            tree.kill();
        })?;
    Ok((job, library.into()))
}

fn send(message: &Message) {
    if let (Some(mut socket), Ok(json)) = (CHECKER.get(), serde_json::to_string(message)) {
        // The first line end closes whatever a plugin has written here.
        let _ = socket.write_all(format!("\n{json}\n").as_bytes());
    }
}

/// Says where the plugin is about to be, in case it never comes back.
fn stage(text: impl Into<String>) {
    send(&Message::Stage(text.into()));
}

fn run(job: &Job, host: &Host) -> Checked {
    match job.check {
        Check::Imports => loading::imports(host),
        Check::Exports => loading::exports(host),
        Check::Registration => loading::registration(host),
        Check::Rejections => loading::rejections(host),
        Check::OlderHost => loading::older_host(host),
        Check::ToolNames => schemas::tool_names(host.load()?.snapshot.tools()),
        Check::Schemas => schemas::schemas(host.load()?.snapshot.tools()),
        Check::Reload => reload::check(host, &job.prelude),
        check => {
            let instance = host.load()?;
            instance.warm_up(&job.prelude);
            match &job.subject {
                Some(subject) => judge(check, instance, subject),
                None if check == Check::Shutdown => leftovers::shutdown(instance),
                None => leftovers::threads(instance, &job.prelude),
            }
        }
    }
}

fn judge(check: Check, instance: &Instance<'_>, subject: &Exercise) -> Checked {
    match subject {
        Exercise::Tool { name, arguments } => {
            let tool = tool::Tool::find(instance, name, arguments)?;
            match check {
                Check::Blocking => tool.blocking(),
                Check::Wakes => tool.wakes(),
                Check::Cancellation => tool.cancellation(),
                _ => tool.result(),
            }
        }
        Exercise::Prompt { model, text } => {
            let provider = provider::Provider::find(instance, model, text)?;
            match check {
                Check::Chunks => provider.chunks(),
                Check::Cancellation => provider.cancellation(),
                _ => provider.result(),
            }
        }
        Exercise::Command { name, args } => handlers::command(instance, name, args),
        Exercise::Event { name, content } => handlers::event(instance, name, content.as_ref()),
    }
}

impl Instance<'_> {
    /// Runs `exercises` for what they leave behind. The check `result` has judged them.
    fn warm_up(&self, exercises: &[Exercise]) {
        for exercise in exercises {
            let _ = judge(Check::Result, self, exercise);
        }
    }
}

/// The exercise names something that the plugin does not have.
fn missing<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Outcome {
    let remedy = match known.collect::<Vec<_>>().as_slice() {
        [] => format!("register it; the plugin has no {kind} at all"),
        known => format!("register it, or choose from {}", known.join(", ")),
    };
    Outcome::failed(format!("it has no {kind} `{name}`"), &remedy)
}
