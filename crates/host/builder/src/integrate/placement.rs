//! Finds RAM for what HYDRA needs at a fixed physical address, clear of the application's.

use std::ops::Range;

use anyhow::{Context, Result, ensure};

use super::application::Application;
use super::draft::Draft;
use crate::board::Device;
use crate::description::Element;
use crate::ranges::{covered, overlap};

const PAGE: u64 = hydra_protocol::PAGE as u64;

/// RAM is chosen in whole steps of this size, which holds anything that HYDRA places.
const STEP: u64 = 1 << 20;

/// The room left for a signed image, and on either side of the image for it and the kernel.
const FIT_ROOM: u64 = 128 << 20;
const IMAGE_ROOM: u64 = 256 << 20;

impl<'a> Application<'a> {
    /// Returns the application's memory region that lies where the identity is loaded, if one does,
    /// and a free address nearby.
    pub(super) fn identity_clash(&self) -> Result<Option<(Element<'a>, u64)>> {
        let chosen = self.config.identity_address.as_ref();
        let address = chosen.map_or(self.board.boot.identity, |at| *at.get_ref());
        let region = self.system.region_at(&(address..address.saturating_add(2 * PAGE)));
        region
            .map(|region| Ok((region, self.free_ram_near(self.board.boot.identity, &[])?)))
            .transpose()
    }

    /// Moves the identity if `attest.toml` says so, and the driver's memory if the application has
    /// its place.
    pub(super) fn place_our_memory(&mut self, draft: &mut Draft) -> Result<()> {
        if let Some(chosen) = &self.config.identity_address {
            let address = *chosen.get_ref();
            let ram = self.board.memory.ram.iter().cloned();
            let is_in_ram = covered(&(address..address.saturating_add(STEP)), ram);
            let problem =
                "this is not the start of a page in the board's RAM; take it out for advice";
            ensure!(address.is_multiple_of(PAGE) && is_in_ram, self.config.error(chosen, problem));
            self.board.boot.identity = address;
        }
        for (name, device) in self.board.devices.clone() {
            if let Some(place) = device.memory.and(device.place())
                && let Some(region) = self.system.region_at(&place)
            {
                let free = self.free_ram_near(place.start, &[])?;
                let change = format!("moves to {free:#x}, clear of {}", region.name());
                draft.changes.push(format!("HYDRA's {name} memory {change}"));
                self.board.devices.entry(name).and_modify(|device| device.memory = Some(free));
            }
        }
        Ok(())
    }

    /// Adds a memory region that a device of the application's can reach, and returns its address.
    pub(super) fn add_dma_region(&self, name: &str, size: u64, draft: &mut Draft) -> Result<u64> {
        let near = self.board.devices.get("dma").and_then(|dma| dma.memory);
        let near = near.unwrap_or(self.board.boot.identity);
        let physical = self.free_ram_near(near, &draft.placed)?;
        draft.placed.push(physical..physical + size);
        draft.add_region(name, format!(r#"size="{size:#x}" phys_addr="{physical:#x}""#));
        Ok(physical)
    }

    /// Returns the start of the nearest free [`STEP`] of RAM that DMA can reach, clear of `placed`.
    fn free_ram_near(&self, address: u64, placed: &[Range<u64>]) -> Result<u64> {
        let boot = &self.board.boot;
        let memory = &self.board.memory;
        let mut taken: Vec<Range<u64>> =
            self.board.devices.values().filter_map(Device::place).collect();
        taken.extend(memory.reserved.iter().chain(placed).cloned().chain([
            boot.fit..boot.fit.saturating_add(FIT_ROOM),
            boot.image.saturating_sub(IMAGE_ROOM)..boot.image.saturating_add(IMAGE_ROOM),
            boot.identity..boot.identity.saturating_add(STEP),
        ]));
        for region in self.system.root.children("memory_region") {
            taken.extend(region.physical()?);
        }
        let is_free = |start: &u64| {
            let place = *start..start + STEP;
            covered(&place, memory.ram.iter().cloned())
                && !taken.iter().any(|other| overlap(other, &place))
        };
        let free = (0..1 << 32).step_by(STEP as usize).filter(is_free);
        let free = free.min_by_key(|start| start.abs_diff(address));
        free.context("HYDRA needs 1 MiB of RAM below 4 GiB that no region takes; free some, or list the RAM under [memory] in board.toml")
    }
}
