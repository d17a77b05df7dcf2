//! Operations on the files that lie beside a database.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = OsString::from(path);
    name.push(suffix);
    name.into()
}

pub fn folder_of(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    Ok(path.parent().unwrap_or(&path).into())
}

/// Makes the name of a new or renamed `file` survive a power cut.
pub fn sync_folder(file: &Path) -> io::Result<()> {
    File::open(folder_of(file)?)?.sync_all()
}

/// Adds `text` to a file durably. A new file can be read only by its owner.
pub fn append(path: &Path, text: &str) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()
}

pub fn cannot_write(path: &Path) -> String {
    format!("{}: cannot write it", path.display())
}
