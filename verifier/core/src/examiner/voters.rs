//! Asks the voters what they have found, so that no repair can hide a change.

use hydra_files::{Region, Replicated, WriteCursor};
use hydra_protocol::{FAULTS_OPCODE, Faults, PAGE};

use super::Examiner;
use crate::replicas::{FaultyDomain, HardwareFaults};
use crate::{Attestation, Error, Pages, Transport};

impl Examiner<'_> {
    /// Adds the hardware faults, and as written pages any measured memory that was put back since `cursor`.
    pub(super) async fn hear_voters(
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

        // The cursor counts these as it does the looks at a region. A full counter hides nothing.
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
        let outvoted = changed.iter().map(|pages| self.region_of(pages)).collect();
        attestation.amend(|evidence| evidence.outvoted = outvoted);
        if selected.len() == self.reference.regions().len() {
            attestation.shown.record(&boot, &counter, changes.into());
            for pages in &changed {
                let region = &self.reference.regions()[self.region_of(pages)];
                attestation.shown.acknowledge(&boot, region, report.sequence.get());
            }
        }
        attestation.written.extend(changed);
        Ok(())
    }
}

/// What a voter has put back in one of a copy's regions. Without its record, it may be any of it.
fn changed_pages(
    number: usize,
    region: &Region,
    domain: &Replicated,
    record: Option<&Faults>,
) -> Option<Pages> {
    let whole = Pages {
        approximate: true,
        ..Pages::new(region, &(0..(region.end - region.start) as usize / PAGE))
    };
    let Some(record) = record else { return Some(whole) };
    (record.changed_regions.get() >> number & 1 == 1).then_some(())?;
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
