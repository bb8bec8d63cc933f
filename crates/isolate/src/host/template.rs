//! Makes instances of one build of a plugin, each where its plan puts it.

use std::collections::VecDeque;
use std::sync::{Arc, Once, OnceLock};

use parking_lot::Mutex;
use rpi_ext_config::{Plan, Sandbox};
use rpi_ext_loader::CachedLibrary;
use rpi_ext_process::Program;
use rpi_ext_registry::seam::{Fault, JsonCallback, Reply};
use rpi_ext_registry::{
    Descriptor, ExtensionRegistry, LoadCause, LoadOptions, LoadedPlugin, Plugin, PluginTemplate,
    Target,
};
use tokio_util::sync::CancellationToken;

use super::process::Launch;
use super::proxy::Proxies;
use super::supervisor::Supervisor;
use crate::wire::Offer;
use crate::wire::limits::MAX_WARNINGS;
use crate::{WorkerOptions, entry};

/// The registrations are remembered for this many different sandboxes.
const MAX_OFFERS: usize = 32;

#[derive(Debug)]
pub(crate) struct Template {
    library: Arc<CachedLibrary>,
    options: WorkerOptions,
    program: OnceLock<Arc<Program>>,
    /// What the plugin has registered, by its sandbox: with fewer rights, it may register other
    /// things. An instance for which this is known starts its worker only at its first call.
    offers: Mutex<VecDeque<(Option<Sandbox>, Arc<Offer>)>>,
}

impl PluginTemplate for Template {
    fn instantiate(&self, plan: &Plan, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        if !plan.place.is_worker() {
            return self.library.instantiate(plan, options);
        }
        match (self.in_worker(plan, options), plan.for_stdio_owner()) {
            (Err(LoadCause::OwnsStdio), Some(plan)) => self.library.instantiate(&plan, options),
            (Err(LoadCause::OwnsStdio), None) if plan.sandbox.is_some() => {
                Err(LoadCause::OwnsStdioInSandbox)
            }
            (loaded, _) => loaded,
        }
    }
}

impl Template {
    pub(crate) fn new(library: CachedLibrary, options: WorkerOptions) -> Self {
        Self {
            library: Arc::new(library),
            options,
            program: OnceLock::new(),
            offers: Mutex::default(),
        }
    }

    fn in_worker(&self, plan: &Plan, options: &LoadOptions) -> Result<LoadedPlugin, LoadCause> {
        // The plugin's own exit handlers run in its worker, so ours has to be installed only once.
        static AT_EXIT: Once = Once::new();
        AT_EXIT.call_once(rpi_ext_loader::shut_down_at_exit);
        let launch = Launch {
            options: self.options.clone(),
            program: self.program()?,
            path: std::path::absolute(&plan.path).unwrap_or_else(|_| plan.path.clone()),
            library: Arc::clone(&self.library),
            plan: plan.clone(),
        };
        let plugin = Plugin::new(plan, options);
        let known = self.offer_in(plan.sandbox.as_ref());
        let supervisor = Supervisor::new(&plugin, launch, known.clone())?;
        let offer = known.map_or_else(|| self.learn_offer(&plugin, &supervisor), Ok);
        let loaded = offer.and_then(|offer| register_proxies(&plugin, &supervisor, &offer));
        if loaded.is_err() {
            plugin.actions().inspect(|actions| actions.withdraw());
        }
        loaded
    }

    fn program(&self) -> Result<Arc<Program>, LoadCause> {
        let find = || entry::worker_program(self.options.program.clone());
        let program = self.program.get().cloned().map_or_else(find, Ok)?;
        Ok(Arc::clone(self.program.get_or_init(|| program)))
    }

    fn offer_in(&self, sandbox: Option<&Sandbox>) -> Option<Arc<Offer>> {
        let offers = self.offers.lock();
        let (_, offer) = offers.iter().find(|(of, _)| of.as_ref() == sandbox)?;
        Some(Arc::clone(offer))
    }

    /// Starts the instance's worker, which tells what the plugin registers.
    fn learn_offer(
        &self,
        plugin: &Plugin,
        supervisor: &Supervisor,
    ) -> Result<Arc<Offer>, LoadCause> {
        let span =
            tracing::info_span!("plugin_call", plugin = plugin.name(), call = "registration");
        let offer = span.in_scope(|| supervisor.start())?;
        let mut offers = self.offers.lock();
        offers.push_front((plugin.sandbox().cloned(), Arc::clone(&offer)));
        offers.truncate(MAX_OFFERS);
        Ok(offer)
    }
}

fn register_proxies(
    plugin: &Arc<Plugin>,
    supervisor: &Arc<Supervisor>,
    offer: &Offer,
) -> Result<LoadedPlugin, LoadCause> {
    // The worker's registry has accepted all this, so only a corrupted worker is rejected here.
    let garbage = |rejection| LoadCause::Crashed(format!("sent garbage to the host ({rejection})"));
    let mut registry = ExtensionRegistry::new();
    let (proxies, mut refusals) = (Proxies::new(supervisor, offer), Vec::new());
    supervisor.policy().learn_flags(&offer.items);
    for (item, offered) in offer.items.iter().enumerate() {
        let (target, descriptor) = match supervisor.policy().admit(offered, &mut refusals) {
            Some(descriptor) => (proxies.target(item, &descriptor), descriptor),
            None if *offered == Descriptor::ResultTransform => {
                let refusal = refusals.last().map(|it| format!("is sandboxed, and {it}"));
                let refusal = refusal.unwrap_or_default();
                (
                    Target::Json(Arc::new(RefusedTransform(refusal))),
                    offered.clone(),
                )
            }
            None => continue,
        };
        registry
            .register(plugin, descriptor, target)
            .map_err(garbage)?;
    }
    if registry.owns_stdio() {
        return Err(LoadCause::OwnsStdio);
    }
    let rejections = offer.rejections.iter().take(MAX_WARNINGS).cloned();
    let mut loaded = LoadedPlugin::new(Arc::clone(plugin), registry, rejections.collect());
    let refusals = refusals.iter().take(MAX_WARNINGS);
    loaded.notes.extend(supervisor.policy().notes.clone());
    (loaded.notes).extend(refusals.map(|it| it.notice(plugin.name())));
    Ok(loaded)
}

/// Stands in for a transform that the sandbox leaves out. It may be a redactor, so this fails, which
/// withholds the result.
struct RefusedTransform(String);

impl JsonCallback for RefusedTransform {
    fn call(&self, _: &str, _: &CancellationToken) -> Result<Reply, Fault> {
        Err(Fault::Unavailable(self.0.clone()))
    }
}
