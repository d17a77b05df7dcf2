//! Finds the domains of the application that can make a device read or write any RAM, the key's
//! page included.

use anyhow::Result;

use super::application::Application;
use crate::description::Element;
use crate::ranges::covered;

/// The settings sections of those sDDF domains that pass on addresses for DMA. A copier and a
/// switch count, because in a release build the receive virtualiser does not check what they give
/// back. A client of the disk counts, because the block virtualiser's check of its offset can
/// overflow.
const STEERING_SECTIONS: [&str; 7] = [
    ".net_virt_rx_config",
    ".net_virt_tx_config",
    ".net_copy_config",
    ".net_vswitch_config",
    ".blk_virt_config",
    ".blk_client_config",
    ".gpu_virt_config",
];

/// Registers that a domain or a guest maps.
pub struct Registers<'a> {
    pub map: Element<'a>,
    /// The board's name for the registers, or otherwise the memory region's.
    pub name: String,
    pub can_do_dma: bool,
}

impl<'a> Application<'a> {
    pub(super) fn registers_of(&self, thread: Element<'a>) -> Result<Vec<Registers<'a>>> {
        let mut all = Vec::new();
        let ram = &self.board.memory.ram;
        for map in thread.children("map") {
            let Some(region) = map.get("mr").and_then(|name| self.system.region(name)) else {
                continue;
            };
            let Some(place) = region.physical()? else { continue };
            let mut devices = self.board.devices.iter();
            let known =
                devices.find(|(_, device)| device.registers.is_some() && device.is_at(&place));
            // If the board file lists no RAM, only the audit can tell registers from RAM.
            if known.is_some() || !(ram.is_empty() || covered(&place, ram.iter().cloned())) {
                let is_driven = |name: &&str| self.clash_with(name).is_ok_and(|at| at.is_some());
                let name = known.map(|(name, _)| name.as_str()).filter(is_driven);
                let name = name.unwrap_or(region.name()).into();
                all.push(Registers { map, name, can_do_dma: self.board.can_do_dma(&place) });
            }
        }
        Ok(all)
    }

    /// Returns the domains that choose the addresses which a driver hands to its device, and how
    /// each of them does so.
    pub(super) fn dma_steerers(&self) -> Result<Vec<(Element<'a>, String)>> {
        let mut drivers = Vec::new();
        for thread in self.system.threads() {
            if self.registers_of(thread)?.iter().any(|registers| registers.can_do_dma) {
                drivers.push(thread);
            }
        }
        let domains =
            || self.system.domains.iter().map(|domain| domain.element).zip(&self.programs);
        let receivers =
            domains().filter(|(_, program)| program.section(STEERING_SECTIONS[0]).is_some());
        let receivers: Vec<_> = receivers.map(|(domain, _)| domain).collect();

        let others = domains().filter(|(domain, _)| drivers.iter().all(|d| d.node != domain.node));
        let steerers = others.filter_map(|(domain, program)| {
            let peer = |among: &[Element<'a>]| {
                among.iter().find(|other| writes_to(domain, **other)).map(|other| other.name())
            };
            let knows_addresses =
                domain.children("setvar").any(|s| s.get("region_paddr").is_some());
            let section = STEERING_SECTIONS.iter().find(|name| program.section(name).is_some());
            let how = match (section, peer(&receivers), peer(&drivers)) {
                (Some(section), ..) => format!("it has sDDF's {section}"),
                (_, Some(receiver), _) => {
                    format!("it gives buffers back to {receiver}, with no copier")
                }
                (.., Some(driver)) if knows_addresses => {
                    format!("it is told a physical address, and writes memory that {driver} reads")
                }
                _ => return None,
            };
            Some((domain, how))
        });
        Ok(steerers.collect())
    }
}

fn writes_to(writer: Element, reader: Element) -> bool {
    let mut written = writer.children("map").filter(|map| map.is_writable());
    written.any(|own| reader.children("map").any(|other| other.get("mr") == own.get("mr")))
}
