//! Sends a device back the pages that differ, and restarts whatever wrote where nothing should,
//! until a measurement finds neither.

use std::collections::BTreeSet;

use hydra_files::Reference;
use hydra_manifest::List;
use hydra_protocol::{PAGE, RegionSet, Welcome};
use hydra_recovery::commands::{BATCH, Heal, Opcode, PageNumber};

use super::commands::CommandSession;
use super::operation::Expected;
use super::outcome::{Effect, Outcome};
use super::steps::{OperationRun, Step};
use crate::text::count;
use crate::{Diagnosis, Error, Pages, Transport, select};

/// Malware may move while its pages are on their way, but not for ever: each round restarts it.
const ROUNDS: usize = 4;

/// A region's number, and a page of it.
type Place = (usize, usize);

impl<T: Transport> OperationRun<'_, T> {
    /// `named` are domains to restart even if none of their pages differs.
    pub(super) async fn heal(
        &mut self,
        expected: &Expected,
        named: &[String],
        welcome: &Welcome,
    ) -> Step<Outcome> {
        let reference = &*expected.reference;
        let (mut orders, _) = self.open(welcome).await?;
        let mut to_restart: BTreeSet<_> =
            named.iter().map(|pd| first_region_of(reference, pd)).collect::<Result<_, _>>()?;
        // A reboot since an earlier run of this task has restarted every domain.
        if self.has_rebooted_since_order(welcome) {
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
                | Diagnosis::Restored
                | Diagnosis::Outvoted
                    if !attestation.cut_short => {}
                _ => return Ok(self.distrust("it was to be healed", attestation)),
            }
            // Whatever made these writes is still among its domain's data, so that domain restarts.
            // The next round then counts only later writes.
            let written = attestation.written.iter().map(|run| region_of(reference, run));
            to_restart.extend(written.clone());
            affected.extend(written);
            found_writes |= !attestation.written.is_empty();
            attestation.acknowledge(&mut cursor);
            let mut places: Vec<_> =
                attestation.differences.iter().flat_map(|run| places_of(reference, run)).collect();
            // Malware in code could undo whatever was healed before it.
            places.sort_by_key(|(region, _)| reference.regions()[*region].writable);
            let mut regions = places.iter().map(|(region, _)| region).chain(&to_restart);
            if let Some(fixed) =
                regions.find(|region| !reference.offers().healable.contains(region))
            {
                let region = &reference.regions()[*fixed];
                let reason = format!(
                    "healing {region} would restart a domain that must not be; use `reset`"
                );
                let pages = match attestation.diagnosis {
                    Diagnosis::Differs => attestation.differences,
                    _ => attestation.written,
                };
                return Ok(Outcome::new(Effect::Refused, reason).with_pages(pages));
            }
            // Of a page that has been sent, only the device's own bytes can have stayed wrong.
            let is_beyond_help =
                |place: &Place| has_own_bytes(reference, *place) && sent.contains(place);
            if round == ROUNDS || (!places.is_empty() && places.iter().all(is_beyond_help)) {
                let mut outcome = self.distrust("it was healed", attestation);
                outcome.reason += if round == ROUNDS {
                    "; use `reset`"
                } else {
                    "; only `reset` brings back per-device bytes"
                };
                return Ok(outcome);
            }
            self.send_pages(&mut orders, reference, &places, &to_restart).await?;
            let regions =
                places.iter().map(|(region, _)| *region).chain(std::mem::take(&mut to_restart));
            restarted.extend(regions.map(|region| reference.regions()[region].pd.as_str()));
            affected.extend(places.iter().map(|(region, _)| *region));
            sent.extend(places);
            healed.extend(attestation.differences);
        }
        let restarted = Vec::from_iter(restarted.into_iter().map(String::from));
        let mut reason = match restarted.join(", ") {
            domains if domains.is_empty() => "nothing differs, so nothing was done".into(),
            domains if sent.is_empty() => {
                format!("{domains} restarted; its memory is what was shipped")
            }
            domains => {
                let pages = count(sent.len() as u64, "page");
                format!("{pages} sent back and {domains} restarted; its memory is what was shipped")
            }
        };
        if found_writes {
            reason += "; the writes stay on record until they are acknowledged";
        }
        let needs_reboot = vault_clients_among(reference, &affected);
        if !needs_reboot.is_empty() {
            reason += &format!(
                "; it needs a reboot, because its vault refuses keys and secrets to {} once it has seen the change",
                needs_reboot.join(", ")
            );
        }
        Ok(Outcome {
            restarted,
            needs_reboot,
            ..Outcome::new(Effect::Shown, reason).with_pages(healed)
        })
    }

    /// Each batch of pages is written at once, between a stop and a restart of its domains.
    async fn send_pages(
        &mut self,
        orders: &mut CommandSession<'_>,
        reference: &Reference,
        places: &[Place],
        restarted: &BTreeSet<usize>,
    ) -> Step<()> {
        if !places.is_empty() {
            self.say(format!("sending {}", count(places.len() as u64, "page")));
        }
        let regions = RegionSet::from_iter(restarted.iter().copied()).0.into();
        for batch in places.chunks(BATCH / PAGE).chain(places.is_empty().then_some(places)) {
            let pages = batch
                .iter()
                .flat_map(|(region, page)| reference.regions()[*region].common_page(*page));
            let number = |(region, page): &Place| PageNumber {
                region: *region as u8,
                page: (*page as u32).into(),
            };
            let numbers =
                List::new(&Vec::from_iter(batch.iter().map(number))).expect("it is one batch");
            let mut once = self.session.take().map(|session| orders.once(session));
            once.as_mut()
                .unwrap_or(&mut *orders)
                .command(
                    self.link(),
                    &Vec::from_iter(pages),
                    Opcode::Heal,
                    &Heal { regions, pages: numbers },
                )
                .await?;
            self.wait_for_restarts(orders).await?;
        }
        Ok(())
    }
}

/// The vault's clients whose clean check covers any of these regions.
fn vault_clients_among(reference: &Reference, regions: &BTreeSet<usize>) -> Vec<String> {
    let regions = RegionSet::from_iter(regions.iter().copied());
    let clients = reference.vault().into_iter().flat_map(|vault| &vault.clients);
    let affected =
        clients.filter(|client| reference.regions_used_by(&client.pd).0 & regions.0 != 0);
    affected.map(|client| client.pd.clone()).collect()
}

/// One that can be healed, if the domain has any.
fn first_region_of(reference: &Reference, domain: &str) -> Result<usize, Error> {
    let extents = select::regions(reference, Some(domain), None)?.extents(reference.regions());
    let own = extents.into_iter().flatten().map(|extent| extent.region);
    Ok(own.min_by_key(|number| !reference.offers().healable.contains(number)).unwrap_or_default())
}

fn region_of(reference: &Reference, run: &Pages) -> usize {
    reference
        .regions()
        .iter()
        .take_while(|region| (&region.pd, &region.name) != (&run.pd, &run.region))
        .count()
}

fn places_of(reference: &Reference, run: &Pages) -> impl Iterator<Item = Place> + use<> {
    let number = region_of(reference, run);
    let offsets = reference.regions()[number].offsets(run.start..run.end);
    (offsets.start / PAGE..offsets.end / PAGE).map(move |page| (number, page))
}

fn has_own_bytes(reference: &Reference, (region, page): Place) -> bool {
    let region = &reference.regions()[region];
    let start = region.start + (page * PAGE) as u64;
    region.per_device.iter().any(|part| part.start < start + PAGE as u64 && start < part.end)
}
