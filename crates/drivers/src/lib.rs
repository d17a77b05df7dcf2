//! Device drivers for the boards that HYDRA runs on.
//!
//! Each takes the [`hydra_microkit::Mapping`] of its registers. No address or length from another
//! domain ever reaches a device.
#![no_std]
#![allow(unsafe_code, reason = "these are the drivers")]

pub mod generic_timer;
pub mod pl011;
pub mod virtio;
