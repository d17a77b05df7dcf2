//! Checks and compares the names and notes that operators type.

use std::collections::HashMap;

use anyhow::{Result, ensure};
use hydra_files::typed::is_terminal_control;
use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

pub const DEFAULT_GROUP: &str = "default";

/// Checks the name of a group or a release, which may be any short line of text.
pub fn name(text: &str) -> Result<String> {
    ensure!(!hydra_files::key::could_be_in(text), "that name looks like a key");
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    let fits = (1..=64).contains(&text.chars().count()) && !text.contains(is_terminal_control);
    ensure!(fits, "a name has 1 to 64 printable characters");
    ensure!(!text.contains(char::REPLACEMENT_CHARACTER), "that name is not in UTF-8");
    Ok(text)
}

/// Returns the form in which names are compared, so that neither the case of ASCII letters nor the
/// encoding of accents matters.
pub fn folded(name: &str) -> String {
    match name.trim() {
        name if name.is_ascii() => name.to_ascii_lowercase(),
        name => name.nfc().map(|c| c.to_ascii_lowercase()).collect(),
    }
}

/// Finds values by their names as operators type them, for a command that looks up very many.
///
/// An exact match comes first, because an older fleet may have two names that differ only in how an
/// accent is encoded.
#[derive(Default)]
pub struct NameIndex {
    exact: HashMap<String, String>,
    folded: HashMap<String, String>,
}

impl NameIndex {
    pub fn new<'a>(entries: impl Iterator<Item = (&'a str, String)>) -> Self {
        let mut index = Self::default();
        entries.for_each(|(name, value)| index.add(name, value));
        index
    }

    pub fn add(&mut self, name: &str, value: String) {
        self.folded.entry(folded(name)).or_insert_with(|| value.clone());
        self.exact.insert(name.into(), value);
    }

    pub fn find(&self, typed: &str) -> Option<&str> {
        self.exact.get(typed).or_else(|| self.folded.get(&folded(typed))).map(String::as_str)
    }
}

/// Cleans up and checks a note that an operator writes for the history.
pub fn note(text: &str) -> Result<String> {
    let text = text.replace(|c: char| is_terminal_control(c) && !c.is_whitespace(), "");
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    ensure!((1..=2000).contains(&text.chars().count()), "a note has 1 to 2,000 characters");
    Ok(text)
}

/// Returns the word by which JSON spells an enum variant without fields.
pub fn word(variant: impl Serialize) -> String {
    let value = serde_json::to_value(variant).unwrap_or_default();
    value.as_str().unwrap_or_default().into()
}
