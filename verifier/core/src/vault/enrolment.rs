//! Records which vault belongs to a device.
//!
//! Whoever has a device's key can answer in its place, but cannot sign with its vault's key. So a
//! verifier enrols that key once, and gives secrets only to a vault that proves that it has it.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use hydra_files::{FileError, Visibility};
use serde::Deserialize;
use sha2::{Digest, Sha256};

const FIX: &str = "restore it, or write it again with `secret --accept-vault`";

/// A vault's fingerprint: the first half of the SHA-256 of its evidence key in DER.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 16]);

/// The file beside a device file that names the device's vault.
pub struct EnrolmentFile(PathBuf);

/// The file's fields besides `version`, which `read_toml` checks.
#[derive(Deserialize)]
struct Fields {
    fingerprint: String,
}

impl Fingerprint {
    /// Computes the fingerprint of a `SubjectPublicKeyInfo` in DER.
    pub fn of(public_key: &[u8]) -> Self {
        let digest = Sha256::digest(public_key);
        Self(std::array::from_fn(|index| digest[index]))
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&hex::encode(self.0))
    }
}

impl FromStr for Fingerprint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut bytes = [0; _];
        hex::decode_to_slice(text.trim(), &mut bytes)
            .map(|()| Self(bytes))
            .map_err(|_| "a vault's fingerprint has 32 hex digits")
    }
}

impl EnrolmentFile {
    /// Names the file that goes with a device file: `device.vault` for `device.toml`.
    pub fn beside(device_file: &Path) -> Self {
        Self(device_file.with_extension("vault"))
    }

    /// Reads the enrolled vault's fingerprint, or returns `None` if there is no file yet.
    pub fn load(&self) -> Result<Option<Fingerprint>, FileError> {
        // Only a missing file means "not enrolled". Any other failure is reported below.
        if self.0.try_exists().is_ok_and(|exists| !exists) {
            return Ok(None);
        }
        let fields: Fields = hydra_files::read_toml(&self.0, FIX)?;
        fields.fingerprint.parse().map(Some).map_err(|why| FileError::new(&self.0, why, FIX))
    }

    /// Enrols a vault, in place of any other.
    pub fn save(&self, vault: Fingerprint) -> Result<(), FileError> {
        let text = format!("version = 1\nfingerprint = \"{vault}\"\n");
        hydra_files::replace(&self.0, text.as_bytes(), Visibility::Public)
    }
}
