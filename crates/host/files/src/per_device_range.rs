//! Describes where a device's own bytes, such as its calibration, lie in a region.

use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::FileError;

/// A byte range of a region whose contents differ from device to device.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerDeviceRange {
    /// The name has the form `pd/name`.
    pub name: String,
    pub start: u64,
    /// The address just past the range.
    pub end: u64,
    /// Whether a shorter file is padded with zeros, as it is for a whole memory region.
    pub padded: bool,
    /// Whether the boot loader puts the bytes in place. If not, they are self-loaded.
    pub placed: bool,
}

impl PerDeviceRange {
    pub fn size(&self) -> usize {
        (self.end - self.start) as usize
    }

    /// Reads one device's bytes for this range, and checks their size.
    pub fn read(&self, path: &Path) -> Result<Vec<u8>, FileError> {
        let fix = format!("give the file with this device's {}", self.name);
        let mut bytes = crate::read(path, 64 << 20, &fix)?;
        let is_too_short = bytes.is_empty() || (bytes.len() < self.size() && !self.padded);
        if is_too_short || bytes.len() > self.size() {
            let problem =
                format!("it has {} bytes, and {} has {}", bytes.len(), self.name, self.size());
            return Err(FileError::new(path, problem, fix));
        }
        bytes.resize(self.size(), 0);
        Ok(bytes)
    }
}
