//! Joins `hydra-peripherals` and `virtio-drivers` to a board's registers and memory.
//!
//! One feature chooses the [`board`]'s family. No address or length from another domain ever
//! reaches a device.
#![no_std]
#![allow(unsafe_code, reason = "these are the drivers")]

#[cfg_attr(feature = "virt", path = "virt.rs")]
#[cfg_attr(feature = "virt-riscv", path = "virt_riscv.rs")]
#[cfg_attr(feature = "jh7110", path = "jh7110.rs")]
#[cfg_attr(feature = "imx8m", path = "imx8m.rs")]
#[cfg_attr(feature = "meson", path = "meson.rs")]
pub mod board;
#[cfg(any(feature = "imx8m", feature = "meson"))]
mod dma;
mod mmio;
mod uart;
#[cfg(any(feature = "virt", feature = "virt-riscv"))]
mod virtio;
mod watchdog;

pub use uart::Uart;
pub use watchdog::Watchdog;

use hydra_block::BlockDevice;
use hydra_block::backup::Backup;
use hydra_boot_id::{BootId, COUNTER_SECTORS, Salt};
use hydra_manifest::Hardware;

/// Makes this boot's id, and keeps a copy of the counter in the disk's backup area if it has one.
fn boot_id(
    hardware: &Hardware,
    disk: &mut impl BlockDevice,
    entropy: Option<[Salt; 2]>,
) -> Option<BootId> {
    let first = hardware.counter_sector.get().into();
    match Backup::find(disk, hardware.vault_sectors[0].get().into()) {
        Some(backup) => hydra_boot_id::next_with_backup(disk, first, backup.counter(), entropy),
        None => hydra_boot_id::next(&mut disk.partition(first, COUNTER_SECTORS), entropy),
    }
}

/// What the driver domain has of a board.
pub struct Devices {
    /// This boot's id.
    pub boot_id: Option<BootId>,
    /// A second draw from the entropy source, for the vault. The boot id is no secret.
    pub seed: Option<[Salt; 2]>,
    /// The network card, if there is an address for it.
    pub nic: Option<board::Nic>,
    /// The card or disk that the board boots from.
    pub disk: Option<board::Disk>,
}

/// [`board::devices`], for a domain that has no use for the disk.
pub fn start(hardware: &Hardware, mac: Option<[u8; 6]>) -> (Option<BootId>, Option<board::Nic>) {
    let Devices { boot_id, nic, .. } = board::devices(hardware, mac);
    (boot_id, nic)
}
