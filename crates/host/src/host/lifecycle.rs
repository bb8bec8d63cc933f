//! Start, reload and shutdown, one at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use rpi_ext_events::{Veto, find_veto};
use rpi_ext_registry::{LoadReport, LoadedPlugin, Plugin, merge_registries};
use rpi_plugin_sdk::EventTag;

use super::Shared;
use super::generation::Generation;

/// Longer than a worker's default grace, so that its end is seen.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(3);

#[derive(Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Loaded,
    Started,
    ShutDown,
}

impl Shared {
    pub(super) async fn start(self: Arc<Self>) -> Result<(), Veto> {
        let (mut phase, current) = (self.phase.lock().await, self.current());
        if *phase != Phase::Loaded {
            return Ok(());
        }
        let snapshot = merge_registries(&mut current.plugins.clone()).snapshot();
        if let Some(veto) = find_veto(&snapshot, EventTag::BeforeTuiStart).await {
            return Err(veto);
        }
        *phase = Phase::Started;
        find_veto(&snapshot, EventTag::SessionStart)
            .await
            .map_or(Ok(()), Err)
    }

    pub(super) async fn reload(self: Arc<Self>) -> LoadReport {
        let (phase, old) = (self.phase.lock().await, self.current());
        if *phase == Phase::ShutDown {
            return old.session.report().clone();
        }
        let new =
            Generation::load(&self.options, old.bridge.successor(), old.plugins.clone()).await;
        let (replaced, added) = (old.without(&new), new.without(&old));
        let report = new.session.report().clone();
        self.retire(&replaced);
        // First, so that nothing new reaches a plugin after its `SessionShutdown`.
        *self.current.write() = Arc::new(new);
        if *phase == Phase::Started {
            old.flush_events().await;
            announce(EventTag::SessionShutdown, replaced).await;
            announce(EventTag::SessionStart, added).await;
        }
        report
    }

    /// For the `Reload` action. Wishes that come before it has ended are served by it too, or a
    /// plugin that asks in its `SessionStart` would never stop.
    pub(super) fn reload_soon(self: Arc<Self>) {
        if !self.reload_pending.swap(true, Ordering::SeqCst) {
            self.runtime.clone().spawn(async move {
                Arc::clone(&self).reload().await;
                self.reload_pending.store(false, Ordering::SeqCst);
            });
        }
    }

    fn retire(&self, replaced: &[LoadedPlugin]) {
        let mut retired = self.retired.write();
        retired.retain(|plugin| plugin.strong_count() > 0);
        retired.extend(replaced.iter().map(|old| Arc::downgrade(old.plugin())));
    }

    pub(super) async fn shutdown(self: Arc<Self>) {
        let (mut phase, current) = (self.phase.lock().await, self.current());
        let before = std::mem::replace(&mut *phase, Phase::ShutDown);
        if before == Phase::ShutDown {
            return;
        }
        if let Some(emitter) = &current.emitter {
            emitter.drain().await;
        }
        if before == Phase::Started {
            announce(EventTag::SessionShutdown, current.plugins.clone()).await;
        }
        if let Some(snapshot) = current.session.snapshot() {
            snapshot.active_flag().store(false, Ordering::SeqCst);
        }
        let plugins = self.all_plugins();
        plugins.iter().for_each(|plugin| plugin.shut_down());
        let deadline = Instant::now() + SHUTDOWN_LIMIT;
        super::finished(tokio::task::spawn_blocking(move || {
            plugins
                .iter()
                .for_each(|plugin| await_shutdown(plugin, deadline))
        }))
        .await;
        current.bridge.invalidate();
    }
}

/// Nothing can be refused any more, so a veto is only reported.
async fn announce(tag: EventTag, mut plugins: Vec<LoadedPlugin>) {
    let snapshot = merge_registries(&mut plugins).snapshot();
    if let Some(veto) = find_veto(&snapshot, tag).await
        && let Some(vetoer) = plugins.iter().find(|p| p.plugin().name() == veto.plugin)
    {
        let what = format!("vetoed {tag:?}, which only keeps it from later handlers");
        vetoer.plugin().reporter().warn(&what);
    }
}

fn await_shutdown(plugin: &Plugin, deadline: Instant) {
    if !plugin.wait_for_shutdown(deadline) {
        let calls = plugin.calls_under_way();
        let place = calls.first().map_or("shutdown hooks", |call| &call.what);
        let what = format!("is left behind: after {SHUTDOWN_LIMIT:?} it is still in its {place}");
        plugin.reporter().warn(&what);
    }
}
