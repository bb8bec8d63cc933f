//! Adds to and removes from a TOML list so that each comment stays with its entry.
//!
//! `toml_edit` stores the comment that follows an entry in the space before the next entry, or
//! before the closing bracket.

use toml_edit::{Array, RawString, Value};

/// Removes an entry, and the comment that follows it on its line.
pub(super) fn remove(list: &mut Array, index: usize) {
    let (before, after) = (space_before(list, index), space_before(list, index + 1));
    list.remove(index);
    let joined = match (before.rfind('\n'), after.find('\n')) {
        (Some(line_start), Some(line_end)) => {
            format!("{}{}", &before[..line_start], &after[line_end..])
        }
        (None, _) if index > 0 || after.contains('\n') => after,
        _ => before,
    };
    match list.get_mut(index) {
        Some(next) => next.decor_mut().set_prefix(joined),
        None => list.set_trailing(joined),
    }
}

/// Adds an entry, on a line of its own if the last entry has one.
pub(super) fn push(list: &mut Array, value: Value) {
    let (last, end) = (
        space_before(list, list.len().saturating_sub(1)),
        space_before(list, list.len()),
    );
    match (last.rsplit_once('\n'), end.rfind('\n')) {
        (Some((_, indent)), Some(line_end)) => {
            list.push_formatted(value.decorated(format!("{}\n{indent}", &end[..line_end]), ""));
            list.set_trailing(&end[line_end..]);
            list.set_trailing_comma(true);
        }
        _ => list.push(value),
    }
}

/// The spaces and comments before the entry `index`, or before the closing bracket.
fn space_before(list: &Array, index: usize) -> String {
    let space = list
        .get(index)
        .map_or(Some(list.trailing()), |entry| entry.decor().prefix());
    space
        .and_then(RawString::as_str)
        .unwrap_or_default()
        .to_owned()
}
