//! Plays a script.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, process, thread};

use rpi_plugin_sdk::callbacks::OwnedString;
use rpi_plugin_sdk::{
    EventTag, ProviderStreamControl, ProviderStreamEmitFn, StablePluginEvent, StbString,
    StbStringRef, ToolPartialCb, ToolWakeCb,
};
use serde_json::Value;

use crate::memory::{self, hand_over};
use crate::{fault, host, journal, register, system};

/// How often the step `count` has run in this load of the library.
static COUNT: AtomicU64 = AtomicU64::new(0);

/// One call of the plugin: what the host gave, and what it will get.
#[derive(Clone, Default)]
pub(crate) struct Scene {
    pub(crate) input: String,
    pub(crate) tag: Option<EventTag>,
    pub(crate) partial: Option<(ToolPartialCb, usize)>,
    pub(crate) waker: Option<(ToolWakeCb, usize)>,
    pub(crate) stream: Option<(ProviderStreamEmitFn, usize, ProviderStreamControl)>,
    pub(crate) status: i32,
    pub(crate) output: Vec<u8>,
    /// The length to claim for the output, in place of its own.
    pub(crate) claimed_length: Option<usize>,
    /// What the last step got from the host.
    pub(crate) last: String,
    pub(crate) round: u64,
}

// SAFETY: the only pointer is the host's token, which it takes from any thread.
unsafe impl Send for Scene {}

impl Scene {
    pub(crate) fn play(mut self, script: &Value) -> Self {
        self.run(script);
        self
    }

    pub(crate) fn take_output(&mut self) -> StbString {
        let output = hand_over(std::mem::take(&mut self.output));

        let len = self.claimed_length.unwrap_or(output.len);
        StbString { len, ..output }
    }

    fn run(&mut self, script: &Value) {
        for step in script.as_array().into_iter().flatten() {
            let name = step
                .as_str()
                .or(step[0].as_str())
                .expect("a step has a name");
            if let Some(last) = self.step(name, step) {
                self.last = last;
            }
        }
    }

    /// Gives the new `$last`, if the step has one.
    fn step(&mut self, name: &str, step: &Value) -> Option<String> {
        let text = || self.text(&step[1]);
        let number = step[1].as_i64().unwrap_or_default();
        match name {
            "note" => journal::note(&text()),
            "wait" => journal::wait(&text()),
            "count" => _ = COUNT.fetch_add(1, Ordering::SeqCst),
            "recall" => return Some(text()),
            "block_ms" => thread::sleep(std::time::Duration::from_millis(number as u64)),
            "out" => self.output = self.bytes(&step[1]),
            "claim_length" => self.claimed_length = Some(number as usize),
            "return" => self.status = number as i32,
            "pending" => (self.status, self.output) = (0, self.bytes(&step[1])),
            "done" => (self.status, self.output) = (1, self.bytes(&step[1])),
            "fail" => (self.status, self.output) = (2, self.bytes(&step[1])),

            "if_input" if self.input.contains(&text()) => self.run(&step[2]),
            "if_last" if self.last == text() => self.run(&step[2]),
            "if_file" if std::path::Path::new(&text()).exists() => self.run(&step[2]),
            "if_input" | "if_last" | "if_file" => {}
            "repeat" => (0..number as u64).for_each(|round| {
                self.round = round;
                self.run(&step[2]);
            }),
            "thread" | "joined_thread" => {
                let (scene, script) = (self.clone(), step[1].clone());
                let thread = thread::spawn(move || scene.play(&script).last);
                return (name == "joined_thread").then(|| thread.join().unwrap());
            }

            "action" => return Some(self.action(action_id(&step[1]), step)),
            "partial" => self
                .partial
                .map(|(send, to)| send(hand_over(self.bytes(&step[1])), pointer(to)))?,
            "wake" => self.waker.map(|(wake, call)| wake(pointer(call)))?,
            "patch" => return Some(self.patch(&text()).to_string()),
            "emit" | "is_cancelled" | "await_cancel" => return self.streaming(name, step),

            #[cfg(unix)]
            "try" => return Some(crate::attempt::step(&step[1])),
            "print" => println!("{}", text()),
            "eprint" => eprintln!("{}", text()),
            "panic" => panic!("{}", text()),
            "abort" => process::abort(),
            "exit" => process::exit(number as i32),
            "segfault" => fault::segfault(),
            "spin" => fault::spin(),
            #[cfg(target_os = "linux")]
            "chain_fault_handler" => fault::chain_fault_handler(),
            "overflow_stack" => _ = fault::overflow_stack(0),
            // SAFETY: the tests that use this step run no other step of the plugin meanwhile.
            "set_variable" => unsafe {
                match step[2].as_str() {
                    Some(value) => env::set_var(text(), value),
                    None => env::remove_var(text()),
                }
            },
            "keep_host" => crate::KEEPS_HOST.store(true, Ordering::SeqCst),
            "read_whole_table" => fault::read_whole_table(),
            #[cfg(unix)]
            "fork" => system::fork(),
            "garbage" => system::garbage(),
            "spawn" => return Some(system::spawn().to_string()),
            _ => return Some(register::step(self, name, step).to_string()),
        }
        None
    }

