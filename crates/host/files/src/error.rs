//! One line that names the file, the problem and the fix.

use std::fmt::Display;
use std::path::{Path, PathBuf};

/// A file is missing, malformed or cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}; {fix}")]
pub struct FileError {
    /// The file.
    pub path: PathBuf,
    /// What is wrong with it.
    pub problem: String,
    /// What to do about it.
    pub fix: String,
}

impl FileError {
    /// An error about `path`, kept to one line.
    pub fn new(path: &Path, problem: impl Display, fix: impl Display) -> Self {
        let problem = problem.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        Self { path: path.into(), problem, fix: fix.to_string() }
    }

    /// The file is of a format version that this release does not know.
    pub fn version(path: &Path, found: impl Display) -> Self {
        let problem = format!("its format is version {found}, and this program reads version 1");
        Self::new(path, problem, "use the HYDRA release that wrote it, or a later one")
    }
}
