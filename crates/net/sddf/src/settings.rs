//! The settings that sDDF's build copies into ELF sections of the network's domains.
//!
//! These are the layouts of sDDF 0.7 on a 64-bit machine. They carry no version, so only a section's
//! exact size tells one release's from another's.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The release that these layouts are from.
pub const VERSION: &str = "0.7";

/// What all settings of sDDF start with. The next byte names the class of device.
pub const MAGIC: &[u8] = b"sDDF";

/// How the network's settings start.
pub const NETWORK_MAGIC: &[u8] = b"sDDF\x05";

/// The length of every list.
const MAX_CLIENTS: usize = 64;

/// The contents of one section.
pub trait Settings: FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned {
    /// The section's name.
    const SECTION: &str;
}

impl Settings for Driver {
    const SECTION: &str = ".net_driver_config";
}

impl Settings for Receive {
    const SECTION: &str = ".net_virt_rx_config";
}

impl Settings for Transmit {
    const SECTION: &str = ".net_virt_tx_config";
}

/// A memory region, as one domain maps it.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Mapping {
    /// Its virtual address.
    pub address: U64,
    /// Its length.
    pub size: U64,
}

/// One end of a pair of queues.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Connection {
    /// The queue of free buffers, and that of active ones.
    pub queues: [Mapping; 2],
    /// The capacity of each.
    pub capacity: U16,
    /// The channel to the other end.
    pub channel: u8,
    _padding: [u8; 5],
}

/// The driver's.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Driver {
    _magic: [u8; 8],
    /// To the receive virtualiser.
    pub receive: Connection,
    /// To the transmit virtualiser.
    pub transmit: Connection,
}

/// The receive virtualiser's.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Receive {
    _magic: [u8; 8],
    /// To the driver.
    pub driver: Connection,
    /// The buffers that the card writes.
    pub data: Mapping,
    _data_physical: U64,
    _reference_counts: Mapping,
    /// Only the first `client_count` are in use.
    pub clients: [Receiver; MAX_CLIENTS],
    /// How many clients it has.
    pub client_count: u8,
    _padding: [u8; 7],
}

/// A client of the receive virtualiser.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Receiver {
    /// To the client, or to its copier.
    pub connection: Connection,
    /// The addresses whose frames it gets.
    pub macs: [[u8; 6]; MAX_CLIENTS],
    /// How many of those are in use.
    pub mac_count: u8,
    _padding: [u8; 7],
}

/// The transmit virtualiser's.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Transmit {
    _magic: [u8; 8],
    /// To the driver. Its queues must have room for every buffer of every client.
    pub driver: Connection,
    /// Only the first `client_count` are in use.
    pub clients: [Sender; MAX_CLIENTS],
    /// How many clients it has.
    pub client_count: u8,
    _padding: [u8; 7],
}

/// A client of the transmit virtualiser.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Sender {
    /// To the client.
    pub connection: Connection,
    /// Where its buffers lie. Only a virtual switch has several regions.
    pub regions: [Buffers; MAX_CLIENTS],
    /// How many of those are in use.
    pub region_count: u8,
    _padding: [u8; 7],
}

/// A region of buffers that the card reads.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Buffers {
    /// Where the virtualiser sees it.
    pub data: Mapping,
    /// Where the card does.
    pub physical: U64,
    /// How many buffers it holds.
    pub count: U32,
    _padding: [u8; 4],
}

impl Transmit {
    /// How many buffers its clients have together.
    pub fn buffers(&self) -> u64 {
        let clients = self.clients.iter().take(self.client_count.into());
        let regions = clients.flat_map(|c| c.regions.iter().take(c.region_count.into()));
        regions.map(|region| u64::from(region.count.get())).sum()
    }
}
