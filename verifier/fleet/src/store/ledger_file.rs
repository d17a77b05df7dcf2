//! The ledger's mirror in a file, which outlasts the database's loss and a return to a backup.
//!
//! Each line has a version, the fleet's name, the database's name, a change as JSON, and the
//! entry's id. Lines are only added, so the file ends with the latest id, which is quick to read.

use std::fs::File;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::{files, key_digest};
use crate::model::LedgerEntry;

const ID_DIGITS: usize = 32;

#[derive(Clone)]
pub struct LedgerFile {
    path: PathBuf,
    /// Tells apart the databases on servers that share one key file, and so one mirror.
    database: String,
}

pub enum LedgerLine {
    /// An entry of the fleet that was asked for.
    Entry {
        entry: LedgerEntry,
        /// Whether this database wrote the entry, as opposed to another copy of the fleet.
        is_own: bool,
    },
    /// A line that is damaged, or that a crash cut short.
    Unreadable,
}

impl LedgerFile {
    /// Returns the mirror beside an SQLite file, or beside the key file of a database on `server`.
    pub fn beside(file: &Path, server: Option<&str>) -> Self {
        let path = files::beside(&file.canonicalize().unwrap_or(file.into()), "-ledger");
        let database = server.map(|server| hex::encode(&key_digest(server.as_bytes())[..8]));
        Self { path, database: database.unwrap_or("file".into()) }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn read_with<T: Default>(&self, read: impl FnOnce(File) -> io::Result<T>) -> Result<T> {
        match File::open(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
            file => file.and_then(read),
        }
        .with_context(|| format!("{}: cannot read it", self.path.display()))
    }

    /// Returns the end of the last line, which is that entry's id unless the line was cut short.
    pub fn last_id(&self) -> Result<Option<String>> {
        self.read_with(|file| {
            let mut id = [0; ID_DIGITS];
            if let Some(offset) = file.metadata()?.len().checked_sub(ID_DIGITS as u64) {
                file.read_exact_at(&mut id, offset)?;
            }
            Ok(hex::decode(id).ok().map(hex::encode))
        })
    }

    /// Returns all lines but those of other fleets, in order.
    pub fn read(&self, fleet: &str) -> Result<Vec<LedgerLine>> {
        self.read_with(|file| {
            let mut lines = Vec::new();
            for line in BufReader::new(file).split(b'\n') {
                let line = line?;
                match parse(&line) {
                    Some((of, database, entry)) if of == fleet => {
                        lines.push(LedgerLine::Entry { entry, is_own: database == self.database })
                    }
                    None if !line.is_empty() => lines.push(LedgerLine::Unreadable),
                    _ => {}
                }
            }
            Ok(lines)
        })
    }

    pub fn add(&self, fleet: &str, entries: &[LedgerEntry]) -> Result<()> {
        let mut text = String::new();
        for LedgerEntry { id, change } in entries {
            text +=
                &format!("\nv1 {fleet} {} {} {id}", self.database, serde_json::to_string(change)?);
        }
        files::append(&self.path, &text).with_context(|| files::cannot_write(&self.path))
    }
}

/// Returns a line's fleet, database and entry.
fn parse(line: &[u8]) -> Option<(&str, &str, LedgerEntry)> {
    let (fleet, rest) = str::from_utf8(line).ok()?.strip_prefix("v1 ")?.split_once(' ')?;
    let (database, rest) = rest.split_once(' ')?;
    let (change, id) = rest.rsplit_once(' ').filter(|(_, id)| id.len() == ID_DIGITS)?;
    let entry = LedgerEntry { id: id.into(), change: serde_json::from_str(change).ok()? };
    Some((fleet, database, entry))
}

impl LedgerLine {
    pub fn entry(&self) -> Option<&LedgerEntry> {
        match self {
            Self::Entry { entry, .. } => Some(entry),
            Self::Unreadable => None,
        }
    }
}
