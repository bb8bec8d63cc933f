//! Starts, reloads and shuts down a host's plugins. Only one of those steps runs at a time.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use rpi_ext_actions::ActionBridge;
use rpi_ext_events::{Veto, find_veto};
use rpi_ext_registry::{LoadReport, LoadedPlugin, Plugin, merge_registries};
use rpi_plugin_sdk::EventTag;
use tracing::Instrument;

use super::Shared;
use super::generation::Generation;
use super::load::Previous;
use super::steps::{Phase, long_action};

/// This is longer than a worker's default grace, so that the worker's end is seen.
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(3);
/// A plugin that asks for a reload whenever it starts gets this many in a row.
const MAX_RELOADS_IN_A_ROW: usize = 3;

/// The plugins and bridges that reloads have replaced, for as long as something else holds them.
#[derive(Default)]
pub(super) struct Retired {
    pub(super) plugins: Vec<Weak<Plugin>>,
    bridges: Vec<Weak<ActionBridge>>,
}

impl Shared {
    pub(super) fn is_reentered(&self) -> impl Future<Output = bool> + use<> {
        self.steps
            .is_reentered(Arc::clone(&self.current().load.bridge))
    }

    pub(super) async fn start(self: Arc<Self>) -> Result<(), Veto> {
        let mut phase = self.steps.turn().await;
        match &*phase {
            Phase::Loaded => {}
            Phase::Started(outcome) => return outcome.clone(),
            Phase::ShutDown => return Err(Veto::host_has_shut_down()),
        }
        let snapshot = merge_registries(&mut self.current().load.plugins.clone()).snapshot();
        let send = async |tag| {
            let veto = self
                .steps
                .closing
                .run_until_cancelled(find_veto(&snapshot, tag))
                .await;
            veto.unwrap_or_else(|| Some(Veto::host_has_shut_down()))
                .map_or(Ok(()), Err)
        };
        send(EventTag::BeforeTuiStart).await?;
        let outcome = send(EventTag::SessionStart).await;
        *phase = Phase::Started(outcome.clone());
        outcome
    }

    /// Reloads every plugin, or `only` the one from that file.
    pub(super) async fn reload(self: Arc<Self>, only: Option<PathBuf>) -> LoadReport {
        let phase = self.steps.turn().await;
        let old = self.current();
        if self.steps.closing.is_cancelled() {
            return old.load.set.report().clone();
        }
        let previous = Previous {
            plugins: old.load.plugins.clone(),
            only,
        };
        let new =
            Arc::new(Generation::load(&self.options, old.load.bridge.successor(), previous).await);
        if self.steps.closing.is_cancelled() {
            return old.load.set.report().clone();
        }
        let (replaced, added) = (old.load.without(&new.load), new.load.without(&old.load));
        self.retire(&replaced, &old.load.bridge);
        // The swap comes first, so that nothing new reaches a plugin after its `SessionShutdown`.
        // New calls wait for `ready`, so that none reaches a plugin before its `SessionStart`.
        *self.current.write() = Arc::clone(&new);
        let _ready_at_the_end = new.ready.clone().drop_guard();
        if let Phase::Started(_) = *phase {
            // A handler may itself run a turn, which would wait for `ready` for ever.
            let long_action = || long_action(&new.load.bridge, self.handler_limit());
            let old_bridge = Arc::clone(&old.load.bridge);
            let handler_shuts_down = async {
                self.steps.closing.cancelled().await;
                self.steps.is_reentered(old_bridge).await
            };
            let farewell = self.runtime.spawn(
                async move {
                    if let Some(emitter) = &old.adapters.emitter {
                        emitter.flush().await;
                    }
                    announce(EventTag::SessionShutdown, replaced).await;
                }
                .in_current_span(),
            );
            tokio::select! {
                _ = farewell => {}
                () = long_action() => {}
                true = handler_shuts_down => {}
            }
            let stop_waiting = async {
                long_action().await;
                new.ready.cancel();
                std::future::pending().await
            };
            tokio::select! {
                () = announce(EventTag::SessionStart, added) => {}
                () = stop_waiting => {}
                () = self.steps.closing.cancelled() => {}
            }
        }
        new.load.set.report().clone()
    }

    /// Reloads once the step under way has ended. Requests that come during a reload are served by
    /// one more.
    pub(super) fn reload_soon(self: Arc<Self>, only: Option<PathBuf>) {
        let mut reloads = self.steps.reloads.lock();
        if let Some(waiting) = &mut *reloads {
            return waiting.push(only);
        }
        *reloads = Some(vec![only]);
        drop(reloads);
        self.runtime.clone().spawn(async move {
            for done in 0.. {
                let mut wanted = {
                    let mut reloads = self.steps.reloads.lock();
                    let wanted = reloads.take().unwrap_or_default();
                    *reloads = (!wanted.is_empty() && done < MAX_RELOADS_IN_A_ROW).then(Vec::new);
                    wanted
                };
                wanted.dedup();
                let only = match &*wanted {
                    [] => return,
                    _ if done == MAX_RELOADS_IN_A_ROW => break,
                    [only] => only.clone(),
                    _ => None,
                };
                // As a task of its own, a reload that panics does not end the later ones.
                let _ = self.runtime.spawn(Arc::clone(&self).reload(only)).await;
            }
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
        self.steps.closing.cancel();
        let mut phase = self.steps.turn().await;
        let current = self.current();
        let before = std::mem::replace(&mut *phase, Phase::ShutDown);
        if before == Phase::ShutDown {
            return;
        }
        if let Some(emitter) = &current.adapters.emitter {
            emitter.drain().await;
        }
        if let Phase::Started(_) = before {
            announce(EventTag::SessionShutdown, current.load.plugins.clone()).await;
        }
        self.steps.announced.cancel();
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
