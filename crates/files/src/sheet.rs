//! CSV as spreadsheets really save it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use csv::{ReaderBuilder, StringRecord, Trim};

use crate::FileError;

/// Enough for a few hundred thousand devices.
const LIMIT: u64 = 64 << 20;

/// A row that is not blank.
pub struct Row {
    path: PathBuf,
    /// The line that it starts on.
    pub line: u64,
    cells: Vec<(&'static str, String)>,
}

impl Row {
    /// The cell in a column, unless it is empty.
    pub fn get(&self, column: &str) -> Option<&str> {
        self.cells
            .iter()
            .find(|(name, cell)| *name == column && !cell.is_empty())
            .map(|(_, c)| &**c)
    }

    /// The same, parsed.
    pub fn parse<T: std::str::FromStr<Err: Display>>(
        &self,
        column: &str,
    ) -> Result<Option<T>, FileError> {
        let parsed = self.get(column).map(str::parse).transpose();
        parsed.map_err(|error| self.error(format!("{column}: {error}")))
    }

    /// An error that names this row.
    pub fn error(&self, problem: impl Display) -> FileError {
        FileError::new(
            &self.path,
            format!("line {}: {problem}", self.line),
            "fix that row, and run this again",
        )
    }
}

/// Reads the rows below the heading, which is the first row that has the first of `columns`.
///
/// Commas, semicolons and tabs all do. Headings may differ in letter case, spaces and punctuation.
/// Columns with other headings are ignored, and returned so that a misspelt one can be pointed out.
pub fn read(path: &Path, columns: &[&'static str]) -> Result<(Vec<Row>, Vec<String>), FileError> {
    let fix =
        format!("save it as CSV, with a heading row that has some of: {}", columns.join(", "));
    let text = crate::io::read_text_up_to(path, LIMIT, &fix)?;
    let known =
        |heading: &str| columns.iter().copied().find(|column| bare(column) == bare(heading));
    let table = |delimiter: u8| {
        let mut reader = ReaderBuilder::new();
        reader.delimiter(delimiter).has_headers(false).flexible(true).trim(Trim::All);
        let mut records = reader.from_reader(text.as_bytes()).into_records().map_while(Result::ok);
        let heading =
            records.find(|record| record.iter().any(|cell| known(cell) == Some(columns[0])))?;
        Some((heading, records))
    };
    let tables = [b'\t', b';', b','].into_iter().filter_map(table);
    let Some((heading, records)) = tables.max_by_key(|(heading, _)| heading.len()) else {
        return Err(FileError::new(path, format!("no row has the heading `{}`", columns[0]), fix));
    };
    let names: Vec<_> = heading.iter().map(known).collect();
    if let Some(twice) =
        columns.iter().find(|c| names.iter().filter(|n| **n == Some(c)).count() > 1)
    {
        return Err(FileError::new(
            path,
            format!("two columns are headed `{twice}`"),
            "remove one",
        ));
    }

    let is_data =
        |record: &StringRecord| record.iter().any(|cell| !cell.is_empty()) && *record != heading;
    let rows = records.filter(is_data).map(|record| {
        let cells =
            names.iter().zip(&record).filter_map(|(name, cell)| Some(((*name)?, cell.into())));
        // A record's position is that of the blank lines before it.
        let (byte, line) = record.position().map_or((0, 0), |at| (at.byte() as usize, at.line()));
        let line = line + text[byte..].bytes().take_while(|byte| *byte == b'\n').count() as u64;
        let row = Row { path: path.into(), line, cells: cells.collect() };
        match record.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            true => Err(row.error("it has more cells than the heading")),
            false
                if record.iter().any(|cell| cell.contains('\n')) && record.len() < names.len() =>
            {
                Err(row.error("a quotation mark is never closed"))
            }
            false => Ok(row),
        }
    });
    let rows: Vec<_> = rows.collect::<Result<_, _>>()?;
    if rows.is_empty() {
        return Err(FileError::new(
            path,
            "it has no row below the heading",
            "add one for each device",
        ));
    }
    let ignored = heading.iter().filter(|cell| !cell.is_empty() && known(cell).is_none());
    Ok((rows, ignored.map(Into::into).collect()))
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
        Ok(rows
            .iter()
            .map(|r| format!("{} {:?} {:?}", r.line, r.get("id"), r.get("check-in")))
            .collect())
    }

    #[test]
    fn a_spreadsheets_habits_change_nothing() {
        let saved = "\u{feff}Pumps, hall 3;;\r\n;;\r\nNote; Check In ;ID\r\n\"a;\r\nb\";x; p1 \r\n;;\r\n\r\n;;p2;\r\n";
        assert_eq!(rows(saved).unwrap(), [r#"4 Some("p1") Some("x")"#, r#"8 Some("p2") None"#]);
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
        ] {
            assert_eq!(rows(text).unwrap_err(), problem);
        }
    }
}
