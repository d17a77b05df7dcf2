//! Completes a reference with one device's per-device bytes, such as its calibration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hydra_protocol::PAGE;
use sha2::{Digest, Sha256};

use crate::{FileError, PerDeviceRange, Reference, Visibility};

/// One device's bytes for each per-device range, by the range's name.
pub type PerDeviceBytes = BTreeMap<String, Vec<u8>>;

/// The digests that one device's per-device bytes change in its release's hash trees.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PerDeviceDigests(Vec<(NodeId, hydra_tree::Digest)>);

/// A node's region, level and index. [`PerDeviceDigests`] is sorted by it.
type NodeId = (usize, u8, usize);

impl PerDeviceDigests {
    /// The digests of a device without per-device bytes.
    pub const NONE: Self = Self(Vec::new());
}

/// Returns each range's file, which is named after its bytes so that a change overwrites none.
pub fn part_files(own: &PerDeviceBytes) -> BTreeMap<String, PathBuf> {
    let name = |bytes| format!("part-{}.bin", hex::encode(&Sha256::digest(bytes)[..8]));
    own.iter().map(|(part, bytes)| (part.clone(), name(bytes).into())).collect()
}

impl Reference {
    /// Returns every per-device range, in order of region and address.
    pub fn parts(&self) -> impl Iterator<Item = &PerDeviceRange> + Clone {
        self.regions().iter().flat_map(|region| &region.per_device)
    }

    /// Returns the ranges that the boot loader fills, in the order in which it expects their bytes.
    pub fn placed_parts(&self) -> impl Iterator<Item = &PerDeviceRange> + Clone {
        self.parts().filter(|part| part.placed)
    }

    /// Cuts the bytes that the boot loader is given into their ranges, as far as they reach.
    pub fn split_placed(&self, mut bytes: &[u8]) -> PerDeviceBytes {
        let mut take = |part: &PerDeviceRange| {
            Some((part.name.clone(), bytes.split_off(..part.size())?.to_vec()))
        };
        self.placed_parts().map_while(&mut take).collect()
    }

    /// Writes a device's bytes into its folder: the [`part_files`], and the file for its card.
    /// Returns whether the latter has changed.
    pub fn write_per_device_bytes(
        &self,
        own: &PerDeviceBytes,
        folder: &Path,
    ) -> Result<bool, FileError> {
        for (part, file) in part_files(own) {
            crate::replace(&folder.join(file), &own[&part], Visibility::Public)?;
        }
        let Some((name, _)) = self.placed_file() else { return Ok(false) };
        let path = folder.join(name);
        let bytes = Vec::from_iter(self.placed_parts().flat_map(|part| &own[&part.name]).copied());
        let has_changed = std::fs::read(&path).ok().is_none_or(|old| old != bytes);
        crate::replace(&path, &bytes, Visibility::Public).map(|()| has_changed)
    }

    /// Reads a device's bytes from the files that `device_file` names, except those that are `known`.
    pub fn read_per_device_bytes(
        &self,
        files: &BTreeMap<String, PathBuf>,
        device_file: &Path,
        known: &PerDeviceBytes,
    ) -> Result<PerDeviceBytes, FileError> {
        let read = |part: &PerDeviceRange| {
            let name = &part.name;
            if let Some(bytes) = known.get(name) {
                return Ok((name.clone(), bytes.clone()));
            }
            let problem = format!(
                "its release has the per-device bytes {name}, and it names no file for them"
            );
            let fix =
                "provision it again with --update and --data, or send them with `update --data`";
            let path = files.get(name).ok_or_else(|| FileError::new(device_file, problem, fix))?;
            Ok((name.clone(), part.read(path)?))
        };
        self.parts().map(read).collect()
    }

    /// Returns a copy with one device's bytes, or `None` unless `own` has each range in its size.
    pub fn personalised(&self, own: &PerDeviceBytes) -> Option<Self> {
        self.is_completed_by(own).then_some(())?;
        Some(self.changed(|region| {
            for part in &region.per_device {
                let offsets = region.offsets(part.start..part.end);
                region.bytes[offsets].copy_from_slice(&own[&part.name]);
            }
        }))
    }

    /// Works like [`Self::personalised`], but for the trees alone and without copying the release.
    pub fn per_device_digests(&self, own: &PerDeviceBytes) -> Option<PerDeviceDigests> {
        self.is_completed_by(own).then_some(())?;
        let mut changed = Vec::new();
        let regions = self.regions().iter().zip(self.trees()).enumerate();
        for (number, (region, shared)) in regions.filter(|(_, (r, _))| !r.per_device.is_empty()) {
            let mut pages = BTreeMap::new();
            for part in &region.per_device {
                for (offset, byte) in region.offsets(part.start..part.end).zip(&own[&part.name]) {
                    let shipped = || region.bytes.as_chunks::<PAGE>().0[offset / PAGE].to_vec();
                    pages.entry(offset / PAGE).or_insert_with(shipped)[offset % PAGE] = *byte;
                }
            }
            let mut tree = shared.clone();
            for (page, bytes) in &pages {
                tree.invalidate(*page..page + 1, 0);
                tree.hash_pages(*page, bytes);
            }
            tree.settle();
            for level in 0..=tree.shape.top() {
                let above = pages.keys().map(|page| tree.shape.above(level, *page));
                changed.extend(above.map(|at| ((number, level, at), tree.node(level, at).digest)));
            }
        }
        changed.dedup();
        changed.shrink_to_fit();
        Some(PerDeviceDigests(changed))
    }

    /// Returns the digest that a node of a region's tree should have on the device with `own`.
    pub fn digest<'a>(
        &'a self,
        PerDeviceDigests(own): &'a PerDeviceDigests,
        region: usize,
        level: u8,
        index: usize,
    ) -> &'a hydra_tree::Digest {
        match own.binary_search_by_key(&(region, level, index), |(node, _)| *node) {
            Ok(found) => &own[found].1,
            Err(_) => &self.trees()[region].node(level, index).digest,
        }
    }

    /// Returns the digest that the root of a region's tree should have on the device with `own`.
    pub fn root<'a>(&'a self, own: &'a PerDeviceDigests, region: usize) -> &'a hydra_tree::Digest {
        self.digest(own, region, self.trees()[region].shape.top(), 0)
    }

    fn is_completed_by(&self, own: &PerDeviceBytes) -> bool {
        self.parts().all(|part| own.get(&part.name).is_some_and(|own| own.len() == part.size()))
    }

    /// Returns the name and size of the card's file of per-device bytes for the boot loader.
    ///
    /// The name is derived from the ranges' names and sizes, so that no release can load a file
    /// that was laid out for another.
    pub fn placed_file(&self) -> Option<(String, usize)> {
        let placed = self.placed_parts();
        let layout: String =
            placed.clone().map(|part| format!("{} {}\n", part.name, part.size())).collect();
        let name = format!("data-{}.bin", hex::encode(&Sha256::digest(layout)[..4]));
        Some((name, placed.map(PerDeviceRange::size).sum())).filter(|(_, size)| *size > 0)
    }
}
