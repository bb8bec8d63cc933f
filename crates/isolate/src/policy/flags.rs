//! A sandboxed plugin reads only the flags that it registers. Another's may hold a token.

use std::collections::HashSet;

use rpi_ext_actions::ActionReply;
use rpi_ext_config::Grant;
use rpi_ext_registry::Descriptor;
use serde_json::Value;

use super::Policy;

#[derive(Debug)]
pub(super) enum Flags {
    /// Plugins read their flags while they register, before the host knows which those are. These
    /// are the ones that the first worker has been given.
    Given(HashSet<String>),
    Registered(HashSet<String>),
}

impl Policy {
    /// Takes the plugin's flags from what it has `registered`. Tells whether its worker has read
    /// another one, and so must be replaced.
    pub(crate) fn learn_flags(&self, registered: &[Descriptor]) -> bool {
        let own = registered.iter().filter_map(|descriptor| match descriptor {
            Descriptor::Flag { name, .. } => Some(bare(name).to_owned()),
            _ => None,
        });
        let (own, mut flags) = (HashSet::from_iter(own), self.flags.lock());
        let has_read_another = matches!(&*flags, Flags::Given(given) if !given.is_subset(&own));
        *flags = Flags::Registered(own);
        has_read_another
    }

    /// `reply` to a request for the flag `name`, or a refusal. A flag that is not set tells nothing.
    pub(super) fn screen_flag(&self, name: &str, reply: ActionReply) -> ActionReply {
        let answer =
            (reply.output.as_deref()).and_then(|it| serde_json::from_str::<Value>(it).ok());
        if self.allows(&Grant::Steer) || answer.is_none_or(|answer| answer["value"].is_null()) {
            return reply;
        }
        let name = bare(name);
        let is_own = match &mut *self.flags.lock() {
            Flags::Given(given) => {
                given.insert(name.to_owned());
                true
            }
            Flags::Registered(own) => own.contains(name),
        };
        if is_own {
            return reply;
        }
        let attempt = format!("reading the flag `--{name}`, which it has not registered,");
        let refusal = self.require(Grant::Steer, &attempt).err();
        ActionReply::failure(&refusal.unwrap_or_default())
    }
}

fn bare(name: &str) -> &str {
    name.trim().trim_start_matches('-')
}
