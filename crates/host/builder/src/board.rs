//! A board's `board.toml`.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;

use anyhow::{Result, ensure};
use hydra_evidence::commands::store_sectors;
use hydra_files::FileError;
use hydra_manifest::Hardware;
use hydra_protocol::PAGE;
use hydra_recovery::card::{AREA, COUNTER};
use serde::{Deserialize, Serialize};

use crate::arch::{Architecture, LINUX_HEADER};
use crate::description::System;
use crate::ranges::{covered, overlap};

/// The device that is the memory shared with Linux.
pub const LINK: &str = "link";

const FIX: &str = "compare it with board/imx8mp_evk/board.toml";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Board {
    version: u32,
    pub microkit_board: String,
    /// The first release had only the default, and did not name it.
    #[serde(default)]
    pub architecture: Architecture,
    /// The Makefile lets attest use these additions to the architecture's instructions.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    extensions: Vec<String>,
    /// The Makefile builds the drivers for it.
    pub family: String,
    pub profile: String,
    pub boot: Boot,
    #[serde(default)]
    pub memory: Memory,
    pub devices: BTreeMap<String, Device>,
    /// Registers that cannot start DMA, by name. If any are listed, all others are taken to be able to.
    #[serde(default)]
    pub without_dma: BTreeMap<String, Range<u64>>,
}

/// The board's RAM, by physical address.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    /// All of it, which may be more than seL4 is given.
    pub ram: Vec<Range<u64>>,
    /// The parts that firmware keeps for itself. Touching one is fatal.
    pub reserved: Vec<Range<u64>>,
}

/// How U-Boot starts an image.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Boot {
    /// Where the Microkit loader is linked to run.
    pub image: u64,
    /// Where the boot loader leaves `identity.bin`.
    pub identity: u64,
    /// Where it loads a signed image to check it.
    pub fit: u64,
    /// The partition with those files, as U-Boot's `load` names it.
    pub disk: String,
    /// Commands that leave the devices as the drivers expect them.
    #[serde(default)]
    pub prepare: Vec<String>,
    /// Commands that start the watchdog before a trial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watchdog: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    /// The physical address of its registers.
    pub registers: Option<u64>,
    /// Or of RAM that is set aside for DMA.
    pub memory: Option<u64>,
    /// The length of either. One page by default.
    size: Option<u64>,
    /// Whether such RAM is mapped uncached, as registers are.
    #[serde(default)]
    pub uncached: bool,
    /// Whether it can reach RAM by itself.
    #[serde(default)]
    pub dma: bool,
    /// Whether other devices have their registers in its page, so that their drivers map it too.
    #[serde(default)]
    pub shares_page: bool,
    #[serde(default)]
    pub irqs: Vec<u32>,
    #[serde(default)]
    pub edge: bool,
    /// For `nic`.
    phy: Option<u8>,
    /// For `disk`.
    pub counter_sector: Option<u32>,
}

impl Boot {
    /// Where the boot loader leaves the device's own bytes.
    pub fn data(&self) -> u64 {
        self.identity + PAGE as u64
    }
}

impl Device {
    /// The physical addresses that it takes.
    pub fn place(&self) -> Option<Range<u64>> {
        let start = self.registers.or(self.memory)?;
        Some(start..start.saturating_add(self.size.unwrap_or(PAGE as u64)))
    }

    /// Its page, if `system` has that in a region for the sake of another device there.
    pub fn shared_page(&self, system: &System) -> Option<u64> {
        let place = self.place().filter(|_| self.shares_page)?;
        system.region_at(&place).map(|_| place.start)
    }
}

impl Board {
    pub const FILE: &str = "board.toml";

    pub fn load(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::FILE);
        let board: Self = hydra_files::read_toml(&path, FIX)?;
        for (name, device) in &board.devices {
            let bad = |problem: &str| FileError::new(&path, format!("{name}: {problem}"), FIX);
            let reachable =
                device.memory.and(device.place()).is_none_or(|place| place.end <= 1 << 32);
            ensure!(reachable, bad("memory for DMA must lie below 4 GiB"));
            ensure!(device.phy.is_none_or(|phy| phy < 32), bad("`phy` must be below 32"));
        }
        Ok(board)
    }

    /// Whether registers at these addresses can start DMA, as far as this file says.
    pub fn can_do_dma(&self, registers: &Range<u64>) -> bool {
        let places = |dma: bool| {
            let devices =
                self.devices.values().filter(move |d| d.registers.is_some() && d.dma == dma);
            devices.filter_map(Device::place)
        };
        let harmless = places(false).chain(self.without_dma.values().cloned());
        places(true).any(|place| overlap(&place, registers))
            || (!self.without_dma.is_empty() && !covered(registers, harmless))
    }

    pub fn hardware(&self) -> Hardware {
        let memory = |name: &str| self.devices.get(name).and_then(|device| device.memory);
        let store = store_sectors(self.counter_sector().map_or(COUNTER, u64::from));
        Hardware {
            dma: (memory("dma").unwrap_or(0) as u32).into(),
            descriptors: (memory("descriptors").unwrap_or(0) as u32).into(),
            counter_sector: self.counter_sector().unwrap_or(0).into(),
            recovery_sectors: [AREA.start, AREA.end - AREA.start].map(|n| (n as u32).into()),
            vault_sectors: [store.start, store.end - store.start].map(|n| (n as u32).into()),
            phy: self.devices.get("nic").and_then(|nic| nic.phy).unwrap_or(0),
        }
    }

    /// Where an image of `size` bytes starts once it has Linux's header in front, and that header's words.
    pub fn linux_header(&self, size: u64) -> (u64, [u64; 8]) {
        let address = self.boot.image - LINUX_HEADER;
        let offset = address.wrapping_sub(self.memory.ram.first().map_or(0, |ram| ram.start));
        (address, self.architecture.linux_header(offset, LINUX_HEADER + size))
    }

    /// Where the boot counter starts, if the board has one.
    pub fn counter_sector(&self) -> Option<u32> {
        self.devices.get("disk")?.counter_sector
    }
}
