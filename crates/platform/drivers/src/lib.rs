//! Joins `hydra-peripherals` and `virtio-drivers` to a board's registers and memory. The driver,
//! timer, ticker, console and recovery domains use this crate, which builds only for seL4.
//!
//! One feature chooses the [`board`]'s family, and every family's module has the same items:
//! `entropy`, `disk`, `nic`, `alarm`, `Watchdog` and `reset`, each of which can be taken once. No
//! address or length from another domain ever reaches a device.
#![no_std]
#![allow(unsafe_code, reason = "these are the drivers")]

#[cfg(any(feature = "generic", feature = "jh7110"))]
mod absent;
#[cfg_attr(feature = "virt", path = "virt.rs")]
#[cfg_attr(feature = "virt-riscv", path = "virt_riscv.rs")]
#[cfg_attr(feature = "jh7110", path = "jh7110.rs")]
#[cfg_attr(feature = "imx8m", path = "imx8m.rs")]
#[cfg_attr(feature = "meson", path = "meson.rs")]
#[cfg_attr(feature = "generic", path = "generic.rs")]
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

/// Two separate draws from the entropy source: one for the boot id, which is no secret, and one
/// for the vault.
pub type Entropy = [[hydra_boot_id::Salt; 2]; 2];
