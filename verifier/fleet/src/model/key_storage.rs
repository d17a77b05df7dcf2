//! How a fleet's keys and secrets are stored.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyStorage {
    /// The keys are encrypted, under a key file that the user has named or copied.
    Encrypted,
    /// The keys are encrypted, under a key file that was made for the user and has no known copy.
    KeyFileNotCopied,
    /// Whoever can read the database or a backup has the keys.
    Clear,
}

/// What a database records about its key file, unless the user names that file in every command.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeySource {
    /// The user has chosen to keep the keys in the clear.
    OptedOut,
    /// The key file that was made for the user. A copy of the database finds it by this record.
    OwnFile {
        host: String,
        /// The file's absolute path on that host.
        path: String,
        /// Whether the user has a copy of the file's present key.
        is_copied: bool,
    },
}

impl KeyStorage {
    /// Returns a warning for the operator, unless the keys are safe from both theft and loss.
    pub fn caution(self) -> Option<&'static str> {
        match self {
            Self::Encrypted => None,
            Self::KeyFileNotCopied => Some(
                "The fleet's key file has no copy, and no backup holds it. Save it on another disk with `keys copy FILE`.",
            ),
            Self::Clear => Some(
                "The fleet's keys and secrets are in the clear, in its database and its backups. See `keys encrypt`.",
            ),
        }
    }
}
