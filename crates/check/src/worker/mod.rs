//! The worker process, in which one check runs. One thread of it makes all calls of the plugin.

mod chunks;
mod exercises;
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
mod socket;
mod timing;
mod tool;

use std::io::{self, BufRead, BufReader};
use std::path::PathBuf;
use std::{env, process, thread};

use rpi_ext_process::current;

use crate::Check;
use crate::job::{Job, Message};
use crate::report::Checked;
use exercises::{judge, run_hooks};
use host::{Host, OUR_THREAD};
use socket::{CHECKER, send};

/// In process, `rpi` calls plugins on threads with Rust's default stack, which has this size.
const STACK_BYTES: usize = 2 << 20;

pub(crate) fn serve() -> ! {
    let (job, library) = receive().unwrap_or_else(|error| {
        eprintln!("this is a worker, which only `rpi-ext check` can start ({error})");
        process::exit(2)
    });
    let check = move || {
        // A call gets only part of the limit, so that the worker has time to say how it ended.
        let host = Host::new(library, job.limit.mul_f32(0.8), job.flags.clone());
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

fn run(job: &Job, host: &Host) -> Checked {
    match job.check {
        Check::Imports => loading::imports(host),
        Check::Exports => loading::exports(host),
        Check::Registration => loading::registration(host),
        Check::Rejections => loading::rejections(host),
        Check::OlderHost => loading::older_host(host),
        Check::ToolNames => schemas::tool_names(host.load()?.snapshot.tools()),
        Check::Schemas => schemas::schemas(host.load()?.snapshot.tools()),
        Check::Shortcuts => loading::shortcuts(&host.load()?.snapshot),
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
