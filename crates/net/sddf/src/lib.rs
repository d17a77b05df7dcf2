//! Makes HYDRA a client of the network in a system built on sDDF, the seL4 Device Driver Framework.
//!
//! There one driver has the card. A receive virtualiser hands each frame to the client with that
//! MAC address, and a transmit virtualiser gathers the clients' frames. Buffers stay where they are,
//! and travel as offsets in [`Queue`]s. `docs/guides/sddf.md` is the guide.
#![no_std]

mod copier;
mod queue;
pub mod settings;

pub use copier::{Copier, Port, SEND_BUFFERS, Wake};
pub use queue::{Buffer, Queue};

/// The size of every buffer.
pub const BUFFER_BYTES: usize = 2048;
