//! The last good build.

use std::path::Path;

use anyhow::Result;
use rpi_extensions::ExtensionHost;

use super::builds::Built;
use super::offers::Offers;
use crate::session::{self, Session};
use crate::terminal;

#[derive(Default)]
pub(super) struct Serving {
    session: Option<Session>,
    offers: Offers,
}

impl Serving {
    pub(super) fn host(&self) -> Option<&ExtensionHost> {
        self.session.as_ref().map(|session| &session.host)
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
        session.activate_all_tools();
        let offers = Offers::of(&session.host.plugin_set());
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
        let session = Session::load(session::builder(false).file(library)).await?;
        if !session.host.report().failed.is_empty() {
            return Ok(false);
        }
        self.shut_down().await;
        if let Err(veto) = session.host.start().await {
            terminal::warning(&veto.to_string());
        }
        self.session = Some(session);
        Ok(true)
    }

    pub(super) async fn shut_down(&self) {
        if let Some(host) = self.host() {
            host.shutdown().await;
        }
    }
}
