//! Joins `hydra-peripherals` and `virtio-drivers` to a board's registers and memory. The driver,
//! timer, ticker, console and recovery domains use this crate, which builds only for seL4.
//!
//! One feature chooses the [`board`]'s family, and every family's module has the same items. No
//! address or length from another domain ever reaches a device.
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

/// The board's devices that the driver domain takes, and what it has drawn from them at boot.
pub struct Devices {
    pub boot_id: Option<BootId>,
    /// A separate draw from the entropy source for the vault, because the boot id is no secret.
    pub seed: Option<[Salt; 2]>,
    pub nic: Option<board::Nic>,
    /// The card or disk that the board boots from.
    pub disk: Option<board::Disk>,
}
