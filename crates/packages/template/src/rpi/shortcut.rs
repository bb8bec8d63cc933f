//! Shortcuts.
//!
//! `rpi` matches a registered key without its modifiers, and then sends it to every handler of
//! `Input`. So the bare key is registered, and a handler compares the rest.

use rpi_plugin_sdk::{EVENT_HANDLER_CLAIMED, EVENT_HANDLER_CONTINUE, StbStringRef};
use serde_json::Value;

use super::context::Caller;
use super::{Context, Event, Plugin, Result, catch, log};

/// The keys that `rpi` names, besides `f1` to `f24` and the ASCII characters.
const NAMED_KEYS: &str =
    "space enter escape tab backspace delete up down left right home end pageup pagedown";

impl Plugin {
    /// Runs `run` when the user presses `keys`, such as `f2` or `ctrl+y`, and keeps that key from the
    /// editor. `rpi` offers a function key at any time, and others only while the editor is empty.
    ///
    /// The interface waits for `run`, so leave slow work and questions to [`Context::spawn`].
    pub fn shortcut(
        &mut self,
        keys: &str,
        description: &str,
        run: impl Fn(&Context) -> Result + Send + Sync + 'static,
    ) {
        let what = format!("the shortcut `{keys}`");
        let Some(chord) = Chord::parse(keys) else {
            return self.fail(&format!(
                "rpi never sends {what}; write any of `ctrl+`, `alt+` and `shift+`, and then a \
                 letter, `f1` to `f24` or one of: {NAMED_KEYS}. A digit or a sign takes no `shift+`"
            ));
        };
        if self.keys.insert(chord.key.clone()) {
            let [key, description] = [&chord.key, description].map(StbStringRef::from_str);
            let register = self.api.register_shortcut;
            self.require(&what, register.map(|register| register(key, description)));
        }
        let handler = move |input: &Value, mut cx: Context| {
            if !chord.matches(input) {
                return Ok(EVENT_HANDLER_CONTINUE);
            }
            cx.caller = Caller::Shortcut;
            if input["kind"] == "press"
                && let Err(error) = catch(|| run(&cx))
            {
                log(&format!("{what} failed: {error}"));
            }
            Ok(EVENT_HANDLER_CLAIMED)
        };
        self.subscribe(Event::Input, Box::new(handler));
    }
}

/// A key with its modifiers.
struct Chord {
    /// The name that `rpi` gives the key.
    key: String,
    ctrl: bool,
    alt: bool,
    /// Is `None` where terminals differ on whether they report it.
    shift: Option<bool>,
}

impl Chord {
    fn parse(keys: &str) -> Option<Self> {
        let keys = keys.trim().to_ascii_lowercase();
        let (mut key, mut ctrl, mut alt, mut shift) = (keys.as_str(), false, false, false);
        while let Some((modifier, rest)) = key.split_once('+').filter(|_| key != "+") {
            match modifier.trim() {
                "ctrl" => ctrl = true,
                "alt" => alt = true,
                "shift" => shift = true,
                _ => return None,
            }
            key = rest.trim();
        }
        let is_named = NAMED_KEYS.split(' ').any(|name| name == key)
            || (1..=24).any(|number| key == format!("f{number}"));
        let (key, shift) = match key.as_bytes() {
            b"tab" if shift => ("backtab", None),
            [b'a'..=b'z'] => (key, Some(shift)),
            [sign] if sign.is_ascii_graphic() && !shift => (key, None),
            _ if is_named => (key, Some(shift)),
            _ => return None,
        };
        Some(Self {
            key: key.to_owned(),
            ctrl,
            alt,
            shift,
        })
    }

    fn matches(&self, input: &Value) -> bool {
        let is_held = |modifier: &str| input[modifier] == true;
        input["key"] == self.key.as_str()
            && (is_held("ctrl"), is_held("alt")) == (self.ctrl, self.alt)
            && self.shift.is_none_or(|shift| is_held("shift") == shift)
    }
}
