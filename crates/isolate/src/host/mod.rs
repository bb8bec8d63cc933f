//! The host's side of isolation.
//!
//! The registry holds a [`proxy`] for each thing that the plugin registered. For every call, a proxy
//! asks the plugin's [`supervisor`] for the [`connection`] to a live worker.

mod actions;
mod call_socket;
mod connection;
mod control;
mod crashes;
mod kill_policy;
mod listener;
mod process;
mod proxy;
mod shortage;
mod start;
mod supervisor;
mod template;
mod tool_proxy;

pub(crate) use template::Template;
