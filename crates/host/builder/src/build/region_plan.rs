//! Plans one attestable region as the description declares it, and works out whether it can be
//! locked.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hydra_files::PerDeviceRange;
use hydra_protocol::PAGE;

use super::parts::{self, Declared, Kind};
use super::programs::memory_size;
use crate::arch::Architecture;
use crate::description::{Element, System};
use crate::elf::Program;
use crate::ranges::{overlap, pages_of, runs_of_pages, without};

/// An attestable region. Domains go by their index, as in [`System::name`].
#[derive(Default)]
pub struct RegionPlan<'a> {
    pub domain: usize,
    pub name: String,
    pub start: u64,
    /// The name of the `<memory_region>`, or `None` for pages of the program.
    pub memory: Option<&'a str>,
    /// An upper bound on the size, in small pages. The Microkit tool decides the exact size.
    pub most_pages: usize,
    /// The mappings that a lock write-protects.
    pub writers: Vec<Writer>,
    /// Whether the region can be written without the fault handler being able to lock or track it.
    pub unlocked: bool,
    pub writes_expected: bool,
    /// Whether the region is measured without having been declared.
    pub by_default: bool,
    /// The addresses that may change, and so are not measured.
    pub holes: Vec<Range<u64>>,
    /// The addresses of the pages that hold both tracked bytes and variables.
    pub shared_pages: Vec<u64>,
    /// The per-device byte ranges. A range that is a whole memory region has zero as its end here,
    /// because the size is not known yet.
    pub per_device: Vec<PerDeviceRange>,
}

/// A writable mapping of an attestable region.
pub struct Writer {
    pub domain: usize,
    pub id: u8,
    pub start: u64,
}

/// A child of the fault handler.
pub struct Supervised {
    pub domain: usize,
    pub id: u8,
    pub passive: bool,
    pub restart: Option<Restart>,
}

/// Where the fault handler sees a restartable child's state, and the initial bytes of its data.
pub struct Restart {
    pub state: u64,
    pub state_pages: usize,
    pub initial: u64,
    pub initial_pages: usize,
}

/// The facts that planning needs. The `_plan` files add methods for their own features.
pub struct Planner<'c, 'a> {
    pub architecture: Architecture,
    pub system: &'c System<'a>,
    pub programs: &'c [Program],
    pub children: &'c [Supervised],
    pub attest: usize,
    pub search_path: &'c [PathBuf],
}

impl RegionPlan<'_> {
    pub fn is_writable(&self) -> bool {
        self.unlocked || !self.writers.is_empty()
    }

    /// Returns the region's addresses, which are exact only for pages of a program.
    pub fn pages(&self) -> Range<u64> {
        self.start..self.start + (self.most_pages * PAGE) as u64
    }

    /// Returns the runs of these addresses that lie in none of the region's holes.
    pub fn measured_runs(&self, addresses: Range<u64>) -> Vec<Range<u64>> {
        without(&[addresses], &self.holes)
    }
}

