//! Opens the recovery domain's windows, and tells it what it may do through them.

use std::ops::Range;

use anyhow::{Context, Result};
use hydra_files::{Erasable, Offers, Reference};
use hydra_manifest::{Area, List, Recovery};
use hydra_protocol::{PAGE, Service};

use super::editor::{Editor, TOO_MANY_PARTS};
use super::recovery_plan::RecoveryPlan;
use crate::ranges::pages_of;

const MIB: usize = 1 << 20;

impl Editor<'_> {
    /// Points the placeholder pages of the recovery domain's windows on programs at the real
    /// frames.
    pub fn open_recovery_windows(&mut self) -> Result<()> {
        let Some(recovery) = &self.plan.recovery else { return Ok(()) };
        let architecture = self.plan.architecture;
        let mut open = |window: u64, owner: usize, addresses: Range<u64>| {
            let viewer = self.system.name(recovery.domain);
            let pages: Vec<_> = pages_of(addresses).collect();
            self.image.open_window(viewer, window, self.system.name(owner), &pages)
        };
        for number in recovery.healable().filter(|n| self.plan.regions[*n].memory.is_none()) {
            let region = &self.plan.regions[number];
            open(architecture.window(number), region.domain, region.pages())?;
        }
        for (number, piece) in recovery.erasable.iter().enumerate().filter(|(_, p)| !p.is_region) {
            open(architecture.erasable_window(number), piece.domain, piece.addresses.clone())?;
        }
        Ok(())
    }

    /// Returns what the reference tells a verifier about the recovery services.
    pub fn offers(&self, per_device_bytes: usize) -> Offers {
        let Some(recovery) = &self.plan.recovery else { return Offers::default() };
        let erasable = recovery.erasable.iter().map(|piece| Erasable {
            name: format!("{}/{}", self.system.name(piece.domain), piece.name),
            size: piece.addresses.end - piece.addresses.start,
        });
        let reporters = self.plan.reporters.iter().map(|reporter| reporter.domain);
        // Later releases can have at least half a MiB more, without a new card.
        let data_room = (per_device_bytes + MIB / 2).next_multiple_of(MIB) as u32;
        Offers {
            services: recovery.services.iter().map(|service| service.to_string()).collect(),
            healable: recovery.healable().collect(),
            erasable: erasable.collect(),
            trial_s: recovery.trial_s,
            ticket_s: recovery.ticket_s,
            health_reports: reporters.map(|domain| self.system.name(domain).into()).collect(),
            data_room: if recovery.services.has(Service::Update) { data_room } else { 0 },
        }
    }

    /// Returns all memory that the recovery domain may write, as each owner's name and addresses.
    pub fn recovery_writes(&self, recovery: &RecoveryPlan) -> Vec<(String, Range<u64>)> {
        let healable = recovery.healable().map(|number| &self.plan.regions[number]);
        let healable = healable.map(|region| (region.domain, self.addresses_of(region)));
        let erasable =
            recovery.erasable.iter().map(|piece| (piece.domain, piece.addresses.clone()));
        let named = |(domain, addresses): (usize, _)| (self.system.name(domain).into(), addresses);
        healable.chain(erasable).map(named).collect()
    }

    /// Writes the digests of the pages that the recovery domain can heal, and returns its settings.
    pub fn prepare_recovery(&mut self, reference: &Reference) -> Result<Option<Recovery>> {
        let Some(recovery) = &self.plan.recovery else { return Ok(None) };
        let architecture = self.plan.architecture;
        let code = self.image.executable_frames();
        let area = |window: u64, owner: usize, addresses: Range<u64>, domains: u64| {
            let owner = self.system.name(owner);
            let is_code = |page: u64| {
                self.image.mapping(owner, page).is_ok_and(|found| code.contains(&found.cap.object))
            };
            Area {
                window: (window + addresses.start % PAGE as u64).into(),
                size: (addresses.end - addresses.start).into(),
                domains: domains.into(),
                first_digest: 0.into(),
                executable: pages_of(addresses).any(is_code).into(),
            }
        };
        let mut regions = Vec::new();
        let mut digests = Vec::new();
        for (number, region) in reference.regions().iter().enumerate() {
            let owner = self.plan.regions[number].domain;
            let domains = recovery.healing[number];
            regions.push(Area {
                first_digest: (digests.len() as u32).into(),
                ..area(architecture.window(number), owner, region.start..region.end, domains)
            });
            digests.extend(region.common_digests().take_while(|_| domains != 0));
        }
        let erasable = recovery.erasable.iter().enumerate().map(|(number, piece)| {
            let window = architecture.erasable_window(number);
            area(window, piece.domain, piece.addresses.clone(), piece.restarts)
        });
        let settings = Recovery {
            release: reference.release(),
            services: recovery.services,
            trial_s: recovery.trial_s.into(),
            ticket_s: recovery.ticket_s.into(),
            regions: List::new(&regions).expect("the plan counted them"),
            kept: List::new(&reference.kept_in_healing()).context(TOO_MANY_PARTS)?,
            erasable: List::new(&Vec::from_iter(erasable)).expect("the plan counted them"),
        };
        let name = self.system.name(recovery.domain);
        self.image.write(name, architecture.digests(), digests.as_flattened())?;
        Ok(Some(settings))
    }
}
