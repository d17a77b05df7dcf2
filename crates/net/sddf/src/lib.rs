//! Makes HYDRA a client of the network and the disk in a system built on sDDF, the seL4 Device
//! Driver Framework. The copier domain runs the [`Copier`], the driver domain runs the
//! [`DiskClient`], and `hydra-image` edits the [`settings`].
//!
//! In sDDF, one driver owns the network card. A receive virtualiser hands each frame to the client
//! with its MAC address, and a transmit virtualiser gathers the clients' frames. Buffers never
//! move: their offsets travel in [`Queue`]s. See `docs/guides/sddf.md`.
#![no_std]

mod copier;
mod disk;
mod queue;
pub mod settings;

pub use copier::{Copier, Port, SEND_BUFFERS, Wake};
pub use disk::{DISK_BUFFER_BYTES, DiskClient, DiskMemory, Virtualiser};
pub use queue::{Buffer, Queue};

pub const BUFFER_BYTES: usize = 2048;
