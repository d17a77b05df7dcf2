//! Tells a difference in per-device bytes from a difference in the bytes around them.

use std::ops::Range;

use hydra_files::{PerDeviceDigests, PerDeviceRange};
use hydra_protocol::{Query, RegionSet, Selection};

use super::Examiner;
use crate::policy::Measurement;
use crate::{Attestation, Diagnosis, Error, Transport};

/// The most ranges to measure: half of the burst that the `production` profile allows.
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
    pub(crate) async fn narrow_to_per_device_bytes(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
    ) -> Result<(), Error> {
        if self.differs_only_in(transport, attestation, |_| true).await? {
            let narrowed = Measurement::DiffersInPerDeviceBytes(self.differing(attestation));
            attestation.amend(|evidence| evidence.measurement = narrowed);
        }
        Ok(())
    }

    fn differing(&self, attestation: &Attestation) -> RegionSet {
        attestation.differences.iter().map(|pages| pages.region_number(self.reference)).collect()
    }

    /// Returns whether the per-device ranges that `is_meant` selects could explain a mismatch,
    /// because no other byte is shown to differ. Other bytes on their pages are measured
    /// separately.
    async fn differs_only_in(
        &self,
        transport: &mut impl Transport,
        attestation: &Attestation,
        is_meant: fn(&PerDeviceRange) -> bool,
    ) -> Result<bool, Error> {
        let regions = self.reference.regions();
        let extents = self.extents(attestation.query);
        let has_part = |region: usize| regions[region].per_device.iter().any(is_meant);
        let differs = attestation.diagnosis == Diagnosis::Differs
            && attestation.measurement() == Some(Measurement::Differs);
        if !differs || !extents.iter().any(|e| has_part(e.region)) {
            return Ok(false);
        }
        // A shared reference lacks this device's bytes, so no per-device range can be compared.
        let is_left_out =
            |part: &&PerDeviceRange| is_meant(part) || *self.own != PerDeviceDigests::NONE;
        let mut others = Vec::new();
        for pages in attestation.differences.iter().filter(|pages| !pages.approximate) {
            let number = pages.region_number(self.reference);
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

/// Returns the ranges of `run` that lie outside all of the sorted `parts`.
fn gaps<'a>(run: Range<u64>, parts: impl Iterator<Item = &'a PerDeviceRange>) -> Vec<Range<u64>> {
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
