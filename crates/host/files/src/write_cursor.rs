//! Remembers which of a device's writes to measured memory a verifier has already seen.
//!
//! A device numbers its attestations within a boot, and notes for each page the latest one that
//! found the page written. A write is new to a verifier if its number is above the cursor's.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::{FileError, Region, Visibility};

/// One verifier's place in one device's record of writes: for each region, the number of its last
/// incremental attestation, the kind that rehashes only written pages. The default has seen none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WriteCursor {
    version: u32,
    boot_id: String,
    /// The attestation numbers, by `pd/region`, where `pd` is the protection domain's name.
    regions: Sequences,
    /// The regions with an acknowledged unexpected write, each with the number of the attestation
    /// that first found the latest such write. A write is acknowledged once it has been shown to a
    /// person or stored. The entry stays so that `heal` knows which domains to restart.
    #[serde(default, skip_serializing_if = "Sequences::is_empty")]
    acknowledged: Sequences,
}

/// A map of attestation numbers. A sorted list saves memory in a watcher of many devices.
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

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn set(&mut self, name: &str, sequence: u64) {
        match self.place(name) {
            Ok(place) => self.0[place].1 = sequence,
            Err(place) => {
                self.0.reserve_exact(1);
                self.0.insert(place, (name.into(), sequence));
            }
        }
    }
}

impl Default for WriteCursor {
    fn default() -> Self {
        Self {
            version: 1,
            boot_id: String::new(),
            regions: Sequences::default(),
            acknowledged: Sequences::default(),
        }
    }
}

impl WriteCursor {
    /// Reads the file. If there is none, nothing has been seen yet.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let fix = "delete it, and every write since the device booted will be reported again";
        if path.exists() { crate::read_toml(path, fix) } else { Ok(Self::default()) }
    }

    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        let text = toml::to_string(self).expect("names and numbers are valid TOML");
        crate::replace(path, text.as_bytes(), Visibility::Public)
    }

    /// Returns whether the cursor has seen a boot, and that boot is not this one.
    pub fn is_from_other_boot(&self, boot_id: &str) -> bool {
        !self.boot_id.is_empty() && self.boot_id != boot_id
    }

    /// Returns the number of a region's last attestation in this boot, or zero.
    pub fn last(&self, boot_id: &str, region: &Region) -> u64 {
        let place = self
            .regions
            .place(&region.to_string())
            .ok()
            .filter(|_| !self.is_from_other_boot(boot_id));
        place.map_or(0, |place| self.regions.0[place].1)
    }

    /// Returns whether the cursor has seen any measurement of this boot.
    pub fn is_of(&self, boot_id: &str) -> bool {
        self.boot_id == boot_id
    }

    /// Moves a region on to an attestation whose writes have all been seen.
    pub fn record(&mut self, boot_id: &str, region: &Region, sequence: u64) {
        self.enter(boot_id);
        self.regions.set(&region.to_string(), sequence);
    }

    /// Acknowledges an unexpected write to a region, which attestation `found_by` first found.
    pub fn acknowledge(&mut self, boot_id: &str, region: &Region, found_by: u64) {
        self.enter(boot_id);
        self.acknowledged.set(&region.to_string(), found_by);
    }

    /// Returns what [`Self::acknowledge`] has noted in this boot, by `pd/region`.
    pub fn acknowledged<'a>(
        &'a self,
        boot_id: &str,
    ) -> impl Iterator<Item = (&'a str, u64)> + use<'a> {
        let all = if self.is_of(boot_id) { &self.acknowledged.0[..] } else { &[] };
        all.iter().map(|(name, found_by)| (&**name, *found_by))
    }

    /// Takes over all that a later cursor has recorded.
    pub fn advance_to(&mut self, later: &Self) {
        if later.boot_id.is_empty() {
            return;
        }
        self.enter(&later.boot_id);
        later.regions.0.iter().for_each(|(name, sequence)| self.regions.set(name, *sequence));
        later.acknowledged.0.iter().for_each(|(name, by)| self.acknowledged.set(name, *by));
    }

    /// Forgets everything if the cursor is from another boot.
    fn enter(&mut self, boot_id: &str) {
        if !self.is_of(boot_id) {
            *self = Self { boot_id: boot_id.into(), ..Self::default() };
        }
    }
}
