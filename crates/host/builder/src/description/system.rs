//! Parses a whole description, and answers questions about its domains and memory regions.

use std::ops::Range;
use std::path::Path;

use anyhow::{Context, Error, Result, ensure};
use hydra_protocol::PAGE;
use roxmltree::Document;

use super::element::Element;
use super::extensions::{Fill, check_extensions};
use crate::capdl::{BOOT_SLOTS, LARGE_FRAME};
use crate::ranges::overlap;

/// Microkit's own domain, which takes the faults of those without a parent.
pub const MONITOR: &str = "monitor";

/// The most domains that Microkit allows.
pub const MAX_DOMAINS: usize = 63;

/// The size of a domain's stack, unless the description gives one.
const STACK_SIZE: u64 = 0x2000;

/// The smallest budget that seL4 accepts, in microseconds.
pub const LEAST_BUDGET: u64 = 20;

pub struct Domain<'a> {
    pub element: Element<'a>,
    pub name: &'a str,
    /// The domain's `<program_image>`.
    pub image: Element<'a>,
    pub stack_size: u64,
}

pub struct System<'a> {
    pub root: Element<'a>,
    pub domains: Vec<Domain<'a>>,
}

impl<'a> System<'a> {
    pub fn parse_xml(text: &'a str, path: &Path) -> Result<Document<'a>> {
        Document::parse(text).with_context(|| format!("{} is not well-formed XML", path.display()))
    }

    /// Parses a description, and returns the text that `change` makes of it.
    pub fn rewrite(
        text: &str,
        path: &Path,
        change: impl FnOnce(&System) -> Result<String>,
    ) -> Result<String> {
        change(&System::new(&System::parse_xml(text, path)?, path)?)
    }

    pub fn new(document: &'a Document<'a>, path: &'a Path) -> Result<Self> {
        let root = Element { node: document.root_element(), path };
        root.descendants().try_for_each(check_extensions)?;
        root.children("memory_region").try_for_each(check_size)?;
        let mut domains = Vec::new();
        for element in root.descendants().filter(|element| element.is("protection_domain")) {
            let image = element.children("program_image").next();
            let image =
                image.ok_or_else(|| element.error("this domain needs a <program_image>"))?;
            // The Microkit tool accepts a smaller budget, and the image then hangs.
            let problem = "seL4 takes no budget under 20 µs; raise it";
            ensure!(element.budget()?.0 >= LEAST_BUDGET, element.error(problem));
            let name = element.text("name")?;
            let stack_size = element.number_or("stack_size", STACK_SIZE)?;
            domains.push(Domain { element, name, image, stack_size });
        }
        Ok(Self { root, domains })
    }

    /// Returns the name of the domain with this index. The monitor comes after the described ones.
    pub fn name(&self, domain: usize) -> &'a str {
        self.domains.get(domain).map_or(MONITOR, |domain| domain.name)
    }

