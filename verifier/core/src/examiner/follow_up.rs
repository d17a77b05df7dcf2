//! After a measurement, finds the pages that differ and reads the device's record of writes.

use hydra_files::{Region, WriteCursor};
use hydra_protocol::{Extent, Query, Report, Selection};

use super::Examiner;
use super::tree_search::Suspicion;
use crate::{Attestation, Diagnosis, Error, Transport};

/// Which regions' writes are to be listed.
#[derive(Clone, Copy, PartialEq)]
pub enum Writes {
    /// No region's, because the user has opted out.
    Ignored,
    /// The regions that nothing should write. A verdict depends only on these.
    Unexpected,
    /// Every region's, including the writes that a healthy device makes.
    All,
}

/// What an incremental measurement leaves to be searched.
struct Search<'a> {
    report: &'a Report,
    extents: Vec<Extent>,
    differs: bool,
    writes: Writes,
}

impl Writes {
    fn includes(self, region: &Region) -> bool {
        match self {
            Self::Ignored => false,
            Self::Unexpected => !region.writes_expected,
            Self::All => true,
        }
    }
}

impl Examiner<'_> {
    /// Finds what differs, and what was written since `cursor`.
    ///
    /// The cursor moves on only where no unexpected write was found. [`Attestation::acknowledge`]
    /// moves it past the others.
    pub(super) async fn follow_up(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
        cursor: &mut WriteCursor,
        writes: Writes,
    ) -> Result<(), Error> {
        attestation.ignores_writes = writes == Writes::Ignored;
        let (Some(report), Some(boot)) = (attestation.report, attestation.measured_boot()) else {
            return Ok(());
        };
        let extents = self.extents(attestation.query);
        let is_selected = |name: &&str| {
            extents.iter().any(|e| self.reference.regions()[e.region].to_string() == *name)
        };
        let acknowledged = cursor.acknowledged(&boot).map(|(name, _)| name).filter(is_selected);
        attestation.acknowledged = acknowledged.map(Into::into).collect();

        if attestation.query.incremental.is_some() {
            attestation.rebooted = cursor.is_from_other_boot(&boot);
            let differs = attestation.diagnosis == Diagnosis::Differs;
            let search = Search { report: &report, extents, differs, writes };
            self.search_all(transport, search, attestation, cursor).await
        } else {
            // The cursor records incremental attestations only, so a full measurement gets a copy.
            self.follow_full(transport, attestation, &mut cursor.clone(), writes).await
        }
    }

    /// Sends an incremental query after a full measurement, which neither updates the device's hash
    /// trees nor reports its writes.
    async fn follow_full(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
        cursor: &mut WriteCursor,
        writes: Writes,
    ) -> Result<(), Error> {
        let differs = attestation.diagnosis == Diagnosis::Differs;
        let has_record = |number: usize| {
            let region = &self.reference.regions()[number];
            let is_tracked =
                region.writable && !self.reference.coverage().unlocked.contains(&number);
            // A change that the vault has found counts as a write, even in code.
            writes.includes(region) && (is_tracked || self.reference.vault().is_some())
        };
        let mut extents = self.extents(attestation.query);
        extents.retain(|extent| differs || has_record(extent.region));
        if extents.is_empty() {
            return Ok(());
        }
        let mut query = Query::new(Selection::Regions(extents.iter().map(|e| e.region).collect()));
        // Tracking may have missed a change, so after a mismatch every page is hashed again. After
        // a match only the record of writes is needed, and the digests may be of any age.
        query.incremental = Some(if differs { 0 } else { u32::MAX });
        let second = self.challenge(transport, query).await?;
        let is_same_boot = second.measured_boot() == attestation.measured_boot();
        let Some(report) = second.report.filter(|_| is_same_boot) else {
            attestation.cut_short = true;
            attestation.amend(|evidence| evidence.writes_unknown = true);
            return Ok(());
        };
        let differs = differs && second.diagnosis == Diagnosis::Differs;
        let search = Search { report: &report, extents, differs, writes };
        self.search_all(transport, search, attestation, cursor).await
    }

    /// Searches each extent, and then moves `cursor` past the regions without unexpected writes.
    async fn search_all(
        &self,
        transport: &mut impl Transport,
        Search { report, mut extents, differs, writes }: Search<'_>,
        attestation: &mut Attestation,
        cursor: &mut WriteCursor,
    ) -> Result<(), Error> {
        let Some(boot_id) = attestation.welcome.map(|welcome| welcome.boot_id) else {
            return Ok(());
        };
        let boot = boot_id.to_string();
        let regions = self.reference.regions();
        let is_whole = |extent: &Extent| {
            let region = &regions[extent.region];
            extent.offsets.len() as u64 == region.end - region.start
        };
        // Expected writes can be many, so they are searched last and cannot use up the time.
        extents.sort_by_key(|extent| regions[extent.region].writes_expected);
        // The report says only that something was written. The write may have been an expected one,
        // or lie outside a selected range.
        let is_ambiguous =
            extents.iter().any(|e| regions[e.region].writes_expected || !is_whole(e));
        let mut unexpected = Vec::new();
        for extent in &extents {
            let region = &regions[extent.region];
            let written_since = Some(cursor.last(&boot, region))
                .filter(|last| writes.includes(region) && report.last_written > *last);
            let suspicion = Suspicion { differs, written_since };
            let known = attestation.written.len();
            let searched = self.search(transport, boot_id, extent, suspicion, attestation).await?;
            if attestation.written.len() == known {
                continue;
            }
            if is_ambiguous && !searched.was_answered && !region.writes_expected {
                attestation.written.truncate(known);
                attestation.amend(|evidence| evidence.writes_unknown = true);
                continue;
            }
            attestation.amend(|evidence| evidence.written.0 |= 1 << extent.region);
            if !region.writes_expected {
                unexpected.push((extent.region, searched.last_written));
            }
        }
        attestation.differences.sort_by_key(|pages| pages.region_number(self.reference));
        attestation.written.sort_by_key(|pages| pages.region_number(self.reference));

        // After an incomplete search the cursor stays, so that the next attestation repeats it.
        if attestation.cut_short {
            return Ok(());
        }
        let sequence = report.attestation_number.get();
        for extent in extents.iter().filter(|extent| is_whole(extent)) {
            let region = &regions[extent.region];
            match unexpected.iter().find(|(number, _)| *number == extent.region) {
                None => cursor.record(&boot, region, sequence),
                Some((_, last_written)) => {
                    attestation.shown.record(&boot, region, sequence);
                    attestation.shown.acknowledge(&boot, region, sequence.min(*last_written));
                }
            }
        }
        Ok(())
    }
}
