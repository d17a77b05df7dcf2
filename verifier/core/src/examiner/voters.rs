//! Asks the voters what they have found, so that no repair can hide a change.

use hydra_files::{Region, Replicated, WriteCursor};
use hydra_protocol::{FAULTS_OPCODE, Faults, PAGE};

use super::Examiner;
use crate::replicas::{FaultyDomain, HardwareFaults};
use crate::{Attestation, Error, Pages, Transport};

impl Examiner<'_> {
    /// Adds the hardware faults. Measured memory repaired since `cursor` counts as written.
    pub(super) async fn ask_voters(
        &self,
        transport: &mut impl Transport,
        attestation: &mut Attestation,
        cursor: &WriteCursor,
    ) -> Result<(), Error> {
        let (Some(boot), Some(report), Some(welcome)) =
            (attestation.measured_boot(), attestation.report, attestation.welcome)
        else {
            return Ok(());
        };
        let count = report.health.divergences();
        let changes = report.health.changes();
        if count == 0 {
            return Ok(());
        }
        let domains = self.reference.replicated();
        let records: Vec<Faults> =
            self.records(transport, welcome.boot_id, FAULTS_OPCODE, domains.len() as u8).await?;
        let faulty = domains.iter().zip(&records).filter(|(_, faults)| faults.count != 0);
        let faulty =
            Vec::from_iter(faulty.map(|(domain, faults)| FaultyDomain::new(domain, faults)));
        let count =
            faulty.iter().map(|domain| domain.count).fold(0, u32::saturating_add).max(count);
        attestation.hardware_faults = Some(HardwareFaults { count, domains: faulty });

        // The cursor keeps the number of changes seen under a made-up region's name. A saturated
        // counter could hide a new change, so it always counts as new.
        let counter = Region { pd: "voters".into(), name: "changes".into(), ..Region::default() };
        if u64::from(changes) <= cursor.last(&boot, &counter) && changes < u16::MAX {
            return Ok(());
        }
        let selected = self.extents(attestation.query);
        let regions =
            selected.iter().map(|extent| (extent.region, &self.reference.regions()[extent.region]));
        let changed = regions.filter_map(|(number, region)| {
            let voter = domains.iter().position(|domain| domain.copies.contains(&region.pd))?;
            changed_pages(number, region, &domains[voter], records.get(voter))
        });
        let changed = Vec::from_iter(changed);
        let outvoted = changed.iter().map(|pages| pages.region_number(self.reference)).collect();
        attestation.amend(|evidence| evidence.outvoted = outvoted);
        if selected.len() == self.reference.regions().len() {
            attestation.shown.record(&boot, &counter, changes.into());
            for pages in &changed {
                let region = &self.reference.regions()[pages.region_number(self.reference)];
                attestation.shown.acknowledge(&boot, region, report.attestation_number.get());
            }
        }
        attestation.written.extend(changed);
        Ok(())
    }
}

/// Returns the pages that a voter has repaired in one region of a copy. Without the voter's record,
/// the whole region is returned as approximate.
fn changed_pages(
    number: usize,
    region: &Region,
    domain: &Replicated,
    record: Option<&Faults>,
) -> Option<Pages> {
    let all_pages = 0..(region.end - region.start) as usize / PAGE;
    let whole = Pages { approximate: true, ..Pages::new(region, &all_pages) };
    let Some(record) = record else { return Some(whole) };
    if record.changed_regions.get() >> number & 1 == 0 {
        return None;
    }
    let copy = domain.copies.iter().position(|copy| *copy == region.pd)?;
    let latest = record.changed.get(copy).map(|found| found.address.get());
    let Some(address) = latest.filter(|address| (region.start..region.end).contains(address))
    else {
        return Some(whole);
    };
    let page = (address - region.start) as usize / PAGE;
    let changed = domain.symbol_at(address).map(Into::into);
    Some(Pages { changed: Vec::from_iter(changed), ..Pages::new(region, &(page..page + 1)) })
}
