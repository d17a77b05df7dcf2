//! References: what every attestable region should hold. They contain no key.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::OnceLock;

use hydra_manifest::{MAX_SPANS, Span};
use hydra_protocol::{Algorithm, Bounds, MAX_REGIONS, PAGE, RegionSet, ReleaseId};
use hydra_tree::{Node, Shape, Tree};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::{
    Coverage, FileError, Inspected, Offers, PerDeviceRange, Replicated, Symbol, Unmeasured,
    VaultOffer, Visibility,
};

const MAGIC: &[u8; 8] = b"HYDRAREF";
const VERSION: u32 = 1;
const LIMIT: u64 = 2 << 30;
const FIX: &str = "restore the reference that was built with the device's image";

/// What a release's attestable regions should hold.
#[derive(Clone, Debug)]
pub struct Reference {
    contents: Contents,
    release: ReleaseId,
    trees: OnceLock<Vec<Tree<Vec<Node>>>>,
}

impl PartialEq for Reference {
    fn eq(&self, other: &Self) -> bool {
        (self.release, &self.contents) == (other.release, &other.contents)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
struct Contents {
    /// A digest of the image, so that releases differ even if their regions do not.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    image: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unmeasured: Vec<Unmeasured>,
    #[serde(default, skip_serializing_if = "Coverage::is_empty")]
    coverage: Coverage,
    /// The MACs are stored by name, since a later release may offer ones that are unknown here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    macs: Vec<String>,
    #[serde(default, skip_serializing_if = "Offers::is_empty")]
    recovery: Offers,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    vault: Option<VaultOffer>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    replicated: Vec<Replicated>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inspected: Vec<Inspected>,
    supervised: BTreeMap<u8, String>,
    regions: Vec<Region>,
}

/// A named run of pages in one protection domain, which a request can ask to be measured.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub pd: String,
    pub name: String,
    /// The address of the first page, as the domain sees it.
    pub start: u64,
    /// The address just past the last page.
    pub end: u64,
    /// The size of the pages in which the region is mapped and locked.
    pub page_size: usize,
    /// Whether any domain can write the region.
    pub writable: bool,
    /// Whether a healthy device writes the region, and puts the bytes back.
    pub writes_expected: bool,
    /// The functions and objects in the region, in order of address.
    pub symbols: Vec<Symbol>,
    /// The mutable ranges, which may change and are measured as zeros.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holes: Vec<Range<u64>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub per_device: Vec<PerDeviceRange>,
    /// What the region should hold. The file stores these bytes after its JSON index.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

impl Bounds for Region {
    fn bounds(&self) -> Range<u64> {
        self.start..self.end
    }

    fn frame_size(&self) -> usize {
        self.page_size
    }
}

impl Region {
    /// Converts addresses in the region to offsets in [`Self::bytes`].
    pub fn offsets(&self, addresses: Range<u64>) -> Range<usize> {
        (addresses.start - self.start) as usize..(addresses.end - self.start) as usize
    }

    /// Returns the names of the symbols that overlap these addresses.
    pub fn symbol_names(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = String> {
        let inside = self.symbols.iter().filter(move |s| s.start < end && start < s.end);
        inside.map(|symbol| symbol.name.clone())
    }

    /// Converts addresses to the form that a domain's settings use. `number` is this region's.
    pub(crate) fn span(&self, number: u8, addresses: Range<u64>) -> Span {
        let Range { start, end } = self.offsets(addresses);
        Span { of: number, start: (start as u32).into(), end: (end as u32).into() }
    }
}

impl std::fmt::Display for Region {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.pd, self.name)
    }
}

impl Reference {
    /// Creates a reference to `regions`. `supervised` names the fault handler's children, by id.
    ///
    /// # Panics
    /// If a region's bytes do not fill it.
    pub fn new(supervised: BTreeMap<u8, String>, regions: Vec<Region>) -> Self {
        let is_filled = |region: &Region| region.start + region.bytes.len() as u64 == region.end;
        assert!(regions.iter().all(is_filled));
        Self::of(Contents { supervised, regions, ..Contents::default() })
    }

