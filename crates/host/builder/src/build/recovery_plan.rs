//! What the recovery domain is to offer, and whose memory it may write for that.

use std::ops::Range;

use anyhow::{Result, bail, ensure};
use hydra_manifest::{MAX_ERASABLE, Services};
use hydra_protocol::Service;

use super::target::{Context, Target};
use crate::board::Board;
use crate::description::Element;
use crate::elf::pages_of;
use crate::ranges::{covered, overlap};

/// How long a trial waits to be confirmed, and how long a ticket lasts, unless the description says.
const TRIAL_SECONDS: u64 = 300;
const WATCHDOG_SECONDS: u64 = 3600;

/// With less, a healthy device could never hear from its verifier in time. More is a year.
const SECONDS: Range<u64> = 5..366 * 24 * 3600;

/// Domains are named by their index, as in [`crate::description::System::name`].
pub struct RecoveryPlan<'a> {
    pub domain: usize,
    pub services: Services,
    pub trial_s: u32,
    pub ticket_s: u32,
    /// For each target, the children that healing it restarts. With none, it cannot be healed.
    pub healing: Vec<u64>,
    pub erasable: Vec<Erasable<'a>>,
}

/// A `<hydra:erasable>`.
pub struct Erasable<'a> {
    pub domain: usize,
    pub name: &'a str,
    /// Whether it is a `<memory_region>`, and not part of the program.
    pub is_region: bool,
    pub addresses: Range<u64>,
    /// The children that erasing it restarts.
    pub restarts: u64,
}

impl RecoveryPlan<'_> {
    pub fn reboots(&self) -> bool {
        self.services.has(Service::Reset) || self.has_deadlines()
    }

    fn has_deadlines(&self) -> bool {
        self.services.has(Service::Update) || self.services.has(Service::Watchdog)
    }

    /// The numbers of the targets that it can heal.
    pub fn healable(&self) -> impl Iterator<Item = usize> {
        (0..self.healing.len()).filter(|number| self.healing[*number] != 0)
    }
}

impl<'a> Context<'_, 'a> {
    /// `None` if the system has no recovery domain.
    pub fn recovery(
        &self,
        services: Services,
        targets: &[Target<'a>],
        board: &Board,
    ) -> Result<Option<RecoveryPlan<'a>>> {
        let Some(element) = self.system.recovery()? else { return Ok(None) };
        let seconds = |attribute: &str, service: Service, default: u64| {
            let seconds = element.number_or(attribute, default)?;
            let problem = format!("the time for {service} is from 5 seconds to a year");
            ensure!(SECONDS.contains(&seconds), element.error(problem));
            Ok(if services.has(service) { seconds as u32 } else { 0 })
        };
        let healing = |target: &Target<'a>| {
            let restarts = self.restarts_for(target.domain, target.memory).ok();
            restarts.filter(|_| services.has(Service::Heal)).unwrap_or(0)
        };
        let erasable = self.system.erasable().map(|element| self.erasable(element, targets));
        let plan = RecoveryPlan {
            domain: self.system.index_of(element.parent()),
            services,
            trial_s: seconds("trial_seconds", Service::Update, TRIAL_SECONDS)?,
            ticket_s: seconds("watchdog_seconds", Service::Watchdog, WATCHDOG_SECONDS)?,
            healing: targets.iter().map(healing).collect(),
            erasable: erasable.collect::<Result<_>>()?,
        };
        if let Some(excess) = self.system.erasable().nth(MAX_ERASABLE) {
            bail!(excess.error("at most 32 things can be erasable; put them in one section"));
        }
        self.check_board(&plan, board).map_err(|problem| element.error(problem))?;
        Ok(Some(plan))
    }

    fn check_board(&self, plan: &RecoveryPlan, board: &Board) -> Result<(), String> {
        let drives = |names: &[&str]| {
            let mut devices = self.system.root.descendants().filter(|e| e.is("hydra:device"));
            devices.any(|e| names.contains(&e.name()) && board.devices.contains_key(e.name()))
        };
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
        } else if plan.services.has(Service::Update) && !drives(&["disk", "card"]) {
            lacks("the disk", "update")
        } else {
            Ok(())
        }
    }

    /// The children to restart when a domain's program, or a region of its, is rewritten. Or else
    /// a domain that would have to be, and cannot.
    fn restarts_for(&self, owner: usize, region: Option<&'a str>) -> Result<u64, &'a str> {
        let bit = |domain: usize| {
            let child = self.children.iter().find(|child| child.domain == domain);
            child.filter(|child| child.restart.is_some()).map(|child| 1 << child.id)
        };
        let mut set = bit(owner).ok_or(self.system.name(owner))?;
        for map in region.into_iter().flat_map(|region| self.system.maps_of(region)) {
            let only_reads = (!map.is_writable() && !map.is_executable()).then_some(0);
            set |= bit(self.system.index_of(map.parent()))
                .or(only_reads)
                .ok_or(map.parent().name())?;
        }
        Ok(set)
    }

    fn erasable(&self, element: Element<'a>, targets: &[Target]) -> Result<Erasable<'a>> {
        let domain = self.system.index_of(element.parent());
        let region = element.get("mr");
        let (name, addresses) = match region {
            Some(name) => (name, self.erasable_region(name, element)?),
            None => super::parts::named(element, &self.programs[domain])?,
        };
        let is_data = |page: u64| self.programs[domain].data.contains(&page);
        ensure!(
            region.is_some() || pages_of(addresses.clone()).all(is_data),
            element.error(format!("{name} is constant, so it cannot be erased"))
        );
        let measures_it = |target: &Target| match region {
            Some(_) => target.memory == region,
            None => {
                let pages = target.pages();
                let holes = target.holes.iter().cloned();
                let shared = addresses.start.max(pages.start)..addresses.end.min(pages.end);
                target.domain == domain && overlap(&pages, &addresses) && !covered(&shared, holes)
            }
        };
        ensure!(
            !targets.iter().any(measures_it),
            element.error(format!("{name} is measured, and would differ once erased; choose one"))
        );
        let restarts = self.restarts_for(domain, region).map_err(|other| {
            element.error(format!(
                "erasing {name} restarts {other}; give that `restart = true`, or <hydra:restart/>"
            ))
        })?;
        Ok(Erasable { domain, name, is_region: region.is_some(), addresses, restarts })
    }

    fn erasable_region(&self, name: &'a str, element: Element<'a>) -> Result<Range<u64>> {
        let own = self.system.maps_of(name).find(|map| map.node.parent() == element.node.parent());
        let (Some(own), Some(region)) = (own, self.system.region(name)) else {
            bail!(element.error(format!("this domain maps no region named {name}")));
        };
        let why = self.system.why_unmeasurable(name).map(|(_, why)| why);
        let from_file = region.get("prefill_path").or(region.get("hydra:fill"));
        if let Some(why) =
            why.or(from_file.map(|_| "its bytes are in the image, and come back at boot"))
        {
            bail!(element.error(format!("{name} cannot be erased: {why}")));
        }
        let start = own.number("vaddr")?;
        let size = region.number("size")?;
        let room = self.architecture.addresses().stride;
        ensure!(
            size <= room,
            region.error(format!("an erasable region has at most {} GiB", room >> 30))
        );
        Ok(start..start + size)
    }
}
