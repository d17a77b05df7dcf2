//! Completes a reference with one device's own bytes, such as its calibration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use hydra_protocol::PAGE;
use sha2::{Digest, Sha256};

use crate::{FileError, Part, Reference};

/// One device's bytes for each part, by name.
pub type OwnBytes = BTreeMap<String, Vec<u8>>;

/// The digests that one device's own bytes change in its release's trees.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OwnDigests(Vec<(NodeId, hydra_tree::Digest)>);

/// A node's region, level and index. [`OwnDigests`] is sorted by it.
type NodeId = (usize, u8, usize);

impl OwnDigests {
    /// Those of a device that has no bytes of its own.
    pub const NONE: Self = Self(Vec::new());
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
        self.is_completed_by(own).then(|| {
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

    /// Like [`Self::personalised`], but for the trees alone and without a copy of the release.
    pub fn own_digests(&self, own: &OwnBytes) -> Option<OwnDigests> {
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
        Some(OwnDigests(changed))
    }

    /// The digest that a node of a region's tree should have on the device with `own`.
    pub fn digest<'a>(
        &'a self,
        OwnDigests(own): &'a OwnDigests,
        region: usize,
        level: u8,
        index: usize,
    ) -> &'a hydra_tree::Digest {
        match own.binary_search_by_key(&(region, level, index), |(node, _)| *node) {
            Ok(found) => &own[found].1,
            Err(_) => &self.trees()[region].node(level, index).digest,
        }
    }

    /// Likewise for the root.
    pub fn root<'a>(&'a self, own: &'a OwnDigests, region: usize) -> &'a hydra_tree::Digest {
        self.digest(own, region, self.trees()[region].shape.top(), 0)
    }

    fn is_completed_by(&self, own: &OwnBytes) -> bool {
        self.parts().all(|part| own.get(&part.name).is_some_and(|own| own.len() == part.size()))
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
