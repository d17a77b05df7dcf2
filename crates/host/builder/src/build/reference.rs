//! Reads the reference out of the edited image.

use anyhow::{Context, Result};
use hydra_files::{Part, Reference, Region, Symbol};
use hydra_manifest::Profile;
use hydra_protocol::Algorithm;
use sha2::{Digest, Sha256};

use super::editor::Editor;
use super::target::Target;
use crate::board::Board;
use crate::ranges::covered;

impl Editor<'_> {
    /// The reference, read through each target's own page tables in the final image.
    pub fn reference(&self, profile: &Profile, board: &Board) -> Result<Reference> {
        let name = |domain: usize| self.system.domains[domain].name.to_owned();
        let children = self.plan.children.iter().map(|child| (child.id, name(child.domain)));
        let supervised = children.chain(self.plan.watched.iter().map(|w| (w.id, name(w.domain))));
        let regions = self.plan.targets.iter().map(|target| self.region(target));
        let reference = Reference::new(supervised.collect(), regions.collect::<Result<_>>()?);
        let image = Sha256::digest(self.image.bytes());
        let (unmeasured, coverage) = self.coverage(board)?;
        let macs = self.macs()?.into_iter().filter(|mac| profile.allows_mac(*mac));
        Ok(reference
            .taken_from(hex::encode(image), unmeasured)
            .with_coverage(coverage)
            .with_macs(macs)
            .with_offers(self.offers())
            .with_replicated(self.replicated()?)
            .with_vault(self.plan.vault.as_ref().map(|vault| vault.offer.clone())))
    }

    /// What attest was built to offer. One from an earlier kit does not say.
    fn macs(&self) -> Result<Vec<Algorithm>> {
        let attest = self.plan.attest;
        let Ok(list) = self.plan.programs[attest].symbol("attest::MACS_BY_SPEED") else {
            return Ok(Vec::new());
        };
        let codes = self.image.read(self.system.name(attest), list.start..list.end)?;
        Ok(codes.into_iter().filter_map(Algorithm::from_code).collect())
    }

    fn region(&self, target: &Target) -> Result<Region> {
        let pd = self.system.name(target.domain);
        let program = &self.plan.programs[target.domain];
        let size = self.size_of(target);
        let name = &target.name;
        let start = target.start;
        let end = target.start + size;
        let bytes = self.image.read(pd, start..end);
        let mut bytes = bytes.with_context(|| format!("{pd}/{name} cannot be attested"))?;
        for hole in &target.holes {
            bytes[(hole.start - start) as usize..(hole.end - start) as usize].fill(0);
        }
        let sized =
            |part: &Part| Part { end: if part.padded { end } else { part.end }, ..part.clone() };
        // A finding must not blame a neighbour that was never measured.
        let is_measured = |symbol: &&Symbol| {
            let inside = symbol.start.max(start)..symbol.end.min(end);
            !inside.is_empty() && !covered(&inside, target.holes.iter().cloned())
        };
        let symbols = program.landmarks.iter().filter(is_measured).cloned().collect();
        Ok(Region {
            pd: pd.into(),
            name: name.into(),
            start,
            end,
            page_size: self.image.mapping(pd, start)?.size as usize,
            writable: target.is_writable(),
            writes_expected: target.writes_expected,
            symbols,
            holes: target.holes.clone(),
            per_device: target.per_device.iter().map(sized).collect(),
            bytes,
        })
    }
}
