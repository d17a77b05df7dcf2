//! A hash tree over a region's pages, which remembers the written pages so that only they need to
//! be hashed again. The device's attest domain keeps one for each region, and the verifier builds
//! the same tree over the reference, its copy of what the region should hold.
//!
//! Level 0 holds the SHA-256 of each 4 KiB page. Each node above holds the SHA-256 of up to
//! [`ARITY`] digests below it. The shape follows from the region's size alone, so a page can never
//! pass for a node.
#![no_std]

use core::ops::Range;

use hydra_mac::Sha256;
use hydra_protocol::{ARITY, PAGE};
use sha2::Digest as _;
use zerocopy::FromBytes;

pub type Digest = [u8; 32];

/// A node of the tree. The default, all zeros, has never been hashed or written.
#[derive(Clone, Copy, Debug, Default, FromBytes)]
#[repr(C)]
pub struct Node {
    /// The digest as of the last time that the node was brought up to date.
    pub digest: Digest,
    /// The number of the latest attestation that found a page below the node written, or zero.
    pub written: u64,
    /// This flag is zero while the digest is out of date, and then so is that of every ancestor.
    current: u64,
}

/// The arrangement of a tree's nodes, which are stored level by level from the pages up.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// The region's length in pages; at least one.
    pub pages: usize,
}

impl Shape {
    /// Returns the root's level, which is zero for a region of one page.
    pub fn top(self) -> u8 {
        (self.pages - 1).checked_ilog(ARITY).map_or(0, |log| log as u8 + 1)
    }

    pub fn nodes(self) -> usize {
        self.start(self.top() + 1)
    }

    pub fn pages_below(self, level: u8, index: usize) -> Range<usize> {
        index * span(level)..self.pages.min((index + 1) * span(level))
    }

    /// Returns the index, in `level`, of the node that has `page` below it.
    pub fn above(self, level: u8, page: usize) -> usize {
        page / span(level)
    }

    /// Returns the indices, in `level`, of the children of node `parent` of the level above.
    pub fn children(self, level: u8, parent: usize) -> Range<usize> {
        let width = if level <= self.top() { self.width(level) } else { 0 };
        let first = parent.saturating_mul(ARITY).min(width);
        first..width.min(first + ARITY)
    }

    fn width(self, level: u8) -> usize {
        self.pages.div_ceil(span(level))
    }

    /// Returns the position in storage of the first node of `level`.
    fn start(self, level: u8) -> usize {
        (0..level).map(|below| self.width(below)).sum()
    }
}

/// Returns how many pages lie below a full node of this level.
fn span(level: u8) -> usize {
    1 << (ARITY.ilog2() * u32::from(level))
}

/// A tree in storage `S`, which has [`Shape::nodes`] nodes.
#[derive(Clone, Debug)]
pub struct Tree<S> {
    pub shape: Shape,
    pub nodes: S,
}

impl<S: AsRef<[Node]>> Tree<S> {
    /// Returns the nodes that [`Shape::children`] names, which are none if there is no such parent.
    pub fn children(&self, level: u8, parent: usize) -> &[Node] {
        let children = self.shape.children(level, parent);
        if children.is_empty() {
            return &[];
        }
        &self.nodes.as_ref()[self.shape.start(level)..][children]
    }

    pub fn node(&self, level: u8, index: usize) -> &Node {
        &self.nodes.as_ref()[self.shape.start(level) + index]
    }

    pub fn root(&self) -> &Node {
        self.node(self.shape.top(), 0)
    }

    /// Returns the first run of pages, from `page` on, whose digests are out of date.
    pub fn next_stale(&self, page: usize) -> Option<Range<usize>> {
        let start = self.first_stale(self.shape.top(), 0, page)?;
        let leaves = &self.nodes.as_ref()[start..self.shape.pages];
        Some(start..start + leaves.iter().take_while(|leaf| leaf.current == 0).count())
    }

    fn first_stale(&self, level: u8, parent: usize, page: usize) -> Option<usize> {
        let children = (parent * ARITY..).zip(self.children(level, parent));
        let mut stale =
            children.filter(|(index, node)| node.current == 0 && page < (index + 1) * span(level));
        stale.find_map(|(index, _)| match level {
            0 => Some(index),
            _ => self.first_stale(level - 1, index, page),
        })
    }
}

impl<S: AsRef<[Node]> + AsMut<[Node]>> Tree<S> {
    /// Marks pages as out of date. Unless `written` is zero, also records that the attestation with
    /// that number found them written.
    pub fn invalidate(&mut self, pages: Range<usize>, written: u64) {
        for level in 0..=self.shape.top() {
            let above = pages.start / span(level)..pages.end.div_ceil(span(level));
            for node in &mut self.nodes.as_mut()[self.shape.start(level)..][above] {
                node.current = 0;
                node.written = node.written.max(written);
            }
        }
    }

