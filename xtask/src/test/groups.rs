//! The named groups of tests in `tests/groups.toml`, and the filter `ONLY`.

use std::collections::BTreeSet;
use std::fs;

use anyhow::{Context, Result, ensure};

use super::catalog::Test;

const FILE: &str = "tests/groups.toml";

/// The names of some tests.
pub type Group = BTreeSet<String>;

/// Returns the tests of a group. Each entry must be the whole name of a test, a module or a binary.
pub fn load(name: &str, tests: &[Test]) -> Result<Group> {
    let table: toml::Table = fs::read_to_string(FILE).context(FILE)?.parse().context(FILE)?;
    let entries = table.get(name).and_then(toml::Value::as_array);
    let entries = entries.with_context(|| format!("{FILE} has no list `{name}`"))?;
    let covers = |entry: &str, test: &str| test == entry || test.starts_with(&format!("{entry}::"));
    select(entries.iter().filter_map(toml::Value::as_str), tests.iter(), covers).context(FILE)
}

/// Returns the tests that have any of these words in their names.
pub fn with_words<'a>(
    words: &[String],
    tests: impl Iterator<Item = &'a Test> + Clone,
) -> Result<Group> {
    select(words.iter().map(String::as_str), tests, |word, test| test.contains(word))
        .context("ONLY")
}

/// A pattern that matches nothing is an error, because a typing slip would otherwise pass.
fn select<'a, 'b>(
    patterns: impl Iterator<Item = &'a str>,
    tests: impl Iterator<Item = &'b Test> + Clone,
    matches: impl Fn(&str, &str) -> bool,
) -> Result<Group> {
    let mut group = Group::new();
    for pattern in patterns {
        let mut names = tests
            .clone()
            .map(|test| test.name.clone())
            .filter(|name| matches(pattern, name))
            .peekable();
        ensure!(names.peek().is_some(), "`{pattern}` matches no test of this job");
        group.extend(names);
    }
    Ok(group)
}
