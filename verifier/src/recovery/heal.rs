//! Sends a device back the pages that differ, until a measurement finds none.

use std::collections::BTreeSet;

use hydra_files::{Reference, WriteCursor};
use hydra_manifest::List;
use hydra_protocol::{PAGE, RegionSet, Welcome};
use hydra_recovery::orders::{BATCH, Heal, PageNumber, Verb};

use super::errand::{Errand, Step};
use super::orders::Orders;
use super::outcome::{Effect, Outcome};
use super::task::Expected;
use crate::text::count;
use crate::{Error, Finding, Pages, Transport, select};

/// Malware may move while its pages are on their way, but not for ever: each round restarts it.
const ROUNDS: usize = 4;

/// A region's number, and a page of it.
type Place = (usize, usize);

impl<T: Transport> Errand<'_, T> {
    /// `named` are domains to restart even if none of their pages differs.
    pub(super) async fn heal(
        &mut self,
        expected: &Expected,
        named: &[String],
        welcome: &Welcome,
    ) -> Step<Outcome> {
        let (reference, (mut orders, _)) = (&*expected.reference, self.open(welcome).await?);
        let mut to_restart: BTreeSet<_> =
            named.iter().map(|pd| first_region_of(reference, pd)).collect::<Result<_, _>>()?;
        let (mut cursor, mut healed, mut restarted) =
            (WriteCursor::default(), Vec::new(), BTreeSet::new());
        let mut sent = BTreeSet::new();
        for round in 0.. {
            let mut attestation = self.measure(expected, &mut cursor).await?;
            if matches!(attestation.finding, Finding::Restored | Finding::Outvoted) {
                // Those writes are over. Any that a second look finds are still going on.
                attestation = self.measure(expected, &mut cursor).await?;
            }
            if attestation.welcome.is_some_and(|now| now.boot_id != welcome.boot_id) {
                return Ok(Outcome::new(Effect::Inconclusive, "it rebooted meanwhile"));
            }
            match attestation.finding {
                Finding::Matches if to_restart.is_empty() => break,
                Finding::Matches | Finding::Differs | Finding::Restored
                    if !attestation.cut_short => {}
                _ => return Ok(self.distrust("it was to be healed", attestation)),
            }
            if attestation.finding == Finding::Restored {
                to_restart.extend(attestation.written.iter().map(|run| region_of(reference, run)));
            }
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
                return Ok(
                    Outcome::new(Effect::Refused, reason).with_pages(attestation.differences)
                );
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
            sent.extend(places);
            healed.extend(attestation.differences);
        }
        let reason = match Vec::from_iter(restarted).join(", ") {
            domains if domains.is_empty() => "nothing differs, so nothing was done".into(),
            domains if sent.is_empty() => {
                format!("{domains} restarted; its memory is what was shipped")
            }
            domains => {
                let pages = count(sent.len() as u64, "page");
                format!("{pages} sent back and {domains} restarted; its memory is what was shipped")
            }
        };
        Ok(Outcome::new(Effect::Shown, reason).with_pages(healed))
    }

    /// Each batch of pages is written at once, between a stop and a restart of its domains.
    async fn send_pages(
        &mut self,
        orders: &mut Orders<'_>,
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
            orders
                .command(
                    self.link(),
                    &Vec::from_iter(pages),
                    Verb::Heal,
                    &Heal { regions, pages: numbers },
                )
                .await?;
            self.wait_for_restarts(orders).await?;
        }
        Ok(())
    }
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
