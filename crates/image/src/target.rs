//! An attestable region as the description declares it, and whether it can be locked.

use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use hydra_files::Part;
use hydra_protocol::PAGE;

use crate::Program;
use crate::parts::{self, Kind};
use crate::plan::{Supervised, find};
use crate::ranges::overlap;
use crate::system::{Element, System};

/// An attestable region. Domains are named by their index in [`System::domains`].
#[derive(Default)]
pub struct Target<'a> {
    pub domain: usize,
    pub name: String,
    pub start: u64,
    /// Its `<memory_region>`, or `None` for pages of the program.
    pub memory: Option<&'a str>,
    /// No more than this many small pages. The Microkit tool decides the exact size.
    pub most_pages: usize,
    pub writers: Vec<Writer>,
    pub writes_expected: bool,
    /// The addresses that may change.
    pub holes: Vec<Range<u64>>,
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
    pub system: &'c System<'a>,
    pub programs: &'c [Program],
    pub children: &'c [Supervised],
    pub search_path: &'c [PathBuf],
}

impl<'a> Context<'_, 'a> {
    pub fn target(&self, domain: usize, element: Element<'a>) -> Result<Target<'a>> {
        let writes_expected = match element.get("writes") {
            None | Some("never") => false,
            Some("expected") => true,
            Some(_) => return Err(element.error("`writes` is either never or expected")),
        };
        let name = element.name("name")?.to_owned();
        let target = Target { domain, name, writes_expected, ..Target::default() };
        match (element.get("elf"), element.get("mr")) {
            (Some("code"), None) => {
                let code = &self.programs[domain].code;
                let gapless = code.windows(2).all(|pair| pair[1] == pair[0] + PAGE as u64);
                let start = code.first().filter(|_| gapless);
                let start = *start.ok_or_else(|| element.error("the code is not in one piece"))?;
                self.with_parts(Target { start, most_pages: code.len(), ..target }, Kind::Fixed)
            }
            (None, Some(_)) => self.memory_region(target, element),
            _ => Err(element.error("give either elf=\"code\" or mr=\"NAME\"")),
        }
    }

    /// A target for each run of data pages that has a fixed or per-device part.
    pub fn data_targets(&self, domain: usize) -> Result<Vec<Target<'a>>> {
        let (element, program) = (self.system.domains[domain].element, &self.programs[domain]);
        let declared = parts::declared(element, program)?;
        let data = parts::joined(program.data.iter().map(|page| *page..page + PAGE as u64));
        let measured =
            data.into_iter().flat_map(|run| parts::runs(&declared, run, Kind::Mutable, false));
        let pages = measured
            .map(|run| run.start - run.start % PAGE as u64..run.end.next_multiple_of(PAGE as u64));
        let mut targets = Vec::new();
        for (number, Range { start, end }) in (1..).zip(parts::joined(pages)) {
            let cause = declared
                .iter()
                .find(|part| part.kind != Kind::Mutable && overlap(&part.addresses, &(start..end)));
            let writer = self.writer(element, start).map_err(|why| {
                cause
                    .map_or(element, |part| part.element)
                    .error(format!("its page cannot be locked: {why}"))
            })?;
            let name = if number == 1 { "data".into() } else { format!("data{number}") };
            let most_pages = (end - start) as usize / PAGE;
            let target = Target {
                domain,
                name,
                start,
                most_pages,
                writers: vec![writer],
                ..Target::default()
            };
            targets.push(self.with_parts(target, Kind::Mutable)?);
        }
        Ok(targets)
    }

    fn with_parts(&self, mut target: Target<'a>, default: Kind) -> Result<Target<'a>> {
        let domain = &self.system.domains[target.domain];
        let declared = parts::declared(domain.element, &self.programs[target.domain])?;
        let addresses = target.start..target.start + (target.most_pages * PAGE) as u64;
        target.holes = parts::runs(&declared, addresses.clone(), default, true);
        for part in declared.iter().filter(|part| addresses.contains(&part.addresses.start)) {
            if let Kind::PerDevice { placed } = part.kind {
                ensure!(
                    placed || !target.writers.is_empty(),
                    part.element.error("the domain cannot write this, so it cannot load it")
                );
                let (name, Range { start, end }) =
                    (format!("{}/{}", domain.name, part.name), part.addresses.clone());
                target.per_device.push(Part { name, start, end, padded: false, placed });
            }
        }
        target.per_device.sort_by_key(|part| part.start);
        // Tracking goes by pages, so it cannot tell a write to a hole from any other.
        target.writes_expected |= !target.writers.is_empty()
            && (!target.holes.is_empty() || target.per_device.iter().any(|part| !part.placed));
        Ok(target)
    }

    fn writer(&self, domain: Element, start: u64) -> Result<Writer, &'static str> {
        match self
            .children
            .iter()
            .find(|c| self.system.domains[c.domain].element.node == domain.node)
        {
            None => Err("this writer is not a child of the fault handler"),
            Some(child) if child.passive => {
                Err("this writer is passive, and would never resume; declare the memory mutable")
            }
            Some(child) => Ok(Writer { domain: child.domain, id: child.id, start }),
        }
    }

    fn memory_region(&self, mut target: Target<'a>, element: Element<'a>) -> Result<Target<'a>> {
        let name = element.name("mr")?;
        let own = self.system.maps_of(name).find(|map| map.node.parent() == element.node.parent());
        let (Some(own), Some(region)) = (own, self.system.region(name)) else {
            return Err(element.error(format!("this domain maps no region named {name}")));
        };
        ensure!(
            region.get("hydra:fill").is_none(),
            element.error("a hydra:fill region is no target")
        );
        let unlockable =
            |at: Element, why: &str| at.error(format!("{name} cannot be locked: {why}"));

        let mut setvars =
            self.system.root.descendants().filter(|e| e.get("region_paddr") == Some(name));
        if let Some(at) = setvars.next().or(region.get("phys_addr").map(|_| region)) {
            return Err(unlockable(
                at,
                "it has a physical address, so a device may write it by DMA; declare it mutable",
            ));
        }
        for map in self.system.maps_of(name) {
            ensure!(
                map.get("cached") != Some("false"),
                unlockable(map, "this mapping is uncached")
            );
            if !map.is_writable() {
                continue;
            }
            let writer = self.writer(map.parent(), map.number("vaddr")?);
            target.writers.push(writer.map_err(|why| unlockable(map, why))?);
        }

        let bytes = match region.get("size") {
            Some(_) => region.number("size")?,
            None => {
                let length =
                    find(self.search_path, region.text("prefill_path")?, region)?.metadata()?.len();
                let page_size =
                    region.get("page_size").map(|_| region.number("page_size")).transpose()?;
                length.next_multiple_of(page_size.unwrap_or(0x20_0000).max(1))
            }
        };
        let (start, most_pages) = (own.number("vaddr")?, (bytes as usize).div_ceil(PAGE));
        match Kind::of(element)? {
            Kind::Fixed => {}
            Kind::Mutable => {
                return Err(element.error("a mutable region is not attestable; leave it out"));
            }
            Kind::PerDevice { placed } => {
                let name = format!("{}/{}", self.system.domains[target.domain].name, target.name);
                target.per_device.push(Part { name, start, end: 0, padded: true, placed });
                target.writes_expected |= !placed;
            }
        }
        Ok(Target { start, memory: Some(name), most_pages, ..target })
    }
}
