//! Reads lists of devices from CSV files, in the many forms in which spreadsheets save them.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use csv::{Position, ReaderBuilder, StringRecord, Trim};

use crate::FileError;

/// The size limit for a file: enough for [`MOST_ROWS`] rows with a key and a path in each.
const LIMIT: u64 = 64 << 20;
const MOST_ROWS: usize = 250_000;

/// A spreadsheet's 16,384 columns fit, even if it saves them all.
const LONGEST_ROW: usize = 64 << 10;

/// The heading row must be among this many rows from the top.
const MOST_TITLE_ROWS: usize = 1000;

/// A row that is not blank.
pub struct Row {
    path: Arc<Path>,
    /// The line of the file that the row starts on.
    pub line: u64,
    cells: Vec<(&'static str, String)>,
}

impl Row {
    /// Returns the cell in a column, unless it is empty.
    pub fn get(&self, column: &str) -> Option<&str> {
        let found = self.cells.iter().find(|(name, cell)| *name == column && !cell.is_empty());
        found.map(|(_, cell)| cell.as_str())
    }

    /// Parses the cell in a column, unless it is empty.
    pub fn parse<T: std::str::FromStr<Err: Display>>(
        &self,
        column: &str,
    ) -> Result<Option<T>, FileError> {
        let parsed = self.get(column).map(str::parse).transpose();
        parsed.map_err(|error| self.error(format!("{column}: {error}")))
    }

    /// Creates an error that names this row's file and line.
    pub fn error(&self, problem: impl Display) -> FileError {
        let problem = format!("line {}: {problem}", self.line);
        FileError::new(&self.path, problem, "fix that row, and run this again")
    }
}

/// Reads the rows below the heading, which is the first row that has the first of `columns`.
///
/// Commas, semicolons and tabs may separate cells. Headings may differ in letter case, spaces and
/// punctuation. Unknown headings are returned too, so that a misspelt one can be pointed out.
pub fn read(path: &Path, columns: &[&'static str]) -> Result<(Vec<Row>, Vec<String>), FileError> {
    let fix =
        format!("save it as CSV, with a heading row that has some of: {}", columns.join(", "));
    let text = crate::io::read_text_up_to(path, LIMIT, &fix)?;
    if let Some(index) = text.lines().position(|line| line.len() > LONGEST_ROW) {
        let problem = format!("line {}: it is over {} KiB", index + 1, LONGEST_ROW >> 10);
        return Err(FileError::new(path, problem, fix));
    }
    let bare_columns: Vec<_> = columns.iter().map(|column| (bare(column), *column)).collect();
    let known = |heading: &str| {
        let heading = bare(heading);
        bare_columns.iter().find(|(bare, _)| *bare == heading).map(|(_, column)| *column)
    };
    let table = |delimiter: u8| {
        let mut records = records(&text, delimiter);
        let is_heading =
            |record: &StringRecord| record.iter().any(|cell| known(cell) == Some(columns[0]));
        let (heading, _) = records.by_ref().take(MOST_TITLE_ROWS).find(|(r, _)| is_heading(r))?;
        Some((heading, delimiter, records))
    };
    let tables = [b'\t', b';', b','].into_iter().filter_map(table);
    let Some((heading, delimiter, records)) = tables.max_by_key(|(heading, ..)| heading.len())
    else {
        return Err(FileError::new(path, format!("no row has the heading `{}`", columns[0]), fix));
    };
    let names: Vec<_> = heading.iter().map(known).collect();
    let is_repeated = |column: &&&str| names.iter().filter(|n| **n == Some(column)).count() > 1;
    if let Some(twice) = columns.iter().find(is_repeated) {
        let problem = format!("two columns are headed `{twice}`");
        return Err(FileError::new(path, problem, "remove one"));
    }

    let mut rows = Vec::new();
    let shared = Arc::<Path>::from(path);
    for (record, source) in records {
        let cells =
            names.iter().zip(&record).filter_map(|(name, cell)| Some(((*name)?, cell.into())));
        // A record's position is that of the blank lines before it.
        let blank_lines = source.bytes().take_while(|byte| *byte == b'\n').count();
        let line = record.position().map_or(0, Position::line) + blank_lines as u64;
        let row = Row { path: shared.clone(), line, cells: cells.collect() };
        if has_open_quote(&source[blank_lines..], delimiter.into()) {
            return Err(row.error("a quotation mark is never closed"));
        } else if record.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            return Err(row.error("it has more cells than the heading"));
        } else if record.iter().any(|cell| !cell.is_empty()) && record != heading {
            rows.push(row);
        }
        if rows.len() > MOST_ROWS {
            return Err(FileError::new(path, format!("it has over {MOST_ROWS} rows"), "split it"));
        }
    }
    if rows.is_empty() {
        let problem = "it has no row below the heading";
        return Err(FileError::new(path, problem, "add one for each device"));
    }
    let ignored = heading.iter().filter(|cell| !cell.is_empty() && known(cell).is_none());
    Ok((rows, ignored.map(Into::into).collect()))
}

/// Returns each record, with the text that it was read from.
fn records(text: &str, delimiter: u8) -> impl Iterator<Item = (StringRecord, &str)> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
    let mut reader = builder.from_reader(text.as_bytes());
    std::iter::from_fn(move || {
        let start = reader.position().byte() as usize;
        let mut record = StringRecord::new();
        reader.read_record(&mut record).ok()?.then_some(())?;
        Some((record, &text[start..reader.position().byte() as usize]))
    })
}

