//! Runs the model providers, request hooks and OAuth flows of rpi plugins.
//!
//! Whatever a plugin does, its stream ends in exactly one terminal event, and a cancelled request
//! ends at once.
//!
//! ```
//! use rpi_ext_providers::PluggableProvider;
//! use rpi_ext_registry::PluginSet;
//!
//! let runtime = tokio::runtime::Runtime::new()?;
//! let plugins = PluginSet::none();
//! for provider in PluggableProvider::from_session(&plugins, runtime.handle().clone()) {
//!     println!("{} has {} models", provider.id(), provider.models().len());
//! }
//! # std::io::Result::Ok(())
//! ```
//!
//! This crate is internal to `rpi-extensions`, and any release may change it.
#![forbid(unsafe_code)]

mod answer;
mod hooks;
mod oauth;
mod patch;
mod provider;
mod reply;
mod request;
mod sender;
mod stream;

pub use hooks::ExtensionProviderHooks;
pub use oauth::{
    OAuthActionResponse, OAuthCredential, OAuthExtensionError, OAuthProviderInfo,
    OAuthResponseKind, list_oauth_providers, request_oauth, request_oauth_until,
};
pub use provider::PluggableProvider;
#[doc(hidden)]
pub use request::{credentials_of, request as request_json};

fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("these types have only string keys")
}
