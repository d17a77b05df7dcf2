//! Plans a voter, its copies, and their memory.

use std::ops::Range;

use anyhow::{Result, ensure};
use hydra_manifest::replicas::{MAX_AREAS, MAX_PAGES};
use hydra_protocol::PAGE;

use super::describe::own_region;
use super::request::Request;
use crate::arch::Architecture;
use crate::description::{Element, System};
use crate::elf::Program;
use crate::ranges::runs_of_pages;

pub struct ReplicaPlan<'a> {
    pub element: Element<'a>,
    pub request: Request,
    pub voter: usize,
    pub copies: Vec<usize>,
    /// A copy's memory. Its pages are numbered in this order.
    pub areas: Vec<Area<'a>>,
}

/// A run of a copy's pages.
pub struct Area<'a> {
    pub kind: Kind,
    /// The stack and the IPC buffer start at zero here, since the Microkit tool places them later.
    pub addresses: Range<u64>,
    pub writable: bool,
    /// The name that a verdict gives the area. Pages of the program have none.
    pub name: Option<&'a str>,
    /// The voter's `<map>` of the area, if the area is shared.
    pub shared: Option<Element<'a>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Constant,
    Data,
    Blank,
    Stack,
    IpcBuffer,
    Shared,
}

/// A mapping that a voter has besides the shared memory.
#[derive(Clone, Copy)]
pub enum Window {
    Copy(usize),
    Seen,
    Release,
    Settings,
    Faults,
}

impl Window {
    pub fn address(self, architecture: Architecture) -> u64 {
        let place = match self {
            Self::Seen => 0,
            Self::Release => 1,
            Self::Settings => 2,
            Self::Faults => 3,
            Self::Copy(copy) => 4 + copy as u64,
        };
        architecture.addresses().child_windows + place * architecture.addresses().child_stride
    }
}

impl Area<'_> {
    pub fn pages(&self) -> usize {
        (self.addresses.end - self.addresses.start) as usize / PAGE
    }
}

impl<'a> ReplicaPlan<'a> {
    /// Plans each voter that [`super::with_copies`] has written.
    pub fn all(system: &System<'a>, programs: &[Program]) -> Result<Vec<Self>> {
        system.all("hydra:replicate").map(|element| Self::new(element, system, programs)).collect()
    }

    fn new(element: Element<'a>, system: &System<'a>, programs: &[Program]) -> Result<Self> {
        let voter = element.parent();
        let copies =
            Vec::from_iter(voter.children("protection_domain").map(|copy| system.index_of(copy)));
        let first = &system.domains[copies[0]];
        let program = &programs[copies[0]];
        let area = |kind: Kind, addresses: Range<u64>, name| Area {
            kind,
            addresses,
            writable: kind != Kind::Constant,
            name,
            shared: None,
        };
        let mut areas = vec![
            area(Kind::Stack, 0..first.stack_size, Some("the stack")),
            area(Kind::IpcBuffer, 0..PAGE as u64, Some("the IPC buffer")),
        ];
        for (kind, pages) in [(Kind::Constant, &program.code), (Kind::Data, &program.data)] {
            areas.extend(runs_of_pages(pages).into_iter().map(|run| area(kind, run, None)));
        }
        for map in first.element.children("map") {
            let own = map.text("mr")?;
            let start = map.number("vaddr")?;
            let region = system.region(own).unwrap_or(map);
            let name = own.strip_suffix(&own_region("", first.name));
            let shared = voter.children("map").find(|real| real.get("mr") == name);
            let kind = match (shared, map.is_writable(), region.get("prefill_path")) {
                (Some(_), ..) => Kind::Shared,
                (None, false, _) => Kind::Constant,
                (None, true, Some(_)) => Kind::Data,
                (None, true, None) => Kind::Blank,
            };
            let addresses = start..start + region.number("size")?;
            areas.push(Area { kind, addresses, writable: map.is_writable(), name, shared });
        }
        areas.sort_by_key(|area| area.kind);
        let request = Request::read(element)?;
        let plan = Self { element, request, voter: system.index_of(voter), copies, areas };
        let problem = "a replicated domain has at most 64 MiB, with what it shares";
        ensure!(plan.pages() <= MAX_PAGES, element.error(problem));
        let problem = "a replicated domain has at most 64 segments and regions";
        ensure!(plan.areas.len() <= MAX_AREAS, element.error(problem));
        Ok(plan)
    }

    pub fn pages(&self) -> usize {
        self.areas.iter().map(Area::pages).sum()
    }

    /// Returns the number of the first page of this kind, or of a later kind.
    pub fn first(&self, kind: Kind) -> usize {
        self.areas.iter().filter(|area| area.kind < kind).map(Area::pages).sum()
    }

    /// Returns how many pages have their first bytes in the release, and do not start blank.
    pub fn released_pages(&self) -> usize {
        self.first(Kind::Blank)
    }

    /// Returns the name of the memory region that becomes the voter's table of capabilities.
    pub fn table(&self) -> String {
        format!("hydra_voter_table_{}", self.voter)
    }

    /// Returns whether a peer that shares the domain's memory can run in the middle of an event.
    pub fn has_concurrent_peers(&self, system: &System<'a>) -> Result<bool> {
        let voter = self.element.parent();
        let core = voter.number_or("cpu", 0)?;
        let (budget, period) = voter.budget()?;
        let mut can_interleave = budget < period || self.is_spread()?;
        let shared = self.areas.iter().filter_map(|area| area.shared?.get("mr"));
        let mappers = shared.flat_map(|region| system.maps_of(region)).map(Element::parent);
        for peer in mappers.filter(|peer| peer.node != voter.node) {
            can_interleave |= peer.is("virtual_machine")
                || peer.number_or("priority", 0)? >= voter.number_or("priority", 0)?
                || peer.number_or("cpu", 0)? != core
                || peer.get("domain") != voter.get("domain");
        }
        Ok(can_interleave)
    }

    /// Returns whether any copy runs on another core than the voter.
    pub fn is_spread(&self) -> Result<bool> {
        let own = self.element.parent().number_or("cpu", 0)?;
        Ok(self.request.cores.iter().any(|core| *core != own))
    }
}
