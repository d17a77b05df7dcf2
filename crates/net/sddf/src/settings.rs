//! The settings that sDDF's build copies into ELF sections of the network's and the disk's domains.
//!
//! The layouts are those of sDDF 0.7 on a 64-bit machine. They carry no version, so only a
//! section's exact size tells one release of sDDF from another.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The release of sDDF that these layouts come from.
pub const VERSION: &str = "0.7";

/// The first bytes of all sDDF settings. The next byte names the class of device.
pub const MAGIC: &[u8] = b"sDDF";

/// The length of every array in the settings.
const MAX_CLIENTS: usize = 64;

/// The contents of one section.
pub trait Settings: FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned {
    const SECTION: &str;
    /// The first bytes of the section. The default is that of the network's settings.
    const MAGIC: &[u8] = b"sDDF\x05";
    /// The kind of domain that a user names for these settings, and what else that user can do.
    const NAMED_DOMAIN: &str = "Ethernet driver";
    const ALTERNATIVE: &str = "have a client carry the datagrams, as in docs/guides/channel.md";
}

impl Settings for Disk {
    const SECTION: &str = ".blk_virt_config";
    const MAGIC: &[u8] = b"sDDF\x02";
    const NAMED_DOMAIN: &str = "block virtualiser";
    const ALTERNATIVE: &str = "take [disk] out";
}

impl Settings for Client {
    const SECTION: &str = ".net_client_config";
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

hydra_layout::layouts! {
    /// A memory region, as one domain maps it.
    pub struct Mapping {
        pub address: U64,
        pub size: U64,
    }

    /// One end of a pair of queues.
    pub struct Connection {
        /// The queue of free buffers, and the queue of active buffers.
        pub queues: [Mapping; 2],
        pub capacity: U16,
        pub channel: u8,
        _padding: [u8; 5],
    }

    pub struct Driver {
        _magic: [u8; 8],
        pub receive: Connection,
        pub transmit: Connection,
    }

    /// The settings of one of the application's clients of the network.
    pub struct Client {
        _magic: [u8; 8],
        _receive: Connection,
        _receive_data: Mapping,
        _transmit: Connection,
        _transmit_data: Mapping,
        pub mac: [u8; 6],
        _padding: [u8; 2],
    }

    /// The settings of the receive virtualiser.
    pub struct Receive {
        _magic: [u8; 8],
        pub driver: Connection,
        /// The buffers that the network card writes.
        pub data: Mapping,
        _data_physical: U64,
        _reference_counts: Mapping,
        /// Only the first `client_count` entries are in use.
        pub clients: [Receiver; MAX_CLIENTS],
        pub client_count: u8,
        _padding: [u8; 7],
    }

    /// A client of the receive virtualiser.
    pub struct Receiver {
        pub connection: Connection,
        /// The addresses whose frames the client gets. Only the first `mac_count` are in use.
        pub macs: [[u8; 6]; MAX_CLIENTS],
        pub mac_count: u8,
        _padding: [u8; 7],
    }

    /// The settings of the transmit virtualiser.
    pub struct Transmit {
        _magic: [u8; 8],
        /// The driver's queues must have room for every buffer of every client.
        pub driver: Connection,
        /// Only the first `client_count` entries are in use.
        pub clients: [Sender; MAX_CLIENTS],
        pub client_count: u8,
        _padding: [u8; 7],
    }

    /// A client of the transmit virtualiser.
    pub struct Sender {
        pub connection: Connection,
        /// The client's buffers, in `region_count` regions. Only a virtual switch has several.
        pub regions: [Buffers; MAX_CLIENTS],
        pub region_count: u8,
        _padding: [u8; 7],
    }

    /// A region of buffers that the network card reads.
    pub struct Buffers {
        pub data: Mapping,
        /// The address at which the network card sees the region.
        pub physical: U64,
        pub count: U32,
        _padding: [u8; 4],
    }

    /// The settings of the block virtualiser.
    pub struct Disk {
        _magic: [u8; 8],
        pub client_count: U64,
        pub driver: DiskConnection,
        /// Only the first `client_count` entries are in use.
        pub clients: [DiskUser; MAX_CLIENTS],
    }

    /// The memory that the block virtualiser shares with its driver or with one client.
    pub struct DiskConnection {
        /// The description of the disk, the queue of requests, and the queue of responses.
        pub regions: [Mapping; 3],
        pub capacity: U16,
        pub channel: u8,
        _padding: [u8; 5],
        pub buffer: Mapping,
        /// The address at which the disk sees the buffer.
        pub physical: U64,
    }

    /// A client of the block virtualiser.
    pub struct DiskUser {
        pub connection: DiskConnection,
        /// The index of its partition in the disk's table.
        pub partition: U32,
        _padding: [u8; 4],
    }
}

impl Transmit {
    pub fn buffers(&self) -> u64 {
        let clients = self.clients.iter().take(self.client_count.into());
        let regions = clients.flat_map(|c| c.regions.iter().take(c.region_count.into()));
        regions.map(|region| u64::from(region.count.get())).sum()
    }
}
