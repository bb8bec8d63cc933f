//! The last good build.

use std::path::Path;

use anyhow::Result;
use rpi_extensions::{AgentSession, ExtensionHost, ModelChoice};

use super::builds::Built;
use super::offers::Offers;
use crate::{session, terminal};

#[derive(Default)]
pub(super) struct Serving {
    session: Option<AgentSession>,
    offers: Offers,
}

impl Serving {
    pub(super) fn session(&self) -> Option<&AgentSession> {
        self.session.as_ref()
    }

    fn host(&self) -> Option<&ExtensionHost> {
        self.session().map(AgentSession::plugins)
    }

    /// Whether the new build serves now. If not, the host has said why.
    pub(super) async fn take_up(&mut self, built: Built) -> Result<bool> {
        let verb = if self.session.is_some() {
            "reloaded"
        } else {
            "loaded"
        };
        let is_loaded = match self.host() {
            Some(host) if host.plugin_set().loaded_paths() == [&*built.library] => {
                host.reload().await.failed.is_empty()
            }
            _ => self.start_afresh(&built.library).await?,
        };
        let Some(session) = self.session.as_ref().filter(|_| is_loaded) else {
            return Ok(false);
        };
        let offers = Offers::of(&session.plugins().plugin_set());
        let changes = match offers.changes_since(&self.offers).join("\n  ").as_str() {
            "" => "; the registrations are the same".into(),
            lines => format!("\n  {lines}"),
        };
        self.offers = offers;
        terminal::progress(&format!("{verb} in {:.0?}{changes}", built.at.elapsed()));
        Ok(true)
    }

    /// For the first good build, and for one whose library has a new name.
    async fn start_afresh(&mut self, library: &Path) -> Result<bool> {
        let plugins = session::builder(false).file(library);
        let session = session::open(plugins.agent(ModelChoice::FirstAvailable)).await?;
        if !session.plugins().report().failed.is_empty() {
            return Ok(false);
        }
        self.shut_down().await;
        if let Err(veto) = session.start_plugins().await {
            terminal::warning(&veto.to_string());
        }
        self.session = Some(session);
        Ok(true)
    }

    pub(super) async fn shut_down(&self) {
        if let Some(session) = self.session() {
            session.close().await;
        }
    }
}