    /// Records the digest of the image that the regions came from, and the memory left out of them.
    pub fn taken_from(self, image: String, unmeasured: Vec<Unmeasured>) -> Self {
        Self::of(Contents { image, unmeasured, ..self.contents })
    }

    pub fn with_coverage(self, coverage: Coverage) -> Self {
        Self::of(Contents { coverage, ..self.contents })
    }

    /// Records the MACs that the release offers for long measurements, the fastest first.
    pub fn with_macs(self, macs: impl IntoIterator<Item = Algorithm>) -> Self {
        let macs = macs.into_iter().map(|mac| mac.name().into()).collect();
        Self::of(Contents { macs, ..self.contents })
    }

    /// Returns the offered MACs that this program knows. A reference of release 0.1.0 lists none.
    pub fn macs(&self) -> impl Iterator<Item = Algorithm> {
        let known = |name: &String| Algorithm::ALL.into_iter().find(|mac| mac.name() == name);
        self.contents.macs.iter().filter_map(known)
    }

    pub fn with_offers(self, recovery: Offers) -> Self {
        Self::of(Contents { recovery, ..self.contents })
    }

    pub fn with_vault(self, vault: Option<VaultOffer>) -> Self {
        Self::of(Contents { vault, ..self.contents })
    }

    pub fn with_replicated(self, replicated: Vec<Replicated>) -> Self {
        Self::of(Contents { replicated, ..self.contents })
    }

    /// Returns the replicated domains, indexed by the number of their voter.
    pub fn replicated(&self) -> &[Replicated] {
        &self.contents.replicated
    }

    pub fn with_inspected(self, inspected: Vec<Inspected>) -> Self {
        Self::of(Contents { inspected, ..self.contents })
    }

    /// Returns the domains whose live state is checked. References up to release 0.1.1 list none.
    pub fn inspected(&self) -> &[Inspected] {
        &self.contents.inspected
    }

    pub fn vault(&self) -> Option<&VaultOffer> {
        self.contents.vault.as_ref()
    }

    pub fn offers(&self) -> &Offers {
        &self.contents.recovery
    }

    /// Derives the release's id from the contents, so every `with_` method changes that id.
    fn of(contents: Contents) -> Self {
        Self { release: release_of(&contents.encode()), contents, trees: OnceLock::new() }
    }

    /// Returns the memory that no request can measure.
    pub fn unmeasured(&self) -> &[Unmeasured] {
        &self.contents.unmeasured
    }

    pub fn coverage(&self) -> &Coverage {
        &self.contents.coverage
    }

    /// Returns the regions that are not locked, in the form that attest's settings use.
    pub fn unlocked(&self) -> RegionSet {
        self.coverage().unlocked.iter().copied().collect()
    }

    /// Returns the mutable ranges of all regions, in the form that attest's settings use.
    pub fn holes(&self) -> Vec<Span> {
        let holes = (0..).zip(self.regions()).flat_map(|(of, region)| {
            region.holes.iter().map(move |hole| region.span(of, hole.clone()))
        });
        holes.collect()
    }

    /// Returns a copy with the same release id, after `change` has edited each region's bytes.
    pub(crate) fn changed(&self, change: impl FnMut(&mut Region)) -> Self {
        let mut contents = self.contents.clone();
        contents.regions.iter_mut().for_each(change);
        Self { contents, release: self.release, trees: OnceLock::new() }
    }

    /// Returns the release's id. A device reports the id that its image was built with.
    pub fn release(&self) -> ReleaseId {
        self.release
    }

    /// Returns the regions, indexed by the number that requests use.
    pub fn regions(&self) -> &[Region] {
        &self.contents.regions
    }

    /// Returns the regions' hash trees, which are computed on first use.
    pub fn trees(&self) -> &[Tree<Vec<Node>>] {
        let tree = |region: &Region| {
            let shape = Shape { pages: region.bytes.len() / PAGE };
            let mut tree = Tree { shape, nodes: vec![Node::default(); shape.nodes()] };
            tree.hash_pages(0, &region.bytes);
            tree.settle();
            tree
        };
        self.trees.get_or_init(|| self.regions().iter().map(tree).collect())
    }

