//! Answers the plugins' dialogs: from `--answer`, or else by asking on the terminal.

use std::io::{self, IsTerminal};

use rpi_extensions::{Answer, Dialog};

use crate::{input, terminal};

/// Shows `dialog`, and answers it with `given` or with what the user types.
pub(crate) async fn answer(dialog: Dialog, given: Option<String>) -> Answer {
    terminal::progress(&describe(&dialog));
    if let Some(given) = given {
        terminal::progress(&format!("? {given}"));
        return given.into();
    }
    if !io::stdin().is_terminal() {
        terminal::warning(
            "the dialog is cancelled, because there is no terminal to ask on; pass --answer",
        );
        return Answer::Cancel;
    }
    while let Ok(Some(line)) = input::read_line("? ").await {
        match parse(&dialog, &line) {
            Some(answer) => return answer,
            None => {
                terminal::warning("type an option's number or label, or press Ctrl-D to cancel")
            }
        }
    }
    Answer::Cancel
}

/// The question, with a numbered line for each option.
pub(crate) fn describe(dialog: &Dialog) -> String {
    let options =
        dialog
            .options
            .iter()
            .zip(1..)
            .map(|(option, number)| match option.description.as_str() {
                "" => format!("  {number}. {}", option.label),
                description => format!("  {number}. {}: {description}", option.label),
            });
    let suggestion =
        (!dialog.suggestion.is_empty()).then(|| format!("  (suggested: {})", dialog.suggestion));
    let lines = [dialog.question.clone(), dialog.context.clone()]
        .into_iter()
        .chain(options)
        .chain(suggestion);
    lines
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join("\n")
}

/// Reads what the user typed: labels, the numbers of options, free text, or nothing for the
/// suggestion. Gives `None` if that does not fit the dialog.
pub(crate) fn parse(dialog: &Dialog, line: &str) -> Option<Answer> {
    let line = if line.trim().is_empty() {
        &dialog.suggestion
    } else {
        line
    };
    let numbered = |number: &str| {
        let index = number.trim().parse::<usize>().ok()?.checked_sub(1)?;
        Some(dialog.options.get(index)?.label.clone())
    };
    let by_label = Some(Answer::Options(vec![line.to_owned()]));
    let by_number = line
        .split(',')
        .map(numbered)
        .collect::<Option<_>>()
        .map(Answer::Options);
    [by_label, by_number, Some(line.into())]
        .into_iter()
        .flatten()
        .find(|answer| dialog.accepts(answer))
}