    /// Hashes whole pages, from `first` on. [`Self::settle`] must follow.
    pub fn hash_pages(&mut self, first: usize, bytes: &[u8]) {
        let leaves = &mut self.nodes.as_mut()[first..self.shape.pages];
        for (leaf, page) in leaves.iter_mut().zip(bytes.as_chunks::<PAGE>().0) {
            leaf.digest = Sha256::digest(page).into();
            leaf.current = 1;
        }
    }

    /// Rehashes the inner nodes. A node is up to date afterwards if all the pages below it are.
    pub fn settle(&mut self) {
        self.settle_below(self.shape.top(), 0);
    }

    fn settle_below(&mut self, level: u8, index: usize) {
        let at = self.shape.start(level) + index;
        if level == 0 || self.nodes.as_ref()[at].current != 0 {
            return;
        }
        if level > 1 {
            self.shape
                .children(level - 1, index)
                .for_each(|child| self.settle_below(level - 1, child));
        }
        let children = self.children(level - 1, index);
        let current = children.iter().all(|child| child.current != 0);
        let mut digests = [Digest::default(); ARITY];
        digests.iter_mut().zip(children).for_each(|(digest, child)| *digest = child.digest);
        let digest = Sha256::digest(digests[..children.len()].as_flattened());
        let node = &mut self.nodes.as_mut()[at];
        node.digest = digest.into();
        node.current = current.into();
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec;
    use std::vec::Vec;

    use super::*;

    /// Computes the root by its definition, with no bookkeeping.
    fn root_of(memory: &[u8]) -> Digest {
        let mut level: Vec<Digest> =
            memory.chunks(PAGE).map(|page| Sha256::digest(page).into()).collect();
        while level.len() > 1 {
            level =
                level.chunks(16).map(|group| Sha256::digest(group.as_flattened()).into()).collect();
        }
        level[0]
    }

    /// Hashes the stale pages, and returns them.
    fn update(tree: &mut Tree<Vec<Node>>, memory: &[u8]) -> Vec<usize> {
        let mut hashed = Vec::new();
        while let Some(run) = tree.next_stale(hashed.last().map_or(0, |page| page + 1)) {
            tree.hash_pages(run.start, &memory[run.start * PAGE..run.end * PAGE]);
            hashed.extend(run);
        }
        tree.settle();
        hashed
    }

    #[test]
    fn only_written_pages_are_hashed_again_and_the_root_stays_right() {
        let mut rng = fastrand::Rng::with_seed(0);
        for pages in [1, 2, 15, 16, 17, 255, 256, 257, 600] {
            let shape = Shape { pages };
            let mut memory = vec![0; pages * PAGE];
            let mut tree = Tree { shape, nodes: vec![Node::default(); shape.nodes()] };
            assert_eq!(update(&mut tree, &memory).len(), pages);
            for attestation in 1..6 {
                let mut written = rng.choose_multiple(0..pages, 4);
                for page in &written {
                    memory[page * PAGE + 9] += 1;
                    tree.invalidate(*page..page + 1, attestation);
                }
                written.sort();
                assert_eq!(update(&mut tree, &memory), written);
                assert_eq!(tree.root().digest, root_of(&memory));
                assert_eq!(tree.root().written, attestation);
            }
            tree.invalidate(0..pages, 0);
            assert_eq!((update(&mut tree, &memory).len(), tree.root().written), (pages, 5));
        }
    }

    #[test]
    fn an_update_that_was_cut_short_goes_on_where_it_stopped() {
        let shape = Shape { pages: 40 };
        let memory = vec![3; 40 * PAGE];
        let mut tree = Tree { shape, nodes: vec![Node::default(); shape.nodes()] };
        tree.hash_pages(0, &memory[..20 * PAGE]);
        tree.settle();
        assert_eq!(update(&mut tree, &memory), (20..40).collect::<Vec<_>>());
        assert_eq!(tree.root().digest, root_of(&memory));
    }

    #[test]
    fn no_level_or_parent_can_reach_outside_the_tree() {
        let shape = Shape { pages: 17 };
        let tree = Tree { shape, nodes: [Node::default(); 20] };
        let counts = [(0, 0), (0, 1), (1, 0), (2, 0)].map(|(l, p)| tree.children(l, p).len());
        assert_eq!(counts, [16, 1, 2, 1]);
        for (level, parent) in [(0, 2), (2, 1), (3, 0), (255, 0), (0, usize::MAX)] {
            assert!(tree.children(level, parent).is_empty());
        }
    }
}
