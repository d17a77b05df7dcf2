//! The error for a bad file: one line that names the file, the problem and the fix.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A file is missing, malformed or cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}; {fix}")]
pub struct FileError {
    pub path: PathBuf,
    pub problem: String,
    pub fix: String,
}

impl FileError {
    /// Creates an error about `path`, and folds `problem` onto one line.
    pub fn new(path: &Path, problem: impl Display, fix: impl Display) -> Self {
        let problem = problem.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { path: path.into(), problem, fix: fix.to_string() }
    }

    /// Creates the error for a file whose format version this program does not know.
    pub fn version(path: &Path, found: impl Display) -> Self {
        let problem = format!("its format is version {found}, and this program reads version 1");
        Self::new(path, problem, "use the HYDRA release that wrote it, or a later one")
    }
}
