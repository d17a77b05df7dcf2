//! What a release checks of each domain's live state, and the names by which it reports an anomaly.

use std::collections::BTreeMap;
use std::fmt::Write;

use serde::{Deserialize, Serialize};

/// A domain whose live state the inspector checks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inspected {
    pub pd: String,
    pub thread: ThreadCheck,
    /// Whether the program says where its code pointers are.
    pub has_types: bool,
    /// The number of code pointers in the program's variables.
    pub code_pointers: u64,
    /// The number of pointers in its variables that are followed to further code pointers.
    pub followed_pointers: u64,
    /// The number of the user's rules for its data.
    pub rules: u64,
    /// The name of each step on the way to a field, by the number that an anomaly record has for it.
    /// `[]` stands for an index, and `->` for a pointer.
    pub fields: Vec<String>,
    pub lines: Lines,
}

/// How much of a thread is checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ThreadCheck {
    #[default]
    Nothing,
    ProgramCounter,
    Stack,
}

/// A program's line table. It is kept as text, which is parsed only to report an anomaly.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lines {
    files: Vec<String>,
    /// For each run of instructions: its distance from the last, its file's index and its line.
    /// Line 0 means that the place is not known.
    runs: String,
}

impl Inspected {
    /// Returns what is checked, as a phrase.
    pub fn coverage(&self) -> String {
        let thread = match self.thread {
            ThreadCheck::Nothing => None,
            ThreadCheck::ProgramCounter => Some("program counter".into()),
            ThreadCheck::Stack => Some("call stack".into()),
        };
        let count = |number: u64, noun: &str| {
            format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
        };
        let parts = [
            thread,
            self.has_types.then(|| count(self.code_pointers, "code pointer")),
            (self.followed_pointers > 0)
                .then(|| format!("those behind {}", count(self.followed_pointers, "pointer"))),
            (self.rules > 0).then(|| count(self.rules, "rule")),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        if parts.is_empty() { "nothing".into() } else { parts.join(", ") }
    }
}

impl Lines {
    /// Encodes the file and line from each address on.
    pub fn new(places: BTreeMap<u64, Option<(&str, u64)>>) -> Self {
        let mut places = Vec::from_iter(places);
        places.dedup_by_key(|(_, place)| *place);
        let mut files =
            Vec::from_iter(places.iter().filter_map(|(_, place)| Some(place.as_ref()?.0)));
        files.sort_unstable();
        files.dedup();
        let mut runs = String::new();
        let mut last = 0;
        for (address, place) in places {
            let (file, line) = place.unwrap_or_default();
            let file = files.binary_search(&file).unwrap_or_default();
            write!(runs, "{} {file} {line},", address - last).expect("a string takes any text");
            last = address;
        }
        Self { files: files.into_iter().map(Into::into).collect(), runs }
    }

    /// Returns the file and the line of an instruction.
    pub fn at(&self, address: u64) -> Option<(&str, u64)> {
        let mut start = 0_u64;
        let runs = self.runs.split_terminator(',').map_while(|run| {
            let mut numbers = run.split(' ').map(|number| number.parse::<u64>().ok());
            start = start.checked_add(numbers.next()??).filter(|start| *start <= address)?;
            Some((numbers.next()??, numbers.next()??))
        });
        let (file, line) = runs.last().filter(|(_, line)| *line != 0)?;
        Some((self.files.get(file as usize)?, line))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_address_has_the_line_of_the_run_that_it_lies_in() {
        let places =
            [(16, Some(("b.c", 7))), (20, Some(("b.c", 7))), (24, Some(("a.h", 2))), (32, None)];
        let lines = Lines::new(places.into());
        let found = [15, 16, 23, 24, 31, 32].map(|address| lines.at(address));
        assert_eq!(found, [None, places[0].1, places[0].1, places[2].1, places[2].1, None]);
    }
}