/// Returns whether a record swallowed later lines because a cell starts with a stray quote.
///
/// The CSV reader lets such a cell run on to the next mark, or to the end of the file. A cell that
/// is meant to have several lines ends with its closing mark.
fn has_open_quote(mut source: &str, delimiter: char) -> bool {
    loop {
        if let Some(quoted) = source.strip_prefix('"') {
            let mut marks = quoted.match_indices('"').map(|(index, _)| index).peekable();
            let end = loop {
                let Some(mark) = marks.next() else { return true };
                if marks.next_if_eq(&(mark + 1)).is_none() {
                    break mark;
                }
            };
            source = quoted[end + 1..].trim_start_matches(' ');
            if quoted[..end].contains('\n') && !source.starts_with([delimiter, '\n']) {
                return true;
            }
        }
        let Some((_, rest)) = source.split_once(delimiter) else { return false };
        source = rest;
    }
}

fn bare(heading: &str) -> String {
    heading.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rows(text: &str) -> Result<Vec<String>, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let (rows, _) = read(file.path(), &["id", "check-in"]).map_err(|error| error.problem)?;
        let line =
            |row: &Row| format!("{} {:?} {:?}", row.line, row.get("id"), row.get("check-in"));
        Ok(rows.iter().map(line).collect())
    }

    #[test]
    fn a_spreadsheets_habits_change_nothing() {
        let saved = "\u{feff}Pumps, hall 3;;\r\n;;\r\nNote; Check In ;ID\r\n\"a;\r\nb\";x; p1 \r\n;;\r\n\r\n;;p2;\r\n";
        assert_eq!(rows(saved).unwrap(), [r#"4 Some("p1") Some("x")"#, r#"8 Some("p2") None"#]);
        let quoted = "id,note\np1,\"a \"\"b\"\"\nc\"\np2,6\" pipe\np3,\"big\" one";
        assert_eq!(rows(quoted).unwrap().len(), 3);
        assert_eq!(rows("id\tcheck_in\np1\tx").unwrap(), [r#"2 Some("p1") Some("x")"#]);
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for (text, problem) in [
            ("name\np1", "no row has the heading `id`"),
            ("id,ID\np1,p2", "two columns are headed `id`"),
            ("id,check-in\n", "it has no row below the heading"),
            ("id,check-in\np1,x,y", "line 2: it has more cells than the heading"),
            ("id,note,check-in\np1,\"5 inch,x\np2,,y", "line 2: a quotation mark is never closed"),
            (
                "id,note\np1,\"6 inch\np2,roof\np3,cellar",
                "line 2: a quotation mark is never closed",
            ),
            ("id,note\np1,x\n\np2,\"6 in\np3,\"8 in", "line 4: a quotation mark is never closed"),
            (&format!("id\n{}", "p\n".repeat(MOST_ROWS + 1)), "it has over 250000 rows"),
            (&format!("id\np{}", ",".repeat(LONGEST_ROW)), "line 2: it is over 64 KiB"),
        ] {
            assert_eq!(rows(text).unwrap_err(), problem);
        }
    }
}
