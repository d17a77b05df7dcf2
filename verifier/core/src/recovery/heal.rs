//! Heals a device: sends back the pages that differ, and restarts each domain that made an
//! unexpected write or has an anomaly, until a measurement finds none of these.

use std::collections::BTreeSet;

use hydra_files::{Anomaly, Reference};
use hydra_manifest::List;
use hydra_protocol::{PAGE, RegionSet, Welcome};
use hydra_recovery::commands::{BATCH, Heal, Opcode, PageNumber};

use super::commands::CommandSession;
use super::operation::Expected;
use super::outcome::{Effect, Outcome};
use super::steps::{OperationRun, Step};
use crate::text::count;
use crate::{Diagnosis, Error, Pages, Transport, select};

/// The most rounds of healing. Malware may move while pages are sent, so one round may not do.
const ROUNDS: usize = 4;

/// A region's number, and the number of a page within that region.
type PageId = (usize, usize);

impl<T: Transport> OperationRun<'_, T> {
    /// Heals the device. The `named` domains restart even if none of their pages differs.
    pub(super) async fn heal(
        &mut self,
        expected: &Expected,
        named: &[String],
        welcome: &Welcome,
    ) -> Step<Outcome> {
        let reference = &*expected.reference;
        let (mut commands, _) = self.open(welcome).await?;
        let mut to_restart: BTreeSet<_> =
            named.iter().map(|pd| first_region_of(reference, pd)).collect::<Result<_, _>>()?;
        // A reboot since an earlier run of this operation has restarted every domain.
        if self.has_rebooted_since_command(welcome) {
            to_restart.clear();
        }
        let mut cursor = self.cursor.clone();
        // The regions that were changed or written in this boot, as far as this verifier knows.
        let mut affected = BTreeSet::new();
        for (name, _) in cursor.acknowledged(&welcome.boot_id.to_string()) {
            let regions = reference.regions().iter().enumerate();
            for (number, region) in regions.filter(|(_, region)| region.to_string() == name) {
                affected.insert(number);
                // Another domain that shares this region may have been the writer.
                if named.contains(&region.pd) && reference.offers().healable.contains(&number) {
                    to_restart.insert(number);
                }
            }
        }
        let mut healed = Vec::new();
        let mut restarted = BTreeSet::new();
        let mut sent = BTreeSet::new();
        let mut found_writes = false;
        let mut found_anomalies = false;
        for round in 0.. {
            let attestation = self.measure_once_loaded(expected, &mut cursor).await?;
            if attestation.welcome.is_some_and(|now| now.boot_id != welcome.boot_id) {
                return Ok(Outcome::new(Effect::Inconclusive, "it rebooted meanwhile"));
            }
            if attestation.measured_boot().is_some()
                && (round == 0 || attestation.diagnosis != Diagnosis::Matches)
            {
                self.record(welcome, Some(&attestation)).await?;
            }
            match attestation.diagnosis {
                Diagnosis::Matches if to_restart.is_empty() => break,
                Diagnosis::Matches
                | Diagnosis::Differs
                | Diagnosis::Anomalous
                | Diagnosis::Restored
                | Diagnosis::Outvoted
                    if !attestation.cut_short
                        && !attestation.anomalies.contains(&Anomaly::without_details()) => {}
                _ => return Ok(self.untrusted("it was to be healed", attestation)),
            }
            // Whatever made these writes is still in its domain's data, so that domain restarts.
            // The next round then counts only later writes.
            let written = attestation.written.iter().map(|run| run.region_number(reference));
            to_restart.extend(written.clone());
            affected.extend(written);
            found_writes |= !attestation.written.is_empty();
            for anomaly in &attestation.anomalies {
                let region = first_region_of(reference, &anomaly.domain)?;
                to_restart.extend((!anomaly.restarted).then_some(region));
                affected.insert(region);
                found_anomalies = true;
            }
            attestation.acknowledge(&mut cursor);
            let runs = attestation.differences.iter();
            let mut page_ids: Vec<_> = runs.flat_map(|run| page_ids_of(reference, run)).collect();
            // Code is healed first, since malware in code could undo what was healed before it.
            page_ids.sort_by_key(|(region, _)| reference.regions()[*region].writable);
            let mut regions = page_ids.iter().map(|(region, _)| region).chain(&to_restart);
            if let Some(fixed) =
                regions.find(|region| !reference.offers().healable.contains(region))
            {
                let region = &reference.regions()[*fixed];
                let reason = format!(
                    "healing {region} would restart a domain that must not be; use `reset`"
                );
                let pages = match attestation.diagnosis {
                    Diagnosis::Differs | Diagnosis::Anomalous => attestation.changes(),
                    _ => attestation.written,
                };
                return Ok(Outcome::new(Effect::Refused, reason).with_pages(pages));
            }
            // A page that has been sent can still differ only in its per-device bytes.
            let is_unhealable = |page_id: &PageId| {
                has_per_device_bytes(reference, *page_id) && sent.contains(page_id)
            };
            if round == ROUNDS || (!page_ids.is_empty() && page_ids.iter().all(is_unhealable)) {
                let mut outcome = self.untrusted("it was healed", attestation);
                outcome.reason += if round == ROUNDS {
                    "; use `reset`"
                } else {
                    "; only `reset` brings back per-device bytes"
                };
                return Ok(outcome);
            }
            self.send_pages(&mut commands, reference, &page_ids, &to_restart).await?;
            let regions =
                page_ids.iter().map(|(region, _)| *region).chain(std::mem::take(&mut to_restart));
            restarted.extend(regions.map(|region| reference.regions()[region].pd.as_str()));
            affected.extend(page_ids.iter().map(|(region, _)| *region));
            sent.extend(page_ids);
            healed.extend(attestation.changes());
        }
        let restarted = Vec::from_iter(restarted.into_iter().map(String::from));
        let needs_reboot = vault_clients_among(reference, &affected);
        let found = [(found_writes, "writes"), (found_anomalies, "anomalies")];
        let found = Vec::from_iter(
            found.into_iter().filter_map(|(is_found, what)| is_found.then_some(what)),
        );
        let reason = describe(sent.len(), &restarted, &found, &needs_reboot);
        Ok(Outcome { restarted, needs_reboot, pages: healed, ..Outcome::new(Effect::Done, reason) })
    }

    /// Sends pages in batches. The device stops their domains, writes a batch and restarts them.
    async fn send_pages(
        &mut self,
        commands: &mut CommandSession<'_>,
        reference: &Reference,
        page_ids: &[PageId],
        restarted: &BTreeSet<usize>,
    ) -> Step<()> {
        if !page_ids.is_empty() {
            self.announce(format!("sending {}", count(page_ids.len() as u64, "page")));
        }
        let regions = RegionSet::from_iter(restarted.iter().copied()).0.into();
        for batch in page_ids.chunks(BATCH / PAGE).chain(page_ids.is_empty().then_some(page_ids)) {
            let bytes = |&(region, page): &PageId| reference.regions()[region].common_page(page);
            let number = |(region, page): &PageId| PageNumber {
                region: *region as u8,
                page: (*page as u32).into(),
            };
            let numbers =
                List::new(&Vec::from_iter(batch.iter().map(number))).expect("it is one batch");
            let staged = Vec::from_iter(batch.iter().flat_map(bytes));
            let arguments = Heal { regions, pages: numbers };
            let mut once = self.session.take().map(|session| commands.once(session));
            let healing = once.as_mut().unwrap_or(&mut *commands);
            healing.execute(self.link(), &staged, Opcode::Heal, &arguments).await?;
            self.wait_for_restarts(commands).await?;
        }
        Ok(())
    }
}

