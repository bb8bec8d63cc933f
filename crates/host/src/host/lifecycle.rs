//! Starts, reloads and shuts down a host's plugins. Only one of those steps runs at a time.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rpi_ext_actions::ActionBridge;
use rpi_ext_events::{Veto, find_veto};
use rpi_ext_registry::{LoadReport, LoadedPlugin, Plugin, merge_registries};
use rpi_plugin_sdk::EventTag;

use super::Shared;
use super::generation::Generation;
use super::load::Previous;

/// This is longer than a worker's default grace, so that the worker's end is seen.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(3);
/// A plugin that asks for a reload whenever it starts gets this many in a row.
const MAX_RELOADS_IN_A_ROW: usize = 3;

#[derive(Default, PartialEq)]
pub(super) enum Phase {
    #[default]
    Loaded,
    Started,
    ShutDown,
}

/// The plugins and bridges that reloads have replaced, for as long as something else holds them.
#[derive(Default)]
pub(super) struct Retired {
    pub(super) plugins: Vec<Weak<Plugin>>,
    bridges: Vec<Weak<ActionBridge>>,
}

impl Shared {
    pub(super) async fn start(self: Arc<Self>) -> Result<(), Veto> {
        let (mut phase, current) = (self.phase.lock().await, self.current());
        match *phase {
            Phase::Loaded => {}
            Phase::Started => return Ok(()),
            Phase::ShutDown => return Err(Veto::host_has_shut_down()),
        }
        let snapshot = merge_registries(&mut current.load.plugins.clone()).snapshot();
        if let Some(veto) = find_veto(&snapshot, EventTag::BeforeTuiStart).await {
            return Err(veto);
        }
        *phase = Phase::Started;
        find_veto(&snapshot, EventTag::SessionStart)
            .await
            .map_or(Ok(()), Err)
    }

    /// Reloads every plugin, or `only` the one from that file.
    pub(super) async fn reload(self: Arc<Self>, only: Option<PathBuf>) -> LoadReport {
        let (phase, old) = (self.phase.lock().await, self.current());
        if *phase == Phase::ShutDown {
            return old.load.set.report().clone();
        }
        let previous = Previous {
            plugins: old.load.plugins.clone(),
            only,
        };
        let new =
            Arc::new(Generation::load(&self.options, old.load.bridge.successor(), previous).await);
        let (replaced, added) = (old.load.without(&new.load), new.load.without(&old.load));
        self.retire(&replaced, &old.load.bridge);
        // The swap comes first, so that nothing new reaches a plugin after its `SessionShutdown`.
        // New calls wait for `ready`, so that none reaches a plugin before its `SessionStart`.
        *self.current.write() = Arc::clone(&new);
        let _ready_at_the_end = new.ready.clone().drop_guard();
        if *phase == Phase::Started {
            let events = async {
                if let Some(emitter) = &old.adapters.emitter {
                    emitter.flush().await;
                }
                announce(EventTag::SessionShutdown, replaced).await;
                announce(EventTag::SessionStart, added).await;
            };
            // A handler may itself run a turn, which would wait for `ready` for ever.
            let stop_waiting = async {
                tokio::time::sleep(self.options.settings.effective_limits().handler).await;
                new.ready.cancel();
                std::future::pending().await
            };
            tokio::select! {
                () = events => {}
                () = stop_waiting => {}
            }
        }
        new.load.set.report().clone()
    }

    /// Serves the `Reload` action. Requests that come during a reload are served by one more.
    pub(super) fn reload_soon(self: Arc<Self>) {
        if self.reload_pending.fetch_add(1, Ordering::SeqCst) > 0 {
            return;
        }
        self.runtime.clone().spawn(async move {
            for _ in 0..MAX_RELOADS_IN_A_ROW {
                let served = self.reload_pending.load(Ordering::SeqCst);
                Arc::clone(&self).reload(None).await;
                if self.reload_pending.fetch_sub(served, Ordering::SeqCst) == served {
                    return;
                }
            }
            self.reload_pending.store(0, Ordering::SeqCst);
            self.options.settings.warn(&format!(
                "a plugin asked for another reload during each of {MAX_RELOADS_IN_A_ROW} in a row, so the last request is \
                 ignored; a plugin should not ask as it starts"
            ));
        });
    }

    fn retire(&self, replaced: &[LoadedPlugin], bridge: &Arc<ActionBridge>) {
        let Retired { plugins, bridges } = &mut *self.retired.write();
        plugins.retain(|plugin| plugin.strong_count() > 0);
        plugins.extend(replaced.iter().map(|old| Arc::downgrade(old.plugin())));
        bridges.retain(|bridge| bridge.strong_count() > 0);
        bridges.push(Arc::downgrade(bridge));
    }

    pub(super) async fn shutdown(self: Arc<Self>) {
        let (mut phase, current) = (self.phase.lock().await, self.current());
        let before = std::mem::replace(&mut *phase, Phase::ShutDown);
        if before == Phase::ShutDown {
            return;
        }
        if let Some(emitter) = &current.adapters.emitter {
            emitter.drain().await;
        }
        if before == Phase::Started {
            announce(EventTag::SessionShutdown, current.load.plugins.clone()).await;
        }
        if let Some(snapshot) = current.load.set.snapshot() {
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
        let older = std::mem::take(&mut self.retired.write().bridges);
        older
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|bridge| bridge.invalidate());
        current.load.bridge.invalidate();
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
