//! An attestable region as the description declares it, and whether it can be locked.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use hydra_files::Part;
use hydra_protocol::PAGE;

use super::parts::{self, Declared, Kind};
use super::programs::find;
use super::supervised::Supervised;
use crate::arch::Architecture;
use crate::description::{Element, System};
use crate::elf::Program;
use crate::elf::pages_of;
use crate::ranges::overlap;

/// An attestable region. Domains are named by their index, as in [`System::name`].
#[derive(Default)]
pub struct Target<'a> {
    pub domain: usize,
    pub name: String,
    pub start: u64,
    /// Its `<memory_region>`, or `None` for pages of the program.
    pub memory: Option<&'a str>,
    /// No more than this many small pages. The Microkit tool decides the exact size.
    pub most_pages: usize,
    /// The mappings in which it is locked.
    pub writers: Vec<Writer>,
    /// It can be written, but the fault handler can neither lock it nor see the writes.
    pub unlocked: bool,
    pub writes_expected: bool,
    /// Nobody declared it.
    pub by_default: bool,
    /// The addresses that may change.
    pub holes: Vec<Range<u64>>,
    /// The addresses of its pages that hold both tracked bytes and variables.
    pub shared_pages: Vec<u64>,
    /// A part that is the whole of a memory region ends at zero here, for want of its size.
    pub per_device: Vec<Part>,
}

/// A writable mapping of a target.
pub struct Writer {
    pub domain: usize,
    pub id: u8,
    pub start: u64,
}

/// What a `<hydra:attestable>` is read against.
pub struct Context<'c, 'a> {
    pub architecture: Architecture,
    pub system: &'c System<'a>,
    pub programs: &'c [Program],
    pub children: &'c [Supervised],
    pub attest: usize,
    pub search_path: &'c [PathBuf],
}

impl Target<'_> {
    pub fn is_writable(&self) -> bool {
        self.unlocked || !self.writers.is_empty()
    }

    /// Its addresses, if it is part of a program.
    pub fn pages(&self) -> Range<u64> {
        self.start..self.start + (self.most_pages * PAGE) as u64
    }

    /// The runs of these addresses that lie in none of its holes.
    pub fn measured_runs(&self, addresses: Range<u64>) -> impl Iterator<Item = Range<u64>> {
        let inside = move |address: u64| address.clamp(addresses.start, addresses.end);
        let starts = [0].into_iter().chain(self.holes.iter().map(|hole| hole.end));
        let ends = self.holes.iter().map(|hole| hole.start).chain([u64::MAX]);
        starts
            .zip(ends)
            .map(move |(start, end)| inside(start)..inside(end))
            .filter(|run| !run.is_empty())
    }
}

