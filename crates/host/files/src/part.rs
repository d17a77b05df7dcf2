//! The place in a region for bytes that differ from device to device.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::FileError;

/// A part of a region that each device has its own bytes for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Part {
    /// Its domain and its own name, as `pd/name`.
    pub name: String,
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Whether a shorter file is padded with zeros. It is for a memory region, which is whole pages.
    pub padded: bool,
    /// Whether the image's loader puts the bytes in place. If not, the application does.
    pub placed: bool,
}

impl Part {
    /// Its length.
    pub fn size(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Reads a device's bytes for it.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>, FileError> {
        let fix = format!("give the file with this device's {}", self.name);
        let mut bytes = crate::read(path, 64 << 20, &fix)?;
        if bytes.is_empty()
            || bytes.len() > self.size()
            || (bytes.len() < self.size() && !self.padded)
        {
            let problem =
                format!("it has {} bytes, and {} has {}", bytes.len(), self.name, self.size());
            return Err(FileError::new(path, problem, fix));
        }
        bytes.resize(self.size(), 0);
        Ok(bytes)
    }
}
