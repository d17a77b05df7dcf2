//! Bounded reads of files as people save them, and writes that never leave half a file.

use std::fs::{File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;
use zeroize::Zeroizing;

use crate::FileError;

/// The size limit for text files. No valid one comes near it.
const TEXT_LIMIT: u64 = 1 << 20;

/// Reads a whole file of at most `limit` bytes. `fix` goes into any error.
pub fn read(path: &Path, limit: u64, fix: &str) -> Result<Vec<u8>, FileError> {
    let unreadable = |error| FileError::new(path, format!("cannot read it: {error}"), fix);
    let file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    let mut bytes = Vec::new();
    if size <= limit {
        check_memory(size)
            .map_err(|problem| FileError::new(path, problem, "raise the limit on memory"))?;
        bytes.reserve_exact(size as usize);
        // A pipe or a device has no size in advance, so the read itself is limited too.
        file.take(limit + 1).read_to_end(&mut bytes).map_err(unreadable)?;
    }
    if size.max(bytes.len() as u64) > limit {
        return Err(FileError::new(path, format!("it is over {}", exact_size(limit)), fix));
    }
    Ok(bytes)
}

/// Formats a limit in the largest unit that gives it exactly.
fn exact_size(bytes: u64) -> String {
    let units = [("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)];
    let fitting = units.into_iter().find(|(_, size)| bytes.is_multiple_of(*size));
    let (unit, size) = fitting.unwrap_or(("bytes", 1));
    format!("{} {unit}", bytes / size)
}

/// Fails unless this much more memory can be allocated. A failed allocation would abort.
pub fn check_memory(bytes: u64) -> Result<(), String> {
    let mut trial = Vec::<u8>::new();
    let reserved = trial.try_reserve_exact(bytes.try_into().unwrap_or(usize::MAX));
    // The optimiser would otherwise remove an allocation that is never used.
    std::hint::black_box(&mut trial);
    let mib = bytes.div_ceil(1 << 20);
    reserved.map_err(|_| {
        format!("reading it takes another {mib} MiB of memory, which this program cannot get")
    })
}

/// Reads text in UTF-8 or UTF-16, with any line ends. Blanks at the ends of lines are dropped, and
/// lines keep their numbers.
pub fn read_text(path: &Path, fix: &str) -> Result<Zeroizing<String>, FileError> {
    read_text_up_to(path, TEXT_LIMIT, fix)
}

pub(crate) fn read_text_up_to(
    path: &Path,
    limit: u64,
    fix: &str,
) -> Result<Zeroizing<String>, FileError> {
    let bytes = Zeroizing::new(read(path, limit, fix)?);
    // A byte-order mark selects UTF-16. Bad bytes become U+FFFD, so an accent that an old editor
    // saved in a comment does no harm.
    let decoded = Zeroizing::new(encoding_rs::UTF_8.decode(&bytes).0.into_owned());
    let mut text = Zeroizing::new(String::with_capacity(decoded.len() + 1));
    for line in decoded.lines() {
        for line in line.trim_end().split('\r') {
            text.extend(line.trim_end().chars().map(|c| if c == '\u{a0}' { ' ' } else { c }));
            text.push('\n');
        }
    }
    Ok(text)
}

/// Reads a TOML file whose `version` is 1. Errors quote no line, in case the file is a key.
pub fn read_toml<T: DeserializeOwned>(path: &Path, fix: &str) -> Result<T, FileError> {
    let text = read_text(path, fix)?;
    let malformed = |error: toml::de::Error| {
        let problem = match error.span().filter(|span| span.end > 0) {
            Some(span) => {
                let line = text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
                format!("line {line}: {}", error.message())
            }
            None => error.message().to_owned(),
        };
        FileError::new(path, problem, fix)
    };
    // A later version may have other fields, so the version is checked first.
    match text.parse::<toml::Table>().map_err(malformed)?.get("version") {
        Some(toml::Value::Integer(version)) if *version != 1 => {
            Err(FileError::version(path, version))
        }
        _ => toml::from_str(&text).map_err(malformed),
    }
}

/// Who may read a new file.
#[derive(Clone, Copy)]
pub enum Visibility {
    /// Only the owner, because the file holds a key.
    Secret,
    /// Whoever the umask allows.
    Public,
}

/// Writes a file, replacing any old one in a single step.
pub fn replace(path: &Path, bytes: &[u8], visibility: Visibility) -> Result<(), FileError> {
    let persisted = stage(path, bytes, visibility).and_then(|file| Ok(file.persist(path)?));
    persisted.map(drop).map_err(|error| unwritable(path, error))
}

/// Replaces files that go together. None is replaced until all have been written in full.
pub fn replace_all(files: &[(PathBuf, Vec<u8>)], visibility: Visibility) -> Result<(), FileError> {
    let mut staged = Vec::new();
    for (path, bytes) in files {
        let file = stage(path, bytes, visibility).map_err(|error| unwritable(path, error))?;
        staged.push((path, file));
    }
    staged.into_iter().try_for_each(|(path, file)| {
        file.persist(path).map(drop).map_err(|failure| unwritable(path, failure.error))
    })
}

/// Writes a file in a single step, unless it exists already.
pub fn create(path: &Path, bytes: &[u8], visibility: Visibility) -> Result<(), FileError> {
    match stage(path, bytes, visibility).and_then(|file| Ok(file.persist_noclobber(path)?)) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(unwritable(path, error)),
        _ => Ok(()),
    }
}

fn stage(path: &Path, bytes: &[u8], visibility: Visibility) -> io::Result<NamedTempFile> {
    let mode = match visibility {
        Visibility::Secret => 0o600,
        Visibility::Public => 0o666,
    };
    let mut file = tempfile::Builder::new()
        .permissions(Permissions::from_mode(mode))
        .tempfile_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().sync_all()?;
    Ok(file)
}

fn unwritable(path: &Path, error: io::Error) -> FileError {
    let fix = "check that its folder exists, is writable and has room";
    FileError::new(path, format!("cannot write it: {error}"), fix)
}
