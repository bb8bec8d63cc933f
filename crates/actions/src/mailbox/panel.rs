//! A plugin's text component, as a user interface draws it.

use serde::Deserialize;

/// The part of the screen that a panel is in.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PanelLayout {
    /// The panel is drawn over the conversation.
    Overlay,
    /// The panel is drawn beside the conversation.
    Sidebar,
    /// The panel is drawn below the conversation.
    Footer,
}

/// The point that a panel is placed from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[expect(missing_docs, reason = "the names say it all")]
pub enum PanelAnchor {
    TopLeft,
    TopCenter,
    TopRight,
    LeftCenter,
    Center,
    RightCenter,
    BottomLeft,
    BottomCenter,
    BottomRight,
}

/// The theme colour of a highlight.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PanelHighlightColor {
    /// The colour of warnings.
    Warning,
    /// The colour of errors.
    Error,
}

/// Text to colour wherever it occurs in a panel.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PanelHighlight {
    /// The text to look for.
    pub text: String,
    /// The colour of the highlighted text.
    pub color: PanelHighlightColor,
}

/// A plugin's text component, ready to draw. The renderer strips control characters.
///
/// ```
/// # use rpi_ext_actions::{ExtensionPanel, PanelLayout};
/// let panel: ExtensionPanel = serde_json::from_str(r#"{"layout":"footer","maxHeight":4}"#)?;
/// assert_eq!((panel.layout, panel.max_height, panel.width), (PanelLayout::Footer, 4, 44));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ExtensionPanel {
    /// Always 1.
    pub version: u32,
    /// Where on the screen it is.
    pub layout: PanelLayout,
    /// Panels with a lower order come first.
    pub order: i32,
    /// The point that it is placed from.
    pub anchor: PanelAnchor,
    /// Columns from the anchor.
    pub offset_x: i32,
    /// Rows from the anchor.
    pub offset_y: i32,
    /// The panel's width in columns.
    pub width: usize,
    /// The panel's greatest height in rows.
    pub max_height: usize,
    /// It is hidden on narrower screens.
    pub min_screen_width: usize,
    /// Whether it has a frame.
    pub border: bool,
    /// The heading.
    pub title: String,
    /// The text.
    pub lines: Vec<String>,
    /// What to colour in the text.
    pub highlights: Vec<PanelHighlight>,
}

impl Default for ExtensionPanel {
    fn default() -> Self {
        Self {
            version: 1,
            layout: PanelLayout::Overlay,
            order: 0,
            anchor: PanelAnchor::TopRight,
            offset_x: 0,
            offset_y: 0,
            width: 44,
            max_height: 16,
            min_screen_width: 0,
            border: true,
            title: String::new(),
            lines: Vec::new(),
            highlights: Vec::new(),
        }
    }
}

impl ExtensionPanel {
    /// Whether both take the same place on the screen.
    pub fn same_geometry(&self, other: &Self) -> bool {
        let place = |p: &Self| (p.layout, p.anchor, p.offset_x, p.offset_y);
        let size = |p: &Self| (p.width, p.max_height);
        place(self) == place(other) && size(self) == size(other)
    }

    /// The limits are the ones that the SDK documents.
    pub(crate) fn validate(&self) -> Result<(), &'static str> {
        let offsets = -1000..=1000;
        let fits_screen = offsets.contains(&self.offset_x)
            && offsets.contains(&self.offset_y)
            && (4..=240).contains(&self.width)
            && (1..=80).contains(&self.max_height)
            && self.min_screen_width <= 1000;
        if !fits_screen {
            return Err("panel geometry is out of range");
        }
        let has_long_line = self.lines.iter().any(|line| line.len() > 2048);
        if self.title.len() > 256 || self.lines.len() > 64 || has_long_line {
            return Err("panel content exceeds limits");
        }
        let is_plain = |PanelHighlight { text, .. }: &PanelHighlight| {
            (1..=256).contains(&text.len()) && !text.contains(char::is_control)
        };
        if self.highlights.len() > 32 || !self.highlights.iter().all(is_plain) {
            return Err("invalid panel highlights");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn each_limit_lies_between_its_two_values() {
        let text = |bytes: usize| json!("a".repeat(bytes));
        let marks =
            |text: Value, count| json!(vec![json!({"text": text, "color": "error"}); count]);
        for (key, last_valid, first_invalid) in [
            ("offsetX", json!(1000), json!(1001)),
            ("offsetY", json!(-1000), json!(-1001)),
            ("width", json!(4), json!(3)),
            ("width", json!(240), json!(241)),
            ("maxHeight", json!(1), json!(0)),
            ("maxHeight", json!(80), json!(81)),
            ("minScreenWidth", json!(1000), json!(1001)),
            ("title", text(256), text(257)),
            ("lines", json!([text(2048)]), json!([text(2049)])),
            ("lines", json!(vec![""; 64]), json!(vec![""; 65])),
            ("highlights", marks(text(1), 32), marks(text(1), 33)),
            ("highlights", marks(text(256), 1), marks(text(257), 1)),
            ("highlights", marks(text(1), 1), marks(text(0), 1)),
            ("highlights", marks(json!(" "), 1), marks(json!("\n"), 1)),
        ] {
            let is_valid = |value| {
                let panel = ExtensionPanel::deserialize(json!({key: value})).unwrap();
                panel.validate().is_ok()
            };
            assert!(is_valid(last_valid) && !is_valid(first_invalid), "{key}");
        }
    }
}