    /// Shrinks the reference to about a hundredth, for incremental attestations only. The trees
    /// stay, and [`Region::bytes`] is emptied except in regions with per-device ranges.
    pub fn into_digests(mut self) -> Self {
        self.trees();
        let regions = self.contents.regions.iter_mut();
        regions.filter(|region| region.per_device.is_empty()).for_each(|r| r.bytes = Vec::new());
        self
    }

    /// Returns the name of the fault handler's child with this id.
    pub fn supervised(&self, id: u8) -> Option<&str> {
        self.contents.supervised.get(&id).map(String::as_str)
    }

    pub fn save(&self, path: &Path) -> Result<(), FileError> {
        crate::replace(path, &self.encode(), Visibility::Public)
    }

    /// Returns the bytes of the reference's file.
    pub fn encode(&self) -> Vec<u8> {
        self.contents.encode()
    }

    /// Reads the file. A damaged one is refused, since it would condemn a healthy device.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        Self::decode(&Self::read(path)?, path)
    }

    /// Reads the file's bytes, for [`Self::decode`].
    pub fn read(path: &Path) -> Result<Vec<u8>, FileError> {
        crate::io::read(path, LIMIT, FIX)
    }

    /// Parses the bytes of a reference's file. `path` is only for error messages.
    pub fn decode(file: &[u8], path: &Path) -> Result<Self, FileError> {
        let error = |problem: &str| FileError::new(path, problem, FIX);
        let rest = file.strip_prefix(MAGIC).ok_or_else(|| error("it is not a HYDRA reference"))?;
        let damaged = || error("it is cut short or damaged");
        let (version, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
        if *version != VERSION.to_be_bytes() {
            return Err(FileError::version(path, u32::from_be_bytes(*version)));
        }
        let (rest, digest) = rest.split_last_chunk::<32>().ok_or_else(damaged)?;
        if Sha256::digest(&file[..file.len() - digest.len()]) != *digest {
            return Err(damaged());
        }
        let contents = Contents::decode(rest).ok_or_else(|| error("its index is malformed"))?;
        Ok(Self { contents, release: release_of(file), trees: OnceLock::new() })
    }
}

impl Contents {
    fn encode(&self) -> Vec<u8> {
        let index = serde_json::to_vec(self).expect("names and numbers are valid JSON");
        let length = (index.len() as u32).to_be_bytes();
        let mut file = [MAGIC, &VERSION.to_be_bytes()[..], &length, &index].concat();
        self.regions.iter().for_each(|region| file.extend(&region.bytes));
        file.extend(Sha256::digest(&file));
        file
    }

    fn decode(body: &[u8]) -> Option<Self> {
        let (length, rest) = body.split_first_chunk()?;
        let (index, mut rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        let mut contents: Self = serde_json::from_slice(index).ok()?;
        for region in &mut contents.regions {
            let whole_pages = region.page_size >= PAGE
                && region.page_size.is_power_of_two()
                && (region.start | region.end).is_multiple_of(region.page_size as u64);
            let size =
                region.end.checked_sub(region.start).filter(|size| whole_pages && *size > 0)?;
            let parts = region.per_device.iter().map(|part| part.start..part.end);
            let inside = |at: Range<u64>| {
                region.start <= at.start && at.start < at.end && at.end <= region.end
            };
            parts.chain(region.holes.iter().cloned()).all(inside).then_some(())?;
            region.bytes = rest.split_off(..usize::try_from(size).ok()?)?.to_vec();
        }
        let holes: usize = contents.regions.iter().map(|region| region.holes.len()).sum();
        let fits = holes <= MAX_SPANS && (1..=MAX_REGIONS).contains(&contents.regions.len());
        (fits && rest.is_empty()).then_some(contents)
    }
}

/// Returns a release's id: the first half of the digest that ends its reference's file.
fn release_of(file: &[u8]) -> ReleaseId {
    std::array::from_fn(|index| file[file.len() - 32 + index])
}
