//! Tests of the queue and its batches as plain data, with no thread.

use std::sync::Arc;

use rpi_ext_config::{Choices, Plan};
use rpi_ext_registry::seam::{Event, EventHandler, Fault, PatchSink, Payload};
use rpi_ext_registry::{
    Descriptor, ExtensionRegistry, LoadOptions, Plugin, RegistrySnapshot, Target,
};
use rpi_plugin_sdk::EventTag::{self, MessageEnd, MessageUpdate};
use tokio_util::sync::CancellationToken;

use super::batch::MAX_CALLS;
use super::delivery::Delivery;
use super::queue::{Dispatcher, Queue, Work};

struct Handler {
    is_in_worker: bool,
}

impl EventHandler for Handler {
    fn handle(&self, _: &Event, _: Option<PatchSink>, _: &CancellationToken) -> Result<i32, Fault> {
        unreachable!("these tests only plan the calls")
    }

    fn number_in_batches(&self) -> Option<usize> {
        self.is_in_worker.then_some(0)
    }
}

/// Each word of `plugins` is a plugin, and each letter a handler of `tag`: `w` in a worker, `p` here.
fn snapshot(plugins: &str, tag: EventTag) -> RegistrySnapshot {
    let mut registry = ExtensionRegistry::new();
    for word in plugins.split(' ') {
        let plan = Plan::in_process(word, &Choices::default());
        let plugin = Plugin::new(&plan, &LoadOptions::default());
        for letter in word.chars() {
            let is_in_worker = letter == 'w';
            let handler = Target::Handler(Arc::new(Handler { is_in_worker }));
            let descriptor = Descriptor::Handler { tag: tag as u32 };
            registry.register(&plugin, descriptor, handler).unwrap();
        }
    }
    registry.snapshot()
}

fn event(tag: EventTag, bytes: usize) -> Delivery {
    Delivery::new(tag.into(), Payload::Json("x".repeat(bytes)))
}

/// Empties `queue`, and gives the number of calls in each piece of work. `cut` ends each batch early.
fn drain(queue: &mut Queue, snapshot: &RegistrySnapshot, cut: Option<usize>) -> Vec<usize> {
    let dispatcher = Arc::<Dispatcher>::default();
    queue.active = Some(Arc::clone(&dispatcher));
    let mut calls = Vec::new();
    while let Some((_, work)) = queue.begin_call(&dispatcher, snapshot, MAX_CALLS) {
        calls.push(match work {
            Work::One(..) => 1,
            Work::Batch(batch) => batch.calls(),
        });
        cut.inspect(|index| queue.cut_batch(&dispatcher, *index));
        queue.end_call(&dispatcher);
    }
    calls
}

#[test]
fn a_batch_has_only_calls_that_would_have_followed_each_other() {
    for (plugins, tag, events, bytes, cut, batches) in [
        ("pp", MessageUpdate, 3, 1, None, &[6][..]),
        ("ww p", MessageUpdate, 2, 1, None, &[2, 1, 2, 1]),
        ("w", MessageUpdate, 3, 40_000, None, &[2, 1]),
        ("w", MessageUpdate, MAX_CALLS + 2, 1, None, &[MAX_CALLS, 2]),
        ("ww", MessageUpdate, 2, 1, Some(2), &[4, 1]),
        ("www pp", MessageEnd, 1, 1, None, &[3, 1, 1]),
        ("ww", MessageEnd, 2, 1, None, &[2, 2]),
        ("www", MessageEnd, 1, 1, Some(0), &[3, 2, 1]),
    ] {
        let mut queue = Queue::default();
        (0..events).for_each(|_| queue.push(event(tag, bytes)));
        let calls = drain(&mut queue, &snapshot(plugins, tag), cut);
        assert_eq!(calls, batches, "{events} of {tag:?} for {plugins}");
    }
}

#[test]
fn a_queue_grows_long_and_then_full_by_its_events_or_their_bytes() {
    for (events, bytes, is_long, is_full) in [
        (4095, 1, false, false),
        (4096, 1, true, false),
        (65_536, 1, true, true),
        (1, 16 << 20, true, false),
        (4, 16 << 20, true, true),
    ] {
        let mut queue = Queue::default();
        (0..events).for_each(|_| queue.push(event(MessageUpdate, bytes)));
        assert_eq!((queue.is_long(), queue.is_full()), (is_long, is_full));
        drain(&mut queue, &snapshot("p", MessageUpdate), None);
        assert!(queue.is_empty() && !queue.is_long());
    }
}

#[test]
fn an_emit_resolves_after_its_handlers_and_cancels_the_run_when_it_is_dropped() {
    let mut queue = Queue::default();
    let mut delivered = queue.push_awaited(Some(event(MessageEnd, 1)));
    assert!(delivered.try_recv().is_ok() && !queue.is_cancelled());
    drop(queue.push_awaited(None));
    assert!(queue.is_cancelled());
    drain(&mut queue, &snapshot("p p", MessageEnd), None);
    assert!(delivered.try_recv().is_err() && !queue.is_awaited());
}
