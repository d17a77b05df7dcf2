//! The hash trees of all regions, and their upkeep during an incremental run.
//!
//! A look only ever adds to the record of writes, so no verifier can erase another's evidence.

use hydra_locking::{Port, Run};
use hydra_manifest::Region;
use hydra_protocol::{Bounds, Extent, MAX_REGIONS, PAGE};
use hydra_tree::{Digest, Node, Shape, Tree};

/// How many nodes the trees of these regions have together.
pub fn nodes_for(regions: &[Region]) -> usize {
    regions.iter().map(|region| Shape { pages: region.pages() }.nodes()).sum()
}

/// One measurement, and what it has found so far.
pub struct IncrementalAttestation {
    pub number: u64,
    now_ns: u64,
    pub bytes: u64,
    pub digest_age_ns: u64,
    pub last_written: u64,
}

impl IncrementalAttestation {
    pub fn new(number: u64, now_ns: u64) -> Self {
        Self { number, now_ns, bytes: 0, digest_age_ns: 0, last_written: 0 }
    }
}

/// The hash trees of all regions.
#[derive(Clone)]
pub struct Forest<N> {
    /// Their nodes, tree after tree.
    pub nodes: N,
    /// When each region's digests were last all thrown away. None in use is older.
    pub renewed_ns: [u64; MAX_REGIONS],
}

/// In place of that time, for a region with no digests to go by. An `Option` would take twice the room.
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

    /// Records the pages that were written before the run's freeze.
    pub(crate) fn note_writes(&mut self, regions: &[Region], run: &mut Run<impl Port>, look: u64) {
        run.collect(|extent| {
            if let Some(mut tree) = self.tree(regions, extent.region) {
                tree.invalidate(extent.frames(PAGE), look);
            }
        });
    }

    /// Rehashes a region's stale pages, or all of them if it is due, and returns its root.
    pub(crate) fn update(
        &mut self,
        regions: &[Region],
        number: usize,
        run: &mut Run<impl Port>,
        max_age_s: u32,
        look: &mut IncrementalAttestation,
    ) -> Digest {
        let age_ns = look.now_ns.checked_sub(self.renewed_ns[number]);
        let age_ns = age_ns.filter(|age_ns| age_ns / 1_000_000_000 < max_age_s.into());
        self.renewed_ns[number] = look.now_ns - age_ns.unwrap_or(0);
        let Some(mut tree) = self.tree(regions, number) else { return Digest::default() };
        if age_ns.is_none() {
            tree.invalidate(0..tree.shape.pages, 0);
        }

        let size = regions[number].frame_size();
        let mut page = 0;
        while let Some(stale) = tree.next_stale(page) {
            // Whole frames, because a frame may be unlocked once any of it has been read.
            let offsets =
                stale.start * PAGE / size * size..(stale.end * PAGE).next_multiple_of(size);
            page = offsets.start / PAGE;
            run.read(&Extent { region: number, offsets: offsets.clone() }, |bytes| {
                tree.hash_pages(page, bytes);
                page += bytes.len() / PAGE;
                look.bytes += bytes.len() as u64;
            });
            page = offsets.end / PAGE;
        }
        tree.settle();
        look.digest_age_ns = look.digest_age_ns.max(age_ns.unwrap_or(0));
        look.last_written = look.last_written.max(tree.root().written);
        tree.root().digest
    }
}
