//! A list of spent keys beside the database, which outlasts both its loss and a return to a backup.
//!
//! Each line has a version, the name of a fleet and a key's digest. Lines are only ever added.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::Path;

use hex::FromHex;

use crate::store::{KeyDigest, files};

pub const SUFFIX: &str = "-revoked";

fn start_of_line(fleet: &str) -> String {
    format!("v1 {fleet} ")
}

/// Returns a fleet's spent keys, and skips any line that a crash cut short.
pub fn read(path: &Path, fleet: &str) -> io::Result<BTreeSet<KeyDigest>> {
    let bytes = match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        read => read?,
    };
    let text = String::from_utf8_lossy(&bytes);
    let start = start_of_line(fleet);
    let digests = text.lines().filter_map(|line| line.strip_prefix(&start));
    Ok(digests.filter_map(|digits| KeyDigest::from_hex(digits).ok()).collect())
}

pub fn add(path: &Path, fleet: &str, keys: &BTreeSet<KeyDigest>) -> io::Result<()> {
    let start = start_of_line(fleet);
    let lines = keys.iter().map(|key| format!("\n{start}{}", hex::encode(key)));
    files::append(path, &lines.collect::<String>())
}
