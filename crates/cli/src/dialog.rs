//! Shows a plugin's dialog as lines of text, and reads the line that answers it.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};
use rpi_extensions::{Answer, Dialog};

use crate::{input, terminal};

/// Shows `dialog`, and answers it with `given` or else with what the user types on the terminal.
pub(crate) async fn answer(dialog: Dialog, given: Option<String>) -> Answer {
    terminal::progress(&describe(&dialog));
    if let Some(given) = given {
        terminal::progress(&format!("< {given}"));
        return given.into();
    }
    if !io::stdin().is_terminal() {
        terminal::warning(
            "the dialog is cancelled, because there is no terminal to ask on; pass --answer",
        );
        return Answer::Cancel;
    }
    while let Ok(Some(line)) = input::read_line("< ").await {
        match parse(&dialog, &line) {
            Ok(answer) => return answer,
            Err(error) => terminal::error(&error.to_string()),
        }
    }
    Answer::Cancel
}

/// The question, with its context, its numbered options and its suggestion below it.
pub(crate) fn describe(dialog: &Dialog) -> String {
    let mut lines = vec![format!("? {}", dialog.question)];
    lines.extend(dialog.context.lines().map(|line| format!("  {line}")));
    for (option, number) in dialog.options.iter().zip(1..) {
        lines.push(match option.description.as_str() {
            "" => format!("  {number}. {}", option.label),
            more => format!("  {number}. {}: {more}", option.label),
        });
    }
    if !dialog.suggestion.is_empty() {
        lines.push(format!("  (such as: {})", dialog.suggestion));
    }
    lines.join("\n")
}

/// The labels of the dialog's options.
pub(crate) fn labels(dialog: &Dialog) -> Vec<String> {
    let options = dialog.options.iter();
    options.map(|option| option.label.clone()).collect()
}

/// Reads the labels or numbers of options, or free text. An empty line dismisses the dialog.
pub(crate) fn parse(dialog: &Dialog, line: &str) -> Result<Answer> {
    let (line, labels) = (line.trim(), labels(dialog));
    let label_at = |number: &str| {
        let index = number.trim().parse::<usize>().ok()?.checked_sub(1)?;
        labels.get(index).cloned()
    };
    let answer = match line.split(',').map(label_at).collect() {
        _ if line.is_empty() => Answer::Cancel,
        Some(chosen) if !labels.iter().any(|label| label == line) => Answer::Options(chosen),
        _ => line.into(),
    };
    ensure!(
        dialog.accepts(&answer),
        "`{line}` is not an answer; choose from {}",
        labels.join(", ")
    );
    Ok(answer)
}
