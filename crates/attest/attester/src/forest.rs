//! Keeps the hash trees of all regions up to date during an incremental attestation.
//!
//! An attestation only adds to the record of writes, so no verifier can hide one from another.

use hydra_locking::{Port, Run};
use hydra_manifest::Region;
use hydra_protocol::{Bounds, Extent, MAX_REGIONS, PAGE};
use hydra_tree::{Digest, Node, Shape, Tree};

/// Returns how many nodes the trees of these regions have together.
pub fn nodes_for(regions: &[Region]) -> usize {
    regions.iter().map(|region| Shape { pages: region.pages() }.nodes()).sum()
}

/// The figures that an attestation collects for its [`hydra_protocol::Report`].
pub struct Progress {
    pub attestation_number: u64,
    now_ns: u64,
    pub bytes: u64,
    pub digest_age_ns: u64,
    pub last_written: u64,
}

impl Progress {
    pub fn new(attestation_number: u64, now_ns: u64) -> Self {
        Self { attestation_number, now_ns, bytes: 0, digest_age_ns: 0, last_written: 0 }
    }
}

#[derive(Clone)]
pub struct Forest<N> {
    /// The nodes of all trees, one tree after another.
    pub nodes: N,
    /// When each region's last full pass began. No digest in use is older.
    pub renewed_ns: [u64; MAX_REGIONS],
}

/// Marks a region in `renewed_ns` that needs a full pass. An `Option` would take twice the room.
pub(crate) const NEVER: u64 = u64::MAX;

impl<N: AsMut<[Node]>> Forest<N> {
    pub(crate) fn new(nodes: N) -> Self {
        Self { nodes, renewed_ns: [NEVER; _] }
    }

    pub(crate) fn tree(&mut self, regions: &[Region], number: usize) -> Option<Tree<&mut [Node]>> {
        let shape = Shape { pages: regions.get(number)?.pages() };
        let nodes = &mut self.nodes.as_mut()[nodes_for(&regions[..number])..][..shape.nodes()];
        Some(Tree { shape, nodes })
    }

    /// Marks the pages that were written before the freeze with the attestation number `written`.
    pub(crate) fn note_writes(
        &mut self,
        regions: &[Region],
        run: &mut Run<impl Port>,
        written: u64,
    ) {
        run.collect(|extent| {
            if let Some(mut tree) = self.tree(regions, extent.region) {
                tree.invalidate(extent.frames(PAGE), written);
            }
        });
    }

    /// Rehashes a region's stale pages and returns its root digest. Rehashes every page if the last
    /// full pass is at least `max_age_s` old.
    pub(crate) fn update(
        &mut self,
        regions: &[Region],
        number: usize,
        run: &mut Run<impl Port>,
        max_age_s: u32,
        progress: &mut Progress,
    ) -> Digest {
        let age_ns = progress.now_ns.checked_sub(self.renewed_ns[number]);
        let age_ns = age_ns.filter(|age_ns| age_ns / 1_000_000_000 < max_age_s.into());
        self.renewed_ns[number] = progress.now_ns - age_ns.unwrap_or(0);
        let Some(mut tree) = self.tree(regions, number) else { return Digest::default() };
        if age_ns.is_none() {
            tree.invalidate(0..tree.shape.pages, 0);
        }

        let size = regions[number].frame_size();
        let mut page = 0;
        while let Some(stale) = tree.next_stale(page) {
            // Read whole frames, because a frame may be unlocked once any part of it has been read.
            let offsets =
                stale.start * PAGE / size * size..(stale.end * PAGE).next_multiple_of(size);
            page = offsets.start / PAGE;
            run.read(&Extent { region: number, offsets: offsets.clone() }, |bytes| {
                tree.hash_pages(page, bytes);
                page += bytes.len() / PAGE;
                progress.bytes += bytes.len() as u64;
            });
            page = offsets.end / PAGE;
        }
        tree.settle();
        progress.digest_age_ns = progress.digest_age_ns.max(age_ns.unwrap_or(0));
        progress.last_written = progress.last_written.max(tree.root().written);
        tree.root().digest
    }
}