/// Returns the reason in the outcome of a successful heal.
fn describe(pages: usize, restarted: &[String], found: &[&str], clients: &[String]) -> String {
    let domains = restarted.join(", ");
    let mut reason = if restarted.is_empty() {
        "nothing differs, so nothing was done".into()
    } else if pages == 0 {
        format!("{domains} restarted; its memory is what was shipped")
    } else {
        let pages = count(pages as u64, "page");
        format!("{pages} sent back and {domains} restarted; its memory is what was shipped")
    };
    if !found.is_empty() {
        reason +=
            &format!("; the {} stay on record until they are acknowledged", found.join(" and "));
    }
    if !clients.is_empty() {
        reason += "; it needs a reboot, because its vault refuses keys and secrets to ";
        reason += &format!("{} once it has seen the change", clients.join(", "));
    }
    reason
}

/// Returns the vault's clients whose clean check covers any of these regions.
fn vault_clients_among(reference: &Reference, regions: &BTreeSet<usize>) -> Vec<String> {
    let regions = RegionSet::from_iter(regions.iter().copied());
    let clients = reference.vault().into_iter().flat_map(|vault| &vault.clients);
    let affected =
        clients.filter(|client| reference.regions_used_by(&client.pd).0 & regions.0 != 0);
    affected.map(|client| client.pd.clone()).collect()
}

/// Returns the number of one of a domain's regions, and prefers one that can be healed.
fn first_region_of(reference: &Reference, domain: &str) -> Result<usize, Error> {
    let extents = select::regions(reference, Some(domain), None)?.extents(reference.regions());
    let own = extents.into_iter().flatten().map(|extent| extent.region);
    Ok(own.min_by_key(|number| !reference.offers().healable.contains(number)).unwrap_or_default())
}

fn page_ids_of(reference: &Reference, run: &Pages) -> impl Iterator<Item = PageId> + use<> {
    let number = run.region_number(reference);
    let offsets = reference.regions()[number].offsets(run.start..run.end);
    (offsets.start / PAGE..offsets.end / PAGE).map(move |page| (number, page))
}

fn has_per_device_bytes(reference: &Reference, (region, page): PageId) -> bool {
    let region = &reference.regions()[region];
    let start = region.start + (page * PAGE) as u64;
    region.per_device.iter().any(|part| part.start < start + PAGE as u64 && start < part.end)
}
