//! How far a verifier has read a device's record of writes.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{FileError, Region, Visibility};

/// One verifier's place in one device's record of writes: for each region, the sequence number of
/// its last incremental measurement. Later writes are new to it. The default has seen nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteCursor {
    version: u32,
    boot_id: String,
    /// The sequence numbers, by `pd/region`.
    regions: Sequences,
}

/// A map in a file. In memory it is a sorted list, since a watcher has one for every device.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Box<str>, u64>", into = "BTreeMap<Box<str>, u64>")]
struct Sequences(Vec<(Box<str>, u64)>);

impl From<BTreeMap<Box<str>, u64>> for Sequences {
    fn from(map: BTreeMap<Box<str>, u64>) -> Self {
        Self(map.into_iter().collect())
    }
}

impl From<Sequences> for BTreeMap<Box<str>, u64> {
    fn from(Sequences(list): Sequences) -> Self {
        list.into_iter().collect()
    }
}

impl Sequences {
    fn place(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by(|(other, _)| (**other).cmp(name))
    }
}

impl Default for WriteCursor {
    fn default() -> Self {
        Self { version: 1, boot_id: String::new(), regions: Sequences::default() }
    }
}

impl WriteCursor {
    /// Reads the file. If there is none, nothing has been seen yet.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let fix = "delete it, and every write since the device booted will be reported again";
        if path.exists() { crate::read_toml(path, fix) } else { Ok(Self::default()) }
    }

    /// Writes the file.
    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let text = toml::to_string(self).expect("names and numbers are valid TOML");
        crate::replace(path, text.as_bytes(), Visibility::Public)
    }

    /// Whether it is from some other boot than this.
    pub fn predate(&self, boot_id: &str) -> bool {
        !self.boot_id.is_empty() && self.boot_id != boot_id
    }

    /// The sequence number for a region in this boot, or zero.
    pub fn last(&self, boot_id: &str, region: &Region) -> u64 {
        let place = self.regions.place(&region.to_string()).ok().filter(|_| !self.predate(boot_id));
        place.map_or(0, |place| self.regions.0[place].1)
    }

    /// Moves on to a measurement whose findings have all been seen.
    pub fn record(&mut self, boot_id: &str, region: &Region, sequence: u64) {
        if self.boot_id != boot_id {
            *self = Self { boot_id: boot_id.into(), ..Self::default() };
        }
        let name = region.to_string();
        match self.regions.place(&name) {
            Ok(place) => self.regions.0[place].1 = sequence,
            Err(place) => {
                self.regions.0.reserve_exact(1);
                self.regions.0.insert(place, (name.into(), sequence));
            }
        }
    }
}
