//! An attestable region as the description declares it, and whether it can be locked.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use hydra_protocol::PAGE;

use crate::Program;
use crate::plan::{Supervised, find};
use crate::system::{Element, System};

/// An attestable region. Domains are named by their index in [`System::domains`].
pub struct Target<'a> {
    pub domain: usize,
    pub name: &'a str,
    pub start: u64,
    /// Its `<memory_region>`, or `None` for the program's code.
    pub memory: Option<&'a str>,
    /// No more than this many small pages. The Microkit tool decides the exact size.
    pub most_pages: usize,
    pub writers: Vec<Writer>,
    pub writes_expected: bool,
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
        let (name, writers) = (element.name("name")?, Vec::new());
        let target = Target {
            domain,
            name,
            start: 0,
            memory: None,
            most_pages: 0,
            writers,
            writes_expected,
        };
        match (element.get("elf"), element.get("mr")) {
            (Some("code"), None) => {
                let code = &self.programs[domain].code;
                let gapless = code.windows(2).all(|pair| pair[1] == pair[0] + PAGE as u64);
                let start = code.first().filter(|_| gapless);
                let start = *start.ok_or_else(|| element.error("the code is not in one piece"))?;
                Ok(Target { start, most_pages: code.len(), ..target })
            }
            (None, Some(_)) => self.memory_region(target, element),
            _ => Err(element.error("give either elf=\"code\" or mr=\"NAME\"")),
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
                "it has a physical address, so a device may write it by DMA",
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
            let mut children = self.children.iter();
            let child = children
                .find(|c| map.node.parent() == Some(self.system.domains[c.domain].element.node));
            let child = child.ok_or_else(|| {
                unlockable(map, "this writer is not a child of the fault handler")
            })?;
            ensure!(
                !child.passive,
                unlockable(map, "this writer is passive, and would never resume")
            );
            target.writers.push(Writer {
                domain: child.domain,
                id: child.id,
                start: map.number("vaddr")?,
            });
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
        Ok(Target { start, memory: Some(name), most_pages, ..target })
    }
}
