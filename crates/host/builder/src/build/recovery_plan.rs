//! Plans which services the recovery domain offers, and whose memory it may write for them.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use hydra_manifest::{MAX_ERASABLE, Services};
use hydra_protocol::Service;

use super::region_plan::{Planner, RegionPlan};
use crate::board::Board;
use crate::description::Element;
use crate::ranges::{covered, overlap, pages_of};

/// The defaults for how long a trial waits to be confirmed, and for how long a ticket lasts.
const TRIAL_SECONDS: u64 = 300;
const WATCHDOG_SECONDS: u64 = 3600;

/// The limits of both times. In under 5 seconds, a healthy device could not hear from its verifier.
const SECONDS: Range<u64> = 5..366 * 24 * 3600;

pub struct RecoveryPlan<'a> {
    pub domain: usize,
    pub services: Services,
    pub trial_s: u32,
    pub ticket_s: u32,
    /// For each attestable region, a bit for each child that healing it restarts. Zero means that
    /// the region cannot be healed.
    pub healing: Vec<u64>,
    pub erasable: Vec<Erasable<'a>>,
}

/// The memory that one `<hydra:erasable>` names.
pub struct Erasable<'a> {
    pub domain: usize,
    pub name: &'a str,
    /// Whether the memory is a `<memory_region>`, and not part of the program.
    pub is_region: bool,
    pub addresses: Range<u64>,
    /// A bit for each child that erasing the memory restarts.
    pub restarts: u64,
}

impl RecoveryPlan<'_> {
    pub fn reboots(&self) -> bool {
        self.services.has(Service::Reset) || self.has_deadlines()
    }

    fn has_deadlines(&self) -> bool {
        self.services.has(Service::Update) || self.services.has(Service::Watchdog)
    }

    /// Yields the numbers of the attestable regions that can be healed.
    pub fn healable(&self) -> impl Iterator<Item = usize> {
        (0..self.healing.len()).filter(|number| self.healing[*number] != 0)
    }
}