impl<'a> Context<'_, 'a> {
    /// The targets of a `<hydra:attestable>`.
    pub fn declared(&self, domain: usize, element: Element<'a>) -> Result<Vec<Target<'a>>> {
        let writes_expected = parts::is_untracked(element);
        let mut targets = match (element.get("elf"), element.get("mr"), Kind::of(element)?) {
            (Some("code"), None, _) => self.code(domain, element.get("name").unwrap_or("code"))?,
            (None, Some(_), Kind::Mutable) => Vec::new(),
            (None, Some(region), kind) => vec![self.memory_region(domain, region, kind, element)?],
            _ => bail!(element.error("give either elf=\"code\" or mr=\"NAME\"")),
        };
        targets.iter_mut().for_each(|target| target.writes_expected |= writes_expected);
        Ok(targets)
    }

    /// A target for each run of a program's read-only pages.
    pub fn code(&self, domain: usize, name: &str) -> Result<Vec<Target<'a>>> {
        let program = &self.programs[domain];
        let parts = parts::of(self.system.element(domain), program)?;
        let target = |pages: Range<u64>| {
            let is_code = pages_of(pages.clone()).any(|page| program.executable.contains(&page));
            let target = in_program(domain, if is_code { name } else { "constants" }, pages);
            self.with_parts(target, &parts, Kind::Fixed)
        };
        parts::runs_of_pages(&program.code).into_iter().map(target).collect()
    }

    /// The target for a region of which [`System::is_constant`] holds.
    pub fn constant(&self, domain: usize, region: &'a str) -> Result<Target<'a>> {
        let mut maps = self.system.element(domain).children("map");
        let map = maps.find(|map| map.get("mr") == Some(region)).unwrap_or(self.system.root);
        self.memory_region(domain, region, Kind::Fixed, map)
    }

    /// Gives a target its holes and its per-device parts. Undeclared bytes are of kind `default`.
    pub fn with_parts(
        &self,
        mut target: Target<'a>,
        parts: &[Declared],
        default: Kind,
    ) -> Result<Target<'a>> {
        let addresses = target.pages();
        target.holes = parts::runs(parts, addresses.clone(), default, true);
        for part in parts.iter().filter(|part| addresses.contains(&part.addresses.start)) {
            if let Kind::PerDevice { placed } = part.kind {
                ensure!(
                    placed || target.is_writable(),
                    part.element.error("the domain cannot write this, so it cannot load it")
                );
                let name = format!("{}/{}", self.system.name(target.domain), part.name);
                let Range { start, end } = part.addresses;
                target.per_device.push(Part { name, start, end, padded: false, placed });
            }
        }
        target.per_device.sort_by_key(|part| part.start);
        let mut measured = parts.iter().filter(|part| part.kind != Kind::Mutable);
        target.writes_expected = target.is_writable()
            && measured.any(|part| part.writes_expected && overlap(&part.addresses, &addresses));
        Ok(target)
    }

    /// A domain as a writer of memory at `start`, or the reason why its writes cannot be trapped.
    pub fn writer(&self, domain: Element, start: u64) -> Result<Writer, &'static str> {
        match self.children.iter().find(|c| self.system.element(c.domain).node == domain.node) {
            None => Err("this writer is not a child of the fault handler"),
            Some(child) => Ok(Writer { domain: child.domain, id: child.id, start }),
        }
    }

    /// `element` is the child of the domain that names the region.
    fn memory_region(
        &self,
        domain: usize,
        name: &'a str,
        kind: Kind,
        element: Element<'a>,
    ) -> Result<Target<'a>> {
        let own = self.system.maps_of(name).find(|map| map.node.parent() == element.node.parent());
        let (Some(own), Some(region)) = (own, self.system.region(name)) else {
            return Err(element.error(format!("this domain maps no region named {name}")));
        };
        ensure!(
            region.get("hydra:fill").is_none(),
            element.error("a hydra:fill region is no target")
        );
        if let Some((at, why)) = self.system.why_unmeasurable(name) {
            bail!(at.error(format!("{name} cannot be measured: {why}; declare it mutable")));
        }
        let bytes = self.most_bytes(region)?;
        let room = self.architecture.addresses().stride;
        ensure!(
            bytes <= room,
            region.error(format!("an attested region has at most {} GiB; split it", room >> 30))
        );
        let mut target = Target {
            domain,
            name: element.get("name").unwrap_or(name).into(),
            start: own.number("vaddr")?,
            memory: Some(name),
            most_pages: (bytes as usize).div_ceil(PAGE),
            ..Target::default()
        };
        for map in self.system.maps_of(name).filter(|map| map.is_writable()) {
            match self.writer(map.parent(), map.number("vaddr")?) {
                Ok(writer) => target.writers.push(writer),
                Err(why) if needs_locks(element) => {
                    bail!(map.error(format!("{name} cannot be locked: {why}; {UNLOCKED}")))
                }
                Err(_) => target.unlocked = true,
            }
        }
        // Locking it in some of its writers would cost them time, and promise nothing.
        target.writers.retain(|_| !target.unlocked);
        if let Kind::PerDevice { placed } = kind {
            let name = format!("{}/{}", self.system.name(domain), target.name);
            let start = target.start;
            target.per_device.push(Part { name, start, end: 0, padded: true, placed });
            target.writes_expected = !placed;
        }
        Ok(target)
    }

    fn most_bytes(&self, region: Element) -> Result<u64> {
        if region.get("size").is_some() {
            return region.number("size");
        }
        let length =
            find(self.search_path, region.text("prefill_path")?, region)?.metadata()?.len();
        Ok(length.next_multiple_of(region.number_or("page_size", 0x20_0000)?.max(1)))
    }
}

pub const UNLOCKED: &str = "declare the memory mutable, or give it locks=\"optional\"";

pub fn needs_locks(declaration: Element) -> bool {
    declaration.get("locks") != Some("optional")
}

pub fn in_program<'a>(domain: usize, name: &str, Range { start, end }: Range<u64>) -> Target<'a> {
    let most_pages = (end - start) as usize / PAGE;
    Target { domain, name: name.into(), start, most_pages, ..Target::default() }
}
