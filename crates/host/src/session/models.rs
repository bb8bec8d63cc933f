//! Which model a session uses, and the key for its provider.

use std::env;
use std::sync::Arc;

use rpi_ai::{Model, ThinkingLevel};

use super::history::EntryKind;
use super::{Session, SessionError};

/// The model that a session starts with.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub enum ModelChoice {
    /// The first model whose provider has the key that it needs, if there is any model.
    #[default]
    FirstAvailable,
    /// The model with this name: `provider/model`, or the model's id alone.
    Named(String),
    /// This model, which no provider has to list.
    Model(Box<Model>),
}

impl From<Model> for ModelChoice {
    fn from(model: Model) -> Self {
        Self::Model(model.into())
    }
}

impl From<&str> for ModelChoice {
    fn from(name: &str) -> Self {
        Self::Named(name.to_owned())
    }
}

impl From<String> for ModelChoice {
    fn from(name: String) -> Self {
        Self::Named(name)
    }
}

fn full_name(model: &Model) -> String {
    format!("{}/{}", model.provider, model.id)
}

impl Session {
    /// Every model that the session can switch to.
    pub(super) fn models(&self) -> Vec<Model> {
        let own = self
            .options
            .providers
            .iter()
            .flat_map(|provider| provider.models().to_vec());
        let mut models: Vec<_> = own
            .chain(
                self.loaded_plugins()
                    .into_iter()
                    .flat_map(|plugins| plugins.models()),
            )
            .collect();
        if let ModelChoice::Model(given) = &self.options.model {
            models.retain(|model| full_name(model) != full_name(given));
            models.insert(0, (**given).clone());
        }
        models
    }

    pub(super) fn resolve(&self, choice: ModelChoice) -> Result<Model, SessionError> {
        let models = self.models();
        let (name, found) = match &choice {
            ModelChoice::Model(model) => return Ok((**model).clone()),
            ModelChoice::Named(name) => {
                let by_id = || models.iter().find(|model| model.id == *name);
                (
                    name.as_str(),
                    models
                        .iter()
                        .find(|model| full_name(model) == *name)
                        .or_else(by_id),
                )
            }
            ModelChoice::FirstAvailable => {
                let usable = models.iter().find(|model| self.api_key(model).is_ok());
                ("", usable.or(models.first()))
            }
        };
        let unknown = || SessionError::unknown("model", name, models.iter().map(full_name));
        found.cloned().ok_or_else(unknown)
    }

    /// Takes the model that the session's file names, or else the one that the builder was given.
    pub(super) fn choose_first_model(&self) -> Result<(), SessionError> {
        let saved = self.state.lock().history.settings().model.clone();
        let restored = saved.and_then(|(provider, id)| {
            let name = format!("{provider}/{id}");
            let warn = |_: &_| {
                self.warn(&format!(
                    "the session's model `{name}` is not available, so another is used"
                ))
            };
            self.resolve(name.as_str().into()).inspect_err(warn).ok()
        });
        let chosen = restored.map_or_else(|| self.resolve(self.options.model.clone()), Ok);
        match (chosen, &self.options.model) {
            (Ok(model), _) => self.record_model(model).map(drop),
            // Tools and commands need no model, and a reload may bring one.
            (Err(_), ModelChoice::FirstAvailable) => Ok(()),
            (Err(error), _) => Err(error),
        }
    }

    /// The model for the next request.
    pub(super) fn model(&self) -> Result<Model, SessionError> {
        let chosen = self.state.lock().model.clone();
        chosen.map_or_else(|| self.resolve(ModelChoice::FirstAvailable), Ok)
    }

    pub(super) fn thinking_level(&self) -> ThinkingLevel {
        self.state.lock().thinking_level()
    }

    /// Switches to another model, and tells the plugins.
    pub(super) async fn switch_model(
        self: &Arc<Self>,
        choice: ModelChoice,
    ) -> Result<Model, SessionError> {
        let model = self.resolve(choice)?;
        if self.record_model(model.clone())? && self.has_started() {
            self.plugins().announce_model(&model).await;
        }
        Ok(model)
    }

    /// Tells whether it is another model than before.
    fn record_model(&self, model: Model) -> Result<bool, SessionError> {
        let (provider, model_id) = (model.provider.clone(), model.id.clone());
        let mut state = self.state.lock();
        state.model = Some(model);
        if state.history.settings().model == Some((provider.clone(), model_id.clone())) {
            return Ok(false);
        }
        state
            .append(EntryKind::Model { provider, model_id })
            .map(|_| true)
    }

    /// The key that the embedder gave for the model's provider, or else the one in the variable
    /// that the provider's plugin names.
    pub(super) fn api_key(&self, model: &Model) -> Result<Option<String>, SessionError> {
        let provider = &model.provider;
        if let Some(key) = self.options.api_keys.get(provider) {
            return Ok(Some(key.clone()));
        }
        let plugins = self.loaded_plugins().map(|plugins| plugins.plugin_set());
        let manifest = plugins
            .as_ref()
            .and_then(|plugins| plugins.snapshot()?.provider_manifest(provider));
        let Some(manifest) = manifest.filter(|_| self.own_provider(provider).is_none()) else {
            return Ok(None);
        };
        let variable = manifest.api_key_env.clone();
        match variable.as_ref().and_then(|name| env::var(name).ok()) {
            Some(key) if !key.is_empty() => Ok(Some(key)),
            _ if !manifest.requires_auth => Ok(None),
            _ => Err(SessionError::NoApiKey {
                provider: provider.clone(),
                variable,
            }),
        }
    }

    /// The embedder's provider with this id. It comes before a plugin's, which must not get its key.
    pub(super) fn own_provider(&self, id: &str) -> Option<Arc<dyn rpi_ai::Provider>> {
        self.options
            .providers
            .iter()
            .find(|provider| provider.id() == id)
            .cloned()
    }
}
