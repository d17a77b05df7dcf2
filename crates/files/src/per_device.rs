//! Bytes that differ from device to device, such as calibration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{FileError, Reference};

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

/// One device's bytes for each part, by name.
pub type OwnBytes = BTreeMap<String, Vec<u8>>;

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

impl Reference {
    /// Every per-device part, in order of region and address.
    pub fn parts(&self) -> impl Iterator<Item = &Part> + Clone {
        self.regions().iter().flat_map(|region| &region.per_device)
    }

    /// Reads a device's bytes from the files that `device_file` names.
    pub fn read_own_bytes(
        &self,
        files: &BTreeMap<String, PathBuf>,
        device_file: &Path,
    ) -> Result<OwnBytes, FileError> {
        let read = |part: &Part| {
            let path = files.get(&part.name).ok_or_else(|| {
                let problem = format!(
                    "its release has the per-device bytes {}, and it names no file for them",
                    part.name
                );
                FileError::new(device_file, problem, "provision it again with --update and --data")
            })?;
            Ok((part.name.clone(), part.read(path)?))
        };
        self.parts().map(read).collect()
    }

    /// The reference for one device. `None` if `own` lacks a part, or has it in another size.
    pub fn personalised(&self, own: &OwnBytes) -> Option<Self> {
        let fits =
            |part: &Part| own.get(&part.name).is_some_and(|bytes| bytes.len() == part.size());
        self.parts().all(fits).then(|| {
            self.changed(|regions| {
                for region in regions {
                    for part in &region.per_device {
                        let offsets = region.offsets(part.start..part.end);
                        region.bytes[offsets].copy_from_slice(&own[&part.name]);
                    }
                }
            })
        })
    }

    /// The name and size of the file on the card that holds the placed parts, one after another.
    ///
    /// The name follows from their names and sizes, so no release takes another's layout for its own.
    pub fn placed_file(&self) -> Option<(String, usize)> {
        let placed = self.parts().filter(|part| part.placed);
        let layout: String =
            placed.clone().map(|part| format!("{} {}\n", part.name, part.size())).collect();
        let name = format!("data-{}.bin", hex::encode(&Sha256::digest(layout)[..4]));
        Some((name, placed.map(Part::size).sum())).filter(|(_, size)| *size > 0)
    }
}