impl<'a> Planner<'_, 'a> {
    /// Plans the regions of a `<hydra:attestable>`.
    pub fn declared(&self, domain: usize, element: Element<'a>) -> Result<Vec<RegionPlan<'a>>> {
        let writes_expected = parts::is_untracked(element);
        let mut regions = match (element.get("elf"), element.get("mr"), Kind::of(element)?) {
            (Some("code"), None, _) => self.code(domain, element.get("name").unwrap_or("code"))?,
            (None, Some(_), Kind::Mutable) => Vec::new(),
            (None, Some(name), kind) => vec![self.memory_region(domain, name, kind, element)?],
            _ => bail!(element.error("give either elf=\"code\" or mr=\"NAME\"")),
        };
        regions.iter_mut().for_each(|region| region.writes_expected |= writes_expected);
        Ok(regions)
    }

    /// Plans a region for each run of a program's read-only pages.
    pub fn code(&self, domain: usize, name: &str) -> Result<Vec<RegionPlan<'a>>> {
        let program = &self.programs[domain];
        let parts = parts::of(self.system.element(domain), program)?;
        let region = |pages: Range<u64>| {
            let is_code = pages_of(pages.clone()).any(|page| program.executable.contains(&page));
            let region = in_program(domain, if is_code { name } else { "constants" }, pages);
            self.with_parts(region, &parts, Kind::Fixed)
        };
        runs_of_pages(&program.code).into_iter().map(region).collect()
    }

    /// Plans the region for a memory region of which [`System::is_constant`] holds.
    pub fn constant(&self, domain: usize, memory: &'a str) -> Result<RegionPlan<'a>> {
        let map = self.system.element(domain).maps(memory).next().unwrap_or(self.system.root);
        self.memory_region(domain, memory, Kind::Fixed, map)
    }

    /// Gives a region its holes and its per-device ranges. Undeclared bytes are of kind `default`.
    pub fn with_parts(
        &self,
        mut region: RegionPlan<'a>,
        parts: &[Declared],
        default: Kind,
    ) -> Result<RegionPlan<'a>> {
        let addresses = region.pages();
        region.holes = parts::mutable(parts, addresses.clone(), default);
        for part in parts.iter().filter(|part| addresses.contains(&part.addresses.start)) {
            if let Kind::PerDevice { placed } = part.kind {
                let problem = "the domain cannot write this, so it cannot load it";
                ensure!(placed || region.is_writable(), part.element.error(problem));
                // Two ranges with one name are filled from one file.
                let owner = part.element.get("of").unwrap_or(self.system.name(region.domain));
                let name = format!("{owner}/{}", part.name);
                let Range { start, end } = part.addresses;
                region.per_device.push(PerDeviceRange { name, start, end, padded: false, placed });
            }
        }
        region.per_device.sort_by_key(|part| part.start);
        let mut measured = parts.iter().filter(|part| part.kind != Kind::Mutable);
        region.writes_expected = region.is_writable()
            && measured.any(|part| part.writes_expected && overlap(&part.addresses, &addresses));
        Ok(region)
    }

    /// Returns a domain as a writer of memory at `start`, or why its writes cannot be trapped.
    pub fn writer(&self, domain: Element, start: u64) -> Result<Writer, &'static str> {
        match self.children.iter().find(|c| self.system.element(c.domain).node == domain.node) {
            None => Err("this writer is not a child of the fault handler"),
            Some(child) => Ok(Writer { domain: child.domain, id: child.id, start }),
        }
    }

    /// Plans the region for a memory region. `element` is the child of the domain that names it.
    fn memory_region(
        &self,
        domain: usize,
        name: &'a str,
        kind: Kind,
        element: Element<'a>,
    ) -> Result<RegionPlan<'a>> {
        let (own, memory) = self.system.mapped_beside(element, name)?;
        let problem = "a hydra:fill region cannot be attestable";
        ensure!(memory.get("hydra:fill").is_none(), element.error(problem));
        if let Some((at, why)) = self.system.why_unmeasurable(name) {
            bail!(at.error(format!("{name} cannot be measured: {why}; declare it mutable")));
        }
        let page_size = memory.number_or("page_size", 0x20_0000)?.max(1);
        let bytes = memory_size(self.search_path, memory, page_size)?;
        let room = self.architecture.addresses().stride;
        let problem = format!("an attested region has at most {} GiB; split it", room >> 30);
        ensure!(bytes <= room, memory.error(problem));
        let mut region = RegionPlan {
            domain,
            name: element.get("name").unwrap_or(name).into(),
            start: own.number("vaddr")?,
            memory: Some(name),
            most_pages: (bytes as usize).div_ceil(PAGE),
            ..RegionPlan::default()
        };
        for map in self.system.maps_of(name).filter(|map| map.is_writable()) {
            match self.writer(map.parent(), map.number("vaddr")?) {
                Ok(writer) => region.writers.push(writer),
                Err(why) if needs_locks(element) => {
                    bail!(map.error(format!("{name} cannot be locked: {why}; {UNLOCKED}")))
                }
                Err(_) => region.unlocked = true,
            }
        }
        // Locking the region in only some of its writers would cost them time and guarantee
        // nothing.
        region.writers.retain(|_| !region.unlocked);
        if let Kind::PerDevice { placed } = kind {
            let name = format!("{}/{}", self.system.name(domain), region.name);
            let start = region.start;
            region.per_device.push(PerDeviceRange { name, start, end: 0, padded: true, placed });
            region.writes_expected = !placed;
        }
        Ok(region)
    }
}

/// The advice for memory that cannot be locked.
pub const UNLOCKED: &str = "declare the memory mutable, or give it locks=\"optional\"";

pub fn needs_locks(declaration: Element) -> bool {
    declaration.get("locks") != Some("optional")
}

/// Starts the plan for a region that is some whole pages of a domain's program.
pub fn in_program<'a>(domain: usize, name: &str, pages: Range<u64>) -> RegionPlan<'a> {
    let Range { start, end } = pages;
    let most_pages = (end - start) as usize / PAGE;
    RegionPlan { domain, name: name.into(), start, most_pages, ..RegionPlan::default() }
}
