//! Reads a board's `board.toml`: how it boots, where its RAM lies, and which devices it has.

mod registers;

pub use registers::Polled;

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
use registers::Write;

/// The name of the device that stands for the memory shared with Linux.
pub const LINK: &str = "link";

/// The family of boards for which HYDRA has no drivers but those that a board's file describes.
pub const GENERIC: &str = "generic";

const FIX: &str = "compare it with board/imx8mp_evk/board.toml";

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Board {
    version: u32,
    pub microkit_board: String,
    /// Release 0.1.0 ran only on AArch64, and its board files name no architecture.
    #[serde(default)]
    pub architecture: Architecture,
    /// The additions to the instruction set that attest is compiled to use. Only the build of the
    /// domains reads this.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    extensions: Vec<String>,
    /// The family of boards, which selects the drivers that the domains are built with.
    pub family: String,
    pub profile: String,
    /// The index of HYDRA's partition, if it shares the application's disk. `integrate` sets this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_partition: Option<u32>,
    pub boot: Boot,
    #[serde(default)]
    pub memory: Memory,
    #[serde(default)]
    pub devices: BTreeMap<String, Device>,
    /// Registers that cannot start DMA, by name. If any are listed, or the board is generic, all
    /// other registers count as able to.
    #[serde(default)]
    pub without_dma: BTreeMap<String, Range<u64>>,
}

/// The board's RAM, by physical address.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Memory {
    /// All RAM, which may be more than seL4 is given.
    pub ram: Vec<Range<u64>>,
    /// The ranges that the firmware keeps for itself. Touching one is fatal.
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
    /// Where the boot loader loads a signed image to check it.
    pub fit: u64,
    /// The partition with the image and the identity, as U-Boot's `load` names it.
    pub disk: String,
    /// Whether U-Boot is to draw a seed from the board's entropy source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub seed: bool,
    /// U-Boot commands that leave the devices as the drivers expect them.
    #[serde(default)]
    pub prepare: Vec<String>,
    /// U-Boot commands that start the watchdog before a trial.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub watchdog: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Device {
    /// The physical address of the device's registers.
    pub registers: Option<u64>,
    /// The physical address of RAM that is set aside for DMA, for an entry without registers.
    pub memory: Option<u64>,
    /// The length of the registers or the RAM. The default is one page.
    size: Option<u64>,
    /// Whether the RAM is mapped uncached, as registers are.
    #[serde(default)]
    pub uncached: bool,
    /// Whether the device can reach RAM by itself.
    #[serde(default)]
    pub dma: bool,
    /// Whether other devices have their registers in the same page, so their drivers map it too.
    #[serde(default)]
    pub shares_page: bool,
    #[serde(default)]
    pub irqs: Vec<u32>,
    #[serde(default)]
    pub edge: bool,
    /// The address of the Ethernet PHY, for `nic`.
    phy: Option<u8>,
    /// The first sector of the boot counter, for `disk`.
    pub counter_sector: Option<u32>,
    /// How to print, for the `uart` of a generic board.
    polled: Option<Polled>,
    /// The writes that start the `watchdog` or the `reset` of a generic board.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    start: Vec<Write>,
    /// The writes that feed the `watchdog` of a generic board.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    feed: Vec<Write>,
}

impl Boot {
    pub fn identity_page(&self) -> Range<u64> {
        self.identity..self.data()
    }

    /// Returns where the boot loader leaves its seed, if it gives one.
    pub fn seed_address(&self) -> Option<u64> {
        self.seed.then_some(self.identity + PAGE as u64 / 2)
    }

    /// Returns where the boot loader leaves the per-device bytes.
    pub fn data(&self) -> u64 {
        self.identity + PAGE as u64
    }
}

impl Device {
    /// Returns the physical addresses of the device's registers or RAM.
    pub fn place(&self) -> Option<Range<u64>> {
        let start = self.registers.or(self.memory)?;
        Some(start..start.saturating_add(self.size.unwrap_or(PAGE as u64)))
    }

    pub fn is_at(&self, addresses: &Range<u64>) -> bool {
        self.place().is_some_and(|place| overlap(&place, addresses))
    }

    /// Returns the device's page, if `system` already has a memory region there for another device.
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
            if board.family == GENERIC {
                device.check_description(name).map_err(bad)?;
            }
        }
        Ok(board)
    }

    /// Returns whether registers at these addresses can start DMA, as far as the board file says.
    pub fn can_do_dma(&self, registers: &Range<u64>) -> bool {
        let places = |dma: bool| {
            let devices =
                self.devices.values().filter(move |d| d.registers.is_some() && d.dma == dma);
            devices.filter_map(Device::place)
        };
        let harmless = places(false).chain(self.without_dma.values().cloned());
        let lists_all = self.family == GENERIC || !self.without_dma.is_empty();
        places(true).any(|place| overlap(&place, registers))
            || (lists_all && !covered(registers, harmless))
    }

    /// Returns whether the board has one of these devices, and `system` gives it to a domain.
    pub fn drives(&self, system: &System, names: &[&str]) -> bool {
        let mut given = system.all("hydra:device").map(|device| device.name());
        given.any(|name| names.contains(&name) && self.devices.contains_key(name))
    }

    /// Returns whether HYDRA has a card in `system`, or a partition of the application's disk.
    pub fn has_card(&self, system: &System) -> bool {
        self.shared_partition.is_some() || self.drives(system, &["disk", "card"])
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
            has_counter: self.counter_sector().is_some().into(),
        }
    }

    /// Returns where an image of `size` bytes starts once it has Linux's header in front, and the
    /// words of that header.
    pub fn linux_header(&self, size: u64) -> (u64, [u64; 8]) {
        let address = self.boot.image - LINUX_HEADER;
        let offset = address.wrapping_sub(self.memory.ram.first().map_or(0, |ram| ram.start));
        (address, self.architecture.linux_header(offset, LINUX_HEADER + size))
    }

    /// Returns the first sector of the boot counter, if the board has one.
    pub fn counter_sector(&self) -> Option<u32> {
        let own = || self.devices.get("disk")?.counter_sector;
        self.shared_partition.map(|_| COUNTER as u32).or_else(own)
    }
}
