//! The worker process, in which one check runs. One thread of it makes all calls of the plugin.

mod chunks;
mod handlers;
mod hooks;
mod host;
mod later;
mod leftovers;
mod loading;
mod memory;
mod provider;
mod reload;
mod results;
mod schemas;
mod timing;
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

/// The name of the worker's helper threads, which tells them from the plugin's.
const OUR_THREAD: &str = "rpi-ext-check";
/// In process, `rpi` calls plugins on threads with Rust's default stack, which has this size.
const STACK_BYTES: usize = 2 << 20;

/// The socket to the checker.
static CHECKER: OnceLock<Channel> = OnceLock::new();

/// Both variants are the check's outcome. `Err` lets `?` end a check early.
type Checked = Result<Outcome, Outcome>;

pub(crate) fn serve() -> ! {
    let (job, library) = receive().unwrap_or_else(|error| {
        eprintln!("this is a worker, which only `rpi-ext check` can start ({error})");
        process::exit(2)
    });
    let check = move || {
        // A call gets only part of the limit, so that the worker has time to say how it ended.
        let host = Host::new(library, job.limit.mul_f32(0.8));
        let (Ok(outcome) | Err(outcome)) = host.and_then(|host| run(&job, Box::leak(host.into())));
        send(&Message::Done(outcome));
        wait_to_be_killed()
    };
    // The thread has no name, because the plugin's threads would inherit it.
    match thread::Builder::new().stack_size(STACK_BYTES).spawn(check) {
        Ok(thread) => {
            let Err(panic) = thread.join();
            std::panic::resume_unwind(panic)
        }
        Err(error) => send(&Message::Done(host::own_fault(error))),
    }
    wait_to_be_killed()
}

/// The checker kills the worker. If it exited instead, the plugin's destructors would run.
fn wait_to_be_killed() -> ! {
    loop {
        thread::park();
    }
}

/// Reads the job, and makes sure that this process ends when the checker does.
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
            // The copy ends when the checker is gone, whatever the plugin is doing.
            let _ = io::copy(&mut &*socket, &mut io::sink());
            tree.kill();
        })?;
    Ok((job, library.into()))
}

fn send(message: &Message) {
    if let (Some(mut socket), Ok(json)) = (CHECKER.get(), serde_json::to_string(message)) {
        // A plugin may have written to this descriptor. The first line end cuts that off.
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
        Check::Reload => reload::check(host, job),
        check => {
            let instance = host.load()?;
            instance.run_prelude(job);
            match &job.subject {
                Some(subject) => judge(check, instance, subject),
                None if check == Check::Shutdown => leftovers::shutdown(instance),
                None if check == Check::Threads => leftovers::threads(instance, &job.prelude),
                None => run_hooks(check, instance),
            }
        }
    }
}

fn run_hooks(check: Check, instance: &Instance<'_>) -> Checked {
    match check {
        Check::Renderers => hooks::renderers(instance),
        Check::PromptHooks => hooks::prompt_hooks(instance),
        Check::Resources => hooks::resources(instance),
        Check::Oauth => hooks::oauth(instance),
        Check::ResultHooks => later::result_hooks(instance),
        Check::Completions => later::completions(instance),
        _ => Err(Outcome::skipped("it runs no hook")),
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
    /// Runs the job's prelude and hooks for what they leave behind. Other checks have judged them.
    fn run_prelude(&self, job: &Job) {
        let before_shutdown = job.prelude.partition_point(|it| !it.ends_session());
        let (session, shutdown) = job.prelude.split_at(before_shutdown);
        session.iter().for_each(|it| self.run_unjudged(it));
        for check in &job.hooks {
            let _ = run_hooks(*check, self);
        }
        shutdown.iter().for_each(|it| self.run_unjudged(it));
    }

    fn run_unjudged(&self, exercise: &Exercise) {
        let _ = judge(Check::Result, self, exercise);
    }
}

/// Reports that an exercise names something that the plugin does not have.
fn missing<'a>(kind: &str, name: &str, known: impl Iterator<Item = &'a str>) -> Outcome {
    let remedy = match known.collect::<Vec<_>>().as_slice() {
        [] => format!("register it; the plugin has no {kind} at all"),
        known => format!("register it, or choose from {}", known.join(", ")),
    };
    Outcome::failed(format!("it has no {kind} `{name}`"), &remedy)
}
