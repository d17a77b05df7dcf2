//! Sets up the watcher's log, in a file or on standard error.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tracing::Level;
use tracing_subscriber::fmt::writer::OptionalWriter;

fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

/// Logs to `file`, or else to standard error. A line that cannot be written is dropped.
pub fn start(level: Level, file: Option<PathBuf>) -> Result<()> {
    let log = tracing_subscriber::fmt()
        .log_internal_errors(false)
        .with_target(false)
        .with_max_level(level);
    match file {
        Some(path) => {
            open(&path).with_context(|| format!("{}: cannot write it", path.display()))?;
            // The file is opened for each line, so that it can be rotated with or without a signal.
            log.with_writer(move || OptionalWriter::from(open(&path).ok())).init();
        }
        None => log.with_writer(io::stderr).init(),
    }
    Ok(())
}
