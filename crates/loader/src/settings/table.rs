//! The keys of one table of `plugins.toml`, and the values that each may have.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use rpi_ext_config::{Grant, MemoryLimit};
use toml_edit::{Item, TableLike};

use super::closest;

const KEYS: [&str; 7] = [
    "enabled", "required", "isolate", "limits", "sandbox", "allow", "memory",
];

const LIMITS: [(&str, Limit); 10] = [
    ("handler", Limit::Handler),
    ("renderer", Limit::Renderer),
    ("command", Limit::Command),
    ("approval", Limit::Approval),
    ("before_tui_start", Limit::BeforeTuiStart),
    ("session_shutdown", Limit::SessionShutdown),
    ("cancelled_tool", Limit::CancelledTool),
    ("registration", Limit::Registration),
    ("cancel_grace", Limit::CancelGrace),
    ("shutdown_grace", Limit::ShutdownGrace),
];

/// A longer time limit is refused, so that no deadline can overflow.
const LONGEST_LIMIT: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// A key of `limits`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Limit {
    Handler,
    Renderer,
    Command,
    Approval,
    BeforeTuiStart,
    SessionShutdown,
    CancelledTool,
    Registration,
    CancelGrace,
    ShutdownGrace,
}

/// The values that one table sets.
#[derive(Debug, Clone, Default)]
pub(super) struct Table {
    pub(super) enabled: Option<bool>,
    pub(super) required: Option<bool>,
    pub(super) isolate: Option<bool>,
    pub(super) limits: BTreeMap<Limit, Duration>,
    pub(super) sandbox: Option<bool>,
    pub(super) allow: Option<Vec<Grant>>,
    pub(super) memory: Option<MemoryLimit>,
}

/// A wrong key or value, and its bytes in the file.
pub(super) struct Mistake {
    pub(super) span: Option<Range<usize>>,
    pub(super) problem: String,
}

impl Mistake {
    /// A mistake in the entry `key` of `table`.
    pub(super) fn at(table: &dyn TableLike, key: &str, problem: String) -> Self {
        let span = table.key(key).and_then(toml_edit::Key::span);
        Self { span, problem }
    }

    pub(super) fn unknown_key(table: &dyn TableLike, key: &str, known: &[&str]) -> Self {
        let hint = match closest(key, known.iter().copied()) {
            Some(intended) => format!("did you mean `{intended}`?"),
            None => format!("the keys here are `{}`", known.join("`, `")),
        };
        Self::at(table, key, format!("`{key}` is an unknown key: {hint}"))
    }
}

impl Table {
    /// Reads every entry that is right, and also gives the first mistake.
    pub(super) fn read(entries: &dyn TableLike) -> (Self, Option<Mistake>) {
        let (mut table, mut first) = (Self::default(), None);
        for (key, item) in entries.iter() {
            if let Err(mistake) = table.read_entry(entries, key, item) {
                // A user who got `required` wrong still counts on that plugin.
                if closest(key, KEYS) == Some("required") && item.as_bool() != Some(false) {
                    table.required = Some(true);
                }
                first.get_or_insert(mistake);
            }
        }
        (table, first)
    }

    fn read_entry(
        &mut self,
        entries: &dyn TableLike,
        key: &str,
        item: &Item,
    ) -> Result<(), Mistake> {
        let wrong = |problem| Mistake::at(entries, key, problem);
        let switch = || {
            let problem = || wrong(format!("`{key}` must be true or false, without quotes"));
            item.as_bool().map(Some).ok_or_else(problem)
        };
        match key {
            "enabled" => self.enabled = switch()?,
            "required" => self.required = switch()?,
            "isolate" => self.isolate = switch()?,
            "sandbox" => self.sandbox = switch()?,
            "allow" => self.allow = Some(grants(item).map_err(wrong)?),
            "memory" => self.memory = Some(memory(item).map_err(wrong)?),
            "limits" => {
                let problem = r#"`limits` must be a table, such as { handler = "30s" }"#;
                self.limits = limits(item.as_table_like().ok_or_else(|| wrong(problem.into()))?)?;
            }
            _ => return Err(Mistake::unknown_key(entries, key, &KEYS)),
        }
        Ok(())
    }
}

pub(super) fn grants(item: &Item) -> Result<Vec<Grant>, String> {
    let shape = r#"`allow` must be a list of grants, such as ["net", "write:target"]"#;
    let grant = |value: &toml_edit::Value| {
        let parsed = value.as_str().ok_or(shape)?.parse::<Grant>();
        parsed.map_err(|error| error.to_string())
    };
    item.as_array().ok_or(shape)?.iter().map(grant).collect()
}

fn memory(item: &Item) -> Result<MemoryLimit, String> {
    let shape = r#"`memory` must be a size in quotes, such as "512MiB""#;
    let parsed = item.as_str().ok_or(shape)?.parse::<MemoryLimit>();
    parsed.map_err(|error| error.to_string())
}

fn limits(entries: &dyn TableLike) -> Result<BTreeMap<Limit, Duration>, Mistake> {
    let read = |(key, item): (&str, &Item)| {
        let known = LIMITS.iter().find(|(name, _)| *name == key);
        let unknown = || Mistake::unknown_key(entries, key, &LIMITS.map(|(name, _)| name));
        let (_, limit) = known.ok_or_else(unknown)?;
        let time = item
            .as_str()
            .and_then(|text| humantime::parse_duration(text.trim()).ok());
        let in_range = time.filter(|time| !time.is_zero() && *time <= LONGEST_LIMIT);
        let problem = format!(
            r#"`{key}` must be a time with its unit, above 0 and up to 30 days, such as "30s" or "500ms""#
        );
        Ok((
            *limit,
            in_range.ok_or_else(|| Mistake::at(entries, key, problem))?,
        ))
    };
    entries.iter().map(read).collect()
}