impl<'a> Planner<'_, 'a> {
    /// Plans the recovery domain, or returns `None` if the system has none.
    pub fn recovery(
        &self,
        services: Services,
        regions: &[RegionPlan<'a>],
        board: &Board,
    ) -> Result<Option<RecoveryPlan<'a>>> {
        let Some(element) = self.system.recovery()? else { return Ok(None) };
        let seconds = |attribute: &str, service: Service, default: u64| {
            let seconds = element.number_or(attribute, default)?;
            let problem = format!("the time for {service} is from 5 seconds to a year");
            ensure!(SECONDS.contains(&seconds), element.error(problem));
            Ok(if services.has(service) { seconds as u32 } else { 0 })
        };
        let healing = |region: &RegionPlan<'a>| {
            let restarts = self.restarts_for(region.domain, region.memory).ok();
            restarts.filter(|_| services.has(Service::Heal)).unwrap_or(0)
        };
        let declared = || self.system.all("hydra:erasable");
        let erasable = declared().map(|element| self.erasable(element, regions));
        let plan = RecoveryPlan {
            domain: self.system.index_of(element.parent()),
            services,
            trial_s: seconds("trial_seconds", Service::Update, TRIAL_SECONDS)?,
            ticket_s: seconds("watchdog_seconds", Service::Watchdog, WATCHDOG_SECONDS)?,
            healing: regions.iter().map(healing).collect(),
            erasable: erasable.collect::<Result<_>>()?,
        };
        if let Some(excess) = declared().nth(MAX_ERASABLE) {
            bail!(excess.error("at most 32 things can be erasable; put them in one section"));
        }
        self.check_board(&plan, board).map_err(|problem| element.error(problem))?;
        Ok(Some(plan))
    }

    fn check_board(&self, plan: &RecoveryPlan, board: &Board) -> Result<(), String> {
        let drives = |names: &[&str]| board.drives(self.system, names);
        let lacks = |what: &str, services: &str| {
            let board = &board.microkit_board;
            Err(format!(
                "{services} needs {what}, which HYDRA does not have on {board} in this system"
            ))
        };
        if plan.reboots() && self.architecture.firmware_kind().is_none() && !drives(&["reset"]) {
            lacks("a way to reboot", "each of reset, update and watchdog")
        } else if plan.has_deadlines() && !drives(&["watchdog", "deadline_watchdog"]) {
            lacks("the watchdog", "each of update and watchdog")
        } else if plan.services.has(Service::Update) && !board.has_card(self.system) {
            lacks("the disk", "update")
                .map_err(|problem| problem + "; if sDDF drives it, add [disk]")
        } else {
            Ok(())
        }
    }

    /// Returns a bit for each child to restart when a domain's program, or its memory region, is
    /// rewritten. The error is the name of a domain that would need a restart and cannot have one.
    fn restarts_for(&self, owner: usize, region: Option<&'a str>) -> Result<u64, &'a str> {
        let bit = |domain: usize| {
            let child = self.children.iter().find(|child| child.domain == domain);
            child.filter(|child| child.restart.is_some()).map(|child| 1 << child.id)
        };
        let mut set = bit(owner).ok_or(self.system.name(owner))?;
        for map in region.into_iter().flat_map(|region| self.system.maps_of(region)) {
            let only_reads = (!map.is_writable() && !map.is_executable()).then_some(0);
            let mapper = map.parent();
            set |= bit(self.system.index_of(mapper)).or(only_reads).ok_or(mapper.name())?;
        }
        Ok(set)
    }

    fn erasable(&self, element: Element<'a>, regions: &[RegionPlan]) -> Result<Erasable<'a>> {
        let domain = self.system.index_of(element.parent());
        let memory = element.get("mr");
        let (name, addresses) = match memory {
            Some(name) => (name, self.erasable_memory(name, element)?),
            None => super::parts::named(element, &self.programs[domain])?,
        };
        let is_data = |page: u64| self.programs[domain].data.contains(&page);
        let is_writable = memory.is_some() || pages_of(addresses.clone()).all(is_data);
        ensure!(is_writable, element.error(format!("{name} is constant, so it cannot be erased")));
        let measures_it = |region: &RegionPlan| match memory {
            Some(_) => region.memory == memory,
            None => {
                let pages = region.pages();
                let holes = region.holes.iter().cloned();
                let shared = addresses.start.max(pages.start)..addresses.end.min(pages.end);
                region.domain == domain && overlap(&pages, &addresses) && !covered(&shared, holes)
            }
        };
        let problem = format!("{name} is measured, and would differ once erased; choose one");
        ensure!(!regions.iter().any(measures_it), element.error(problem));
        let restarts = self.restarts_for(domain, memory).map_err(|other| {
            let fix = "give that `restart = true`, or <hydra:restart/>";
            element.error(format!("erasing {name} restarts {other}; {fix}"))
        })?;
        Ok(Erasable { domain, name, is_region: memory.is_some(), addresses, restarts })
    }

    fn erasable_memory(&self, name: &'a str, element: Element<'a>) -> Result<Range<u64>> {
        let (own, region) = self.system.mapped_beside(element, name)?;
        let why = self.system.why_unmeasurable(name).map(|(_, why)| why);
        let from_file = region.get("prefill_path").or(region.get("hydra:fill"));
        let from_file = from_file.map(|_| "its bytes are in the image, and come back at boot");
        if let Some(why) = why.or(from_file) {
            bail!(element.error(format!("{name} cannot be erased: {why}")));
        }
        let start = own.number("vaddr")?;
        let size = region.number("size")?;
        let room = self.architecture.addresses().stride;
        let problem = format!("an erasable region has at most {} GiB", room >> 30);
        ensure!(size <= room, region.error(problem));
        Ok(start..start + size)
    }
}
