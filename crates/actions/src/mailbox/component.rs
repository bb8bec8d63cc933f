//! The `UiComponent` action.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use crate::{ExtensionPanel, PanelAnchor, PanelLayout};

const MAX_COMPONENTS_PER_PLUGIN: usize = 32;
const MAX_ID_BYTES: usize = 128;
const LAYOUT_KEYS: [&str; 9] = [
    "slot",
    "order",
    "anchor",
    "offsetX",
    "offsetY",
    "width",
    "maxHeight",
    "minScreenWidth",
    "border",
];

/// Every plugin's components, by owner and id.
#[derive(Debug, Default)]
pub(super) struct Components(BTreeMap<(u64, String), Component>);

#[derive(Debug, Clone, PartialEq)]
struct Component {
    panel: ExtensionPanel,
    visible: bool,
}

impl Components {
    pub(super) fn visible(&self) -> BTreeMap<String, ExtensionPanel> {
        let visible = self.0.iter().filter(|(_, component)| component.visible);
        visible
            .map(|((owner, id), Component { panel, .. })| {
                let rank = panel.order.abs_diff(i32::MIN);
                (format!("component:{rank:010}:{owner}:{id}"), panel.clone())
            })
            .collect()
    }

    pub(super) fn remove_owner(&mut self, owner: u64) -> bool {
        let before = self.0.len();
        self.0.retain(|(other, _), _| *other != owner);
        self.0.len() != before
    }

    /// Tells whether anything changed. Works on a copy, so a failure changes nothing.
    pub(super) fn apply(&mut self, owner: u64, args: &Value) -> Result<bool, String> {
        let id = args["id"]
            .as_str()
            .filter(|id| !id.trim().is_empty() && id.len() <= MAX_ID_BYTES)
            .ok_or("invalid component id")?;
        let op = args["op"].as_str().ok_or("missing component operation")?;
        let mut keys = args.as_object().into_iter().flat_map(|args| args.keys());
        if !keys.all(|key| takes_key(op, key)) {
            return Err("unexpected component field".into());
        }

        let key = (owner, id.to_owned());
        let component = match op {
            "register" if self.0.contains_key(&key) => return Ok(false),
            "register" => self.register(owner, args)?,
            "remove" => return Ok(self.0.remove(&key).is_some()),
            "configure" | "update" | "show" | "hide" => {
                let registered = self.0.get(&key).ok_or("component is not registered")?;
                let mut component = registered.clone();
                match op {
                    "configure" => configure(&mut component.panel, args)?,
                    "update" => update(&mut component.panel, args)?,
                    _ => component.visible = op == "show",
                }
                component
            }
            _ => return Err("unknown component operation".into()),
        };
        component.panel.validate()?;
        let changed = self.0.get(&key) != Some(&component);
        self.0.insert(key, component);
        Ok(changed)
    }

    fn register(&self, owner: u64, args: &Value) -> Result<Component, String> {
        let owned = self.0.keys().filter(|(other, _)| *other == owner);
        if owned.count() >= MAX_COMPONENTS_PER_PLUGIN {
            return Err("too many components".into());
        }
        if args.get("type").is_some_and(|kind| kind != "text") {
            return Err("unsupported component type".into());
        }
        let mut component = Component {
            panel: ExtensionPanel::default(),
            visible: true,
        };
        configure(&mut component.panel, args)?;
        assign(&mut component.visible, args, "visible")?;
        Ok(component)
    }
}

fn takes_key(op: &str, key: &str) -> bool {
    match (op, key) {
        (_, "op" | "id")
        | ("register", "type" | "visible")
        | ("update", "text" | "title" | "highlights") => true,
        ("register" | "configure", _) => LAYOUT_KEYS.contains(&key),
        _ => false,
    }
}

fn configure(panel: &mut ExtensionPanel, args: &Value) -> Result<(), String> {
    if let Some(slot) = args.get("slot") {
        (panel.layout, panel.anchor) = match slot.as_str().ok_or("invalid slot")? {
            "footer.after" => (PanelLayout::Footer, PanelAnchor::TopRight),
            "sidebar.left" => (PanelLayout::Sidebar, PanelAnchor::TopLeft),
            "sidebar.right" => (PanelLayout::Sidebar, PanelAnchor::TopRight),
            "overlay" => (PanelLayout::Overlay, PanelAnchor::TopRight),
            _ => return Err("unsupported component slot".into()),
        };
    }
    assign(&mut panel.order, args, "order")?;
    assign(&mut panel.anchor, args, "anchor")?;
    assign(&mut panel.offset_x, args, "offsetX")?;
    assign(&mut panel.offset_y, args, "offsetY")?;
    assign(&mut panel.width, args, "width")?;
    assign(&mut panel.max_height, args, "maxHeight")?;
    assign(&mut panel.min_screen_width, args, "minScreenWidth")?;
    assign(&mut panel.border, args, "border")
}

fn update(panel: &mut ExtensionPanel, args: &Value) -> Result<(), String> {
    if let Some(text) = args.get("text") {
        let text = text.as_str().ok_or("text must be a string")?;
        panel.lines = text.split('\n').map(str::to_owned).collect();
        panel.highlights.clear();
    }
    if let Some(title) = args.get("title") {
        panel.title = title.as_str().ok_or("title must be a string")?.to_owned();
    }
    assign(&mut panel.highlights, args, "highlights")
}

fn assign<'a, T: Deserialize<'a>>(field: &mut T, args: &'a Value, key: &str) -> Result<(), String> {
    if let Some(value) = args.get(key) {
        *field = T::deserialize(value).map_err(|error| format!("`{key}`: {error}"))?;
    }
    Ok(())
}
