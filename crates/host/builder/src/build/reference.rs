//! Reads the reference out of the edited image.

use std::ops::Range;

use anyhow::{Context, Result};
use hydra_files::{PerDeviceRange, Reference, Region, Symbol};
use hydra_manifest::Profile;
use hydra_protocol::Algorithm;
use sha2::{Digest, Sha256};

use super::editor::Editor;
use super::region_plan::RegionPlan;
use crate::board::Board;
use crate::ranges::covered;

impl Editor<'_> {
    /// Reads the reference, through the page tables of each region's own domain in the final image.
    pub fn reference(&self, profile: &Profile, board: &Board) -> Result<Reference> {
        let name = |domain: usize| self.system.domains[domain].name.to_owned();
        let children = self.plan.children.iter().map(|child| (child.id, name(child.domain)));
        let supervised = children.chain(self.plan.watched.iter().map(|w| (w.id, name(w.domain))));
        let regions = self.plan.regions.iter().map(|region| self.region(region));
        let reference = Reference::new(supervised.collect(), regions.collect::<Result<_>>()?);
        let per_device_bytes = reference.placed_parts().map(PerDeviceRange::size).sum();
        let image = Sha256::digest(self.image.bytes());
        let (unmeasured, coverage) = self.coverage(board)?;
        let macs = self.macs()?.into_iter().filter(|mac| profile.allows_mac(*mac));
        Ok(reference
            .taken_from(hex::encode(image), unmeasured)
            .with_coverage(coverage)
            .with_macs(macs)
            .with_offers(self.offers(per_device_bytes))
            .with_inspected(self.inspected())
            .with_replicated(self.replicated()?)
            .with_vault(self.plan.vault.as_ref().map(|vault| vault.offer.clone())))
    }

    /// Returns the MACs that attest was built with. An attest from an earlier kit lists none.
    fn macs(&self) -> Result<Vec<Algorithm>> {
        let attest = self.plan.attest;
        let Ok(list) = self.plan.programs[attest].symbol("attest::MACS_BY_SPEED") else {
            return Ok(Vec::new());
        };
        let codes = self.image.read(self.system.name(attest), list.start..list.end)?;
        Ok(codes.into_iter().filter_map(Algorithm::from_code).collect())
    }

    fn region(&self, region: &RegionPlan) -> Result<Region> {
        let pd = self.system.name(region.domain);
        let program = &self.plan.programs[region.domain];
        let name = &region.name;
        let Range { start, end } = self.addresses_of(region);
        let bytes = self.image.read(pd, start..end);
        let mut bytes = bytes.with_context(|| format!("{pd}/{name} cannot be attested"))?;
        for hole in &region.holes {
            bytes[(hole.start - start) as usize..(hole.end - start) as usize].fill(0);
        }
        let sized = |part: &PerDeviceRange| PerDeviceRange {
            end: if part.padded { end } else { part.end },
            ..part.clone()
        };
        // Keep only the symbols with measured bytes, so that a verdict never blames a neighbour.
        let is_measured = |symbol: &&Symbol| {
            let inside = symbol.start.max(start)..symbol.end.min(end);
            !inside.is_empty() && !covered(&inside, region.holes.iter().cloned())
        };
        let symbols = program.named_ranges.iter().filter(is_measured).cloned().collect();
        Ok(Region {
            pd: pd.into(),
            name: name.into(),
            start,
            end,
            page_size: self.image.mapping(pd, start)?.size as usize,
            writable: region.is_writable(),
            writes_expected: region.writes_expected,
            symbols,
            holes: region.holes.clone(),
            per_device: region.per_device.iter().map(sized).collect(),
            bytes,
        })
    }
}
