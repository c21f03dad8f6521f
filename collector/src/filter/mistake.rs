//! A mistake in a filter, shown with carets under it.

use std::ops::Range;

use unicode_width::UnicodeWidthStr;

/// How many characters are shown on each side of a mistake, and of the mistake itself.
const CONTEXT: usize = 48;

#[derive(Debug)]
pub struct Mistake {
    /// In bytes of the filter's text.
    pub span: Range<usize>,
    pub message: String,
}

impl Mistake {
    pub fn new(span: Range<usize>, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { span, message }
    }

    pub fn show(&self, text: &str) -> anyhow::Error {
        let before = text[..self.span.start].chars().rev();
        let before: String = excerpt(before).chars().rev().collect();
        let culprit = excerpt(text[self.span.clone()].chars());
        let after = excerpt(text[self.span.end..].chars());
        let indent = " ".repeat(before.width());
        let carets = "^".repeat(culprit.width().max(1));
        let message = &self.message;
        anyhow::anyhow!(
            "cannot use this filter\n  {before}{culprit}{after}\n  {indent}{carets}\n{message}"
        )
    }
}

fn excerpt(mut characters: impl Iterator<Item = char>) -> String {
    let printable = |it: char| if it.is_control() { ' ' } else { it };
    let mut text: String = characters.by_ref().take(CONTEXT).map(printable).collect();
    if characters.next().is_some() {
        text += "...";
    }
    text
}

/// Says that `word` is none of `names`, and which of them it is closest to.
pub fn unknown(kind: &str, word: &str, names: &[&str]) -> String {
    let word: String = word.chars().take(CONTEXT).collect();
    let distance = |name: &&str| strsim::damerau_levenshtein(&word.to_lowercase(), name);
    let closest = names.iter().copied().min_by_key(distance);
    let guess = closest.filter(|name| distance(name) <= name.len() / 3);
    let guess = guess.map(|name| format!(" Did you mean {name}?"));
    let (guess, names) = (guess.unwrap_or_default(), names.join(", "));
    format!("{word:?} is not {kind}.{guess}\nValid: {names}")
}