    /// Returns a domain's element. The monitor's is the root, which declares nothing for it.
    pub fn element(&self, domain: usize) -> Element<'a> {
        self.domains.get(domain).map_or(self.root, |domain| domain.element)
    }

    /// Yields every element with this tag, at any depth.
    pub fn all(&self, tag: &'static str) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.root.descendants().filter(move |element| element.is(tag))
    }

    /// Yields every domain and guest.
    pub fn threads(&self) -> impl Iterator<Item = Element<'a>> + use<'a> {
        self.root.descendants().filter(|element| element.is_thread())
    }

    /// Returns why attest could not rely on what it reads in a memory region, and the element that
    /// shows it.
    pub fn why_unmeasurable(&self, region: &'a str) -> Option<(Element<'a>, &'static str)> {
        let mut setvars = self.root.descendants().filter(|e| e.get("region_paddr") == Some(region));
        let placed =
            setvars.next().or(self.region(region).filter(|r| r.get("phys_addr").is_some()));
        let uncached = self.maps_of(region).find(|map| map.get("cached") == Some("false"));
        placed
            .map(|at| (at, "it has a physical address, so a device may write it by DMA"))
            .or(uncached.map(|at| (at, "this mapping is uncached")))
    }

    /// Returns whether a memory region comes from a file, and nothing can change it.
    pub fn is_constant(&self, region: &'a str) -> bool {
        self.region(region).is_some_and(|region| region.get("prefill_path").is_some())
            && self.maps_of(region).all(|map| !map.is_writable())
            && self.why_unmeasurable(region).is_none()
    }

    /// Returns the `<memory_region>` that takes any of these physical addresses.
    pub fn region_at(&self, addresses: &Range<u64>) -> Option<Element<'a>> {
        let is_there = |place: Range<u64>| overlap(&place, addresses);
        let mut regions = self.root.children("memory_region");
        regions.find(|region| region.physical().ok().flatten().is_some_and(is_there))
    }

    /// Adds the line of the largest memory region to an error about running out of room.
    pub fn blame_size(&self, error: Error) -> Error {
        let text = format!("{error:#}");
        let sized =
            self.root.children("memory_region").filter(|region| region.get("phys_addr").is_none());
        let is_about_room = ["page_size=", "allocate", "untyped"].iter().any(|w| text.contains(w));
        let problem = "the system is too large to boot, and this is its largest region; shrink it";
        match sized.max_by_key(|region| region.number_or("size", 0).ok()) {
            Some(largest) if is_about_room => largest.error(format!("{problem}. {text}")),
            _ => error,
        }
    }

    /// Returns the `<memory_region>` with this name.
    pub fn region(&self, name: &str) -> Option<Element<'a>> {
        self.root.children("memory_region").find(|region| region.get("name") == Some(name))
    }

    /// Yields every `<map>` of a memory region, in domains and in guests.
    pub fn maps_of(&self, region: &'a str) -> impl Iterator<Item = Element<'a>> {
        self.all("map").filter(move |map| map.get("mr") == Some(region))
    }

    /// Returns the `<map>` and the `<memory_region>` for a `name` that an element of a domain gives.
    pub fn mapped_beside(&self, by: Element<'a>, name: &str) -> Result<(Element<'a>, Element<'a>)> {
        let found = by.parent().maps(name).next().zip(self.region(name));
        found.ok_or_else(|| by.error(format!("this domain maps no region named {name}")))
    }

    pub fn index_of(&self, domain: Element) -> usize {
        self.domains.iter().take_while(|other| other.element.node != domain.node).count()
    }

    /// Returns the `<end>` or the `<irq>` that has this channel id in a domain.
    pub fn user_of_channel(&self, domain: Element<'a>, id: u8) -> Option<Element<'a>> {
        let ends = self.all("end").filter(|end| end.get("pd") == Some(domain.name()));
        ends.chain(domain.children("irq")).find(|e| e.number("id").ok() == Some(id.into()))
    }

    /// Yields the channel ids that a domain does not use, in ascending order.
    pub fn free_channels(&self, domain: Element<'a>) -> impl DoubleEndedIterator<Item = u8> {
        (0..62).filter(move |id| self.user_of_channel(domain, *id).is_none())
    }

    /// Returns the index of a domain that maps a `hydra:fill` region, and the address of its map.
    pub fn reader_of(&self, fill: Fill) -> Result<(usize, u64)> {
        let (_, name, _) = Fill::ALL[fill as usize];
        let mut regions =
            self.root.children("memory_region").filter(|r| r.get("hydra:fill") == Some(name));
        let (Some(region), None) = (regions.next(), regions.next()) else {
            return Err(self.root.error(format!("exactly one region needs hydra:fill=\"{name}\"")));
        };
        let mut maps = self.maps_of(region.text("name")?);
        let map = maps.next().ok_or_else(|| region.error("no domain maps this region"))?;
        if let Some(second) = maps.next().filter(|_| fill != Fill::Network) {
            return Err(second.error(format!("only one domain may map the {name} region")));
        }
        if let Some(map) = self.maps_of(region.text("name")?).find(|map| map.is_writable()) {
            return Err(map.error(format!("the {name} region must be mapped with perms=\"r\"")));
        }
        let reader = self.domains.iter().position(|d| map.node.parent() == Some(d.element.node));
        Ok((reader.ok_or_else(|| map.error("only a domain may map this"))?, map.number("vaddr")?))
    }
}

/// Refuses a memory region that can never boot. The Microkit tool would list each of its frames,
/// until the host's memory runs out.
fn check_size(region: Element) -> Result<()> {
    let size = region.number_or("size", 0)?;
    let largest = if size.is_multiple_of(LARGE_FRAME as u64) { LARGE_FRAME } else { PAGE };
    let frames = size / region.number_or("page_size", largest as u64)?.max(1);
    let problem = format!("this has {frames} pages, and Microkit can boot {BOOT_SLOTS}; shrink it");
    ensure!(frames <= BOOT_SLOTS as u64, region.error(problem));
    Ok(())
}
