//! A voter, its copies, and their memory.

use std::ops::Range;

use anyhow::{Result, ensure};
use hydra_manifest::replicas::{MAX_AREAS, MAX_PAGES};
use hydra_protocol::PAGE;

use super::describe::own_region;
use super::request::Request;
use crate::arch::Architecture;
use crate::build::parts::runs_of_pages;
use crate::description::{Element, System};
use crate::elf::Program;

/// Domains are named by their index, as in [`System::name`].
pub struct ReplicaPlan<'a> {
    pub element: Element<'a>,
    pub request: Request,
    pub voter: usize,
    pub copies: Vec<usize>,
    /// In the order of their pages' numbers.
    pub areas: Vec<Area<'a>>,
}

/// A run of a copy's pages.
pub struct Area<'a> {
    pub kind: Kind,
    /// Those of the stack and the IPC buffer start at zero, since the Microkit tool places them.
    pub addresses: Range<u64>,
    pub writable: bool,
    /// The name of the domain's region, unless it is part of the program.
    pub name: Option<&'a str>,
    /// If it is shared, the voter's `<map>` of it.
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

/// What a voter maps, besides shared memory.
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
    /// One for each voter that [`super::with_copies`] has written.
    pub fn all(system: &System<'a>, programs: &[Program]) -> Result<Vec<Self>> {
        let elements = system.root.descendants().filter(|element| element.is("hydra:replicate"));
        elements.map(|element| Self::new(element, system, programs)).collect()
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
            areas.push(Area {
                kind,
                addresses: start..start + region.number("size")?,
                writable: map.is_writable(),
                name,
                shared,
            });
        }
        areas.sort_by_key(|area| area.kind);
        let plan = Self {
            element,
            request: Request::read(element)?,
            voter: system.index_of(voter),
            copies,
            areas,
        };
        ensure!(
            plan.pages() <= MAX_PAGES,
            element.error("a replicated domain has at most 64 MiB, with what it shares")
        );
        ensure!(
            plan.areas.len() <= MAX_AREAS,
            element.error("a replicated domain has at most 64 segments and regions")
        );
        Ok(plan)
    }

    pub fn pages(&self) -> usize {
        self.areas.iter().map(Area::pages).sum()
    }

    /// The number of the first page that is of this kind, or a later one.
    pub fn first(&self, kind: Kind) -> usize {
        self.areas.iter().filter(|area| area.kind < kind).map(Area::pages).sum()
    }

    /// How many pages do not start blank.
    pub fn released_pages(&self) -> usize {
        self.first(Kind::Blank)
    }

    /// The region whose one large frame becomes the voter's table of capabilities.
    pub fn table(&self) -> String {
        format!("hydra_voter_table_{}", self.voter)
    }

    /// Whether a peer that shares its memory can run in the middle of an event.
    pub fn has_concurrent_peers(&self, system: &System<'a>) -> Result<bool> {
        let voter = self.element.parent();
        let core = voter.number_or("cpu", 0)?;
        let (budget, period) = voter.budget()?;
        let mut is_so = budget < period || self.is_spread()?;
        let regions = self.areas.iter().filter_map(|area| area.shared?.get("mr"));
        for peer in regions
            .flat_map(|region| system.maps_of(region))
            .map(Element::parent)
            .filter(|peer| peer.node != voter.node)
        {
            is_so |= peer.is("virtual_machine")
                || peer.number_or("priority", 0)? >= voter.number_or("priority", 0)?
                || peer.number_or("cpu", 0)? != core
                || peer.get("domain") != voter.get("domain");
        }
        Ok(is_so)
    }

    /// Whether any copy is on another core than the voter.
    pub fn is_spread(&self) -> Result<bool> {
        let own = self.element.parent().number_or("cpu", 0)?;
        Ok(self.request.cores.iter().any(|core| *core != own))
    }
}