    /// `["action", name, arguments, handle?]`, where the handle is a number or `"call"`.
    /// Gives `status output`.
    fn action(&self, id: u32, step: &Value) -> String {
        let (host, arguments) = (host(), self.bytes(&step[2]));
        let handle = match step[3].as_str() {
            Some(_) => self.input_at("/__rpi/runtimeHandle").parse().ok(),
            None => step[3].as_u64().map(|handle| handle as usize),
        };
        let mut out = StbString::empty();
        let status = (host.runtime_action)(
            id,
            lend(&arguments),
            &raw mut out,
            handle.map_or(host.user_data, pointer),
        );
        // SAFETY: the host gives its output up, to be freed by its own deallocator.
        let out = unsafe { OwnedString::from_raw(out, Some(host.free_string)) };
        format!("{status} {}", out.as_str_lossy())
    }

    fn patch(&self, json: &str) -> i32 {
        let data = StbString {
            ptr: json.as_ptr().cast_mut().cast(),
            len: json.len(),
        };
        let event =
            StablePluginEvent::data(self.tag.unwrap_or(EventTag::BeforeProviderRequest), data);
        host().dispatch_event.unwrap()(event, host().user_data)
    }

    fn streaming(&self, name: &str, step: &Value) -> Option<String> {
        let (emit, to, control) = self.stream?;
        let status = match name {
            "emit" => emit(hand_over(self.bytes(&step[1])), pointer(to)),
            "is_cancelled" => {
                (control.is_cancelled)(control.user_data, step[1].as_u64().unwrap_or(0) as u32)
            }
            _ => (control.wait_cancelled_ms)(
                control.user_data,
                step[1].as_u64().unwrap_or(600_000) as u32,
            ),
        };
        Some(status.to_string())
    }

    /// Like [`text`](Self::text). `{"$bytes": [255]}` is those bytes, `{"$fill": 9}` nine `x`s.
    pub(crate) fn bytes(&self, value: &Value) -> Vec<u8> {
        match (value["$bytes"].as_array(), value["$fill"].as_u64()) {
            (Some(bytes), _) => bytes
                .iter()
                .map(|byte| byte.as_u64().unwrap() as u8)
                .collect(),
            (_, Some(length)) => vec![b'x'; length as usize],
            _ => self.text(value).into_bytes(),
        }
    }

    /// A string as it is and other JSON serialised, with each `$name` below filled in.
    pub(crate) fn text(&self, value: &Value) -> String {
        let mut text = match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        };
        let variables: [(&str, &dyn Fn() -> String); 11] = [
            ("$open", &|| crate::tool::open_calls().to_string()),
            ("$round", &|| self.round.to_string()),
            ("$count", &|| COUNT.load(Ordering::SeqCst).to_string()),
            ("$pid", &|| process::id().to_string()),
            ("$cwd", &|| {
                env::current_dir().unwrap().display().to_string()
            }),
            ("$session", &|| {
                env::var("RPI_SESSION_ID").unwrap_or_default()
            }),
            ("$unfreed", &|| memory::unfreed().to_string()),
            ("$key", &|| self.input_at("/__rpi/runtimeKey")),
            ("$length", &|| self.input.len().to_string()),
            ("$last", &|| self.last.clone()),
            ("$input", &|| self.input.clone()),
        ];
        // Those from the host come last, and only if the script had them: they may quote it.
        let wanted: Vec<_> = variables
            .iter()
            .filter(|(name, _)| text.contains(name))
            .collect();
        for (name, value) in wanted {
            text = text.replace(name, &value());
        }
        text
    }

    fn input_at(&self, path: &str) -> String {
        let input: Value = serde_json::from_str(&self.input).unwrap_or_default();
        let found = input.pointer(path).cloned().unwrap_or_default();
        found
            .as_str()
            .map_or_else(|| found.to_string(), str::to_owned)
    }
}

pub(crate) fn lend(bytes: &[u8]) -> StbStringRef {
    StbStringRef {
        ptr: bytes.as_ptr().cast(),
        len: bytes.len(),
    }
}

fn pointer(token: usize) -> *mut c_void {
    token as *mut c_void
}

/// The id of an action that a script gives by its name in the SDK, or by its number.
fn action_id(action: &Value) -> u32 {
    let mut known = (0..).map_while(|id| rpi_plugin_sdk::RuntimeActionId::try_from(id).ok());
    match action.as_str() {
        Some(name) => known
            .find(|id| format!("{id:?}") == name)
            .expect("no such action")
            .into(),
        None => action.as_u64().expect("an action is a name or a number") as u32,
    }
}
