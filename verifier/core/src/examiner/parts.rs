//! Tells a difference in a device's own bytes from one in the bytes around them.

use std::ops::Range;

use hydra_files::{OwnDigests, Part};
use hydra_protocol::{Query, RegionSet, Selection};

use super::Examiner;
use crate::policy::Measurement;
use crate::{Attestation, Diagnosis, Error, Transport};

/// Half of the `production` profile's burst.
const MOST_REQUESTS: usize = 8;

impl Examiner<'_> {
    /// Notes in the evidence if only bytes that the application loads by itself differ.
    pub(super) async fn narrow_to_self_loaded_bytes(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        if self.differs_only_in(transport, attestation, |part| !part.placed).await? {
            let narrowed = Measurement::DiffersInSelfLoadedBytes(self.differing(attestation));
            attestation.amend(|evidence| evidence.measurement = narrowed);
        }
        Ok(())
    }

    /// Notes in the evidence if only per-device bytes differ.
    pub(crate) async fn narrow_to_own_bytes(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        if self.differs_only_in(transport, attestation, |_| true).await? {
            let narrowed = Measurement::DiffersInOwnBytes(self.differing(attestation));
            attestation.amend(|evidence| evidence.measurement = narrowed);
        }
        Ok(())
    }

    fn differing(&self, attestation: &Attestation) -> RegionSet {
        attestation.differences.iter().map(|pages| self.region_of(pages)).collect()
    }

    /// Whether some parts could account for a measurement that differs: nothing else is shown to.
    ///
    /// Other bytes that share a page with such a part are measured by themselves.
    async fn differs_only_in(
        &self,
        transport: &mut impl Transport,
        attestation: &Attestation,
        is_meant: fn(&Part) -> bool,
    ) -> Result<bool, Error> {
        let regions = self.reference.regions();
        let extents = self.extents(attestation.query);
        let has_part = |region: usize| regions[region].per_device.iter().any(is_meant);
        let differs = attestation.diagnosis == Diagnosis::Differs
            && attestation.measurement() == Some(Measurement::Differs);
        if !differs || !extents.iter().any(|e| has_part(e.region)) {
            return Ok(false);
        }
        // A reference that many devices share has nobody's own bytes to compare a range with.
        let is_left_out = |part: &&Part| is_meant(part) || *self.own != OwnDigests::NONE;
        let mut others = Vec::new();
        for pages in attestation.differences.iter().filter(|pages| !pages.approximate) {
            let number = self.region_of(pages);
            let run = pages.start..pages.end;
            let parts = regions[number].per_device.iter();
            let inside = parts.filter(|part| part.start < run.end && run.start < part.end);
            if !inside.clone().any(is_meant) {
                return Ok(false);
            }
            let range =
                |Range { start, end }| Selection::Range { region: number as u8, start, end };
            others.extend(gaps(run.clone(), inside.filter(is_left_out)).into_iter().map(range));
        }
        for range in others.into_iter().take(MOST_REQUESTS) {
            if self.challenge(transport, Query::new(range)).await?.diagnosis == Diagnosis::Differs {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

/// The addresses of `run` that none of the sorted `parts` has.
fn gaps<'a>(run: Range<u64>, parts: impl Iterator<Item = &'a Part>) -> Vec<Range<u64>> {
    let mut gaps = Vec::new();
    let mut start = run.start;
    for part in parts {
        gaps.push(start..part.start);
        start = part.end;
    }
    gaps.push(start..run.end);
    gaps.retain(|gap| !gap.is_empty());
    gaps
}
