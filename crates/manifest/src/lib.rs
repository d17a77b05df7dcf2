//! What `hydra-image` tells each domain, in read-only pages of the image.
//!
//! The tool and the domains are built together, so these layouts are private.
#![no_std]

mod list;
mod profile;

pub use list::List;
pub use profile::Profile;

use core::ops::Range;

use hydra_protocol::{Bounds, MAX_REGIONS, ReleaseId};
use zerocopy::little_endian::{U16, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The most children that Microkit lets one domain have.
pub const MAX_CHILDREN: usize = 62;

macro_rules! layouts {
    ($($item:item)+) => {$(
        #[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(C)]
        $item
    )+};
}

layouts! {
    /// For attest alone.
    pub struct Secret {
        /// The device key. All zeros means that there is none.
        pub key: [u8; 32],
    }

    /// For attest: what it may measure.
    pub struct Targets {
        /// Names the reference that was written with this image.
        pub release: ReleaseId,
        /// What a key holder may ask for.
        pub profile: Profile,
        /// The attestable regions, by number.
        pub regions: List<Region, MAX_REGIONS>,
    }

    /// An attestable region. All three fields are multiples of the page size.
    pub struct Region {
        /// Where the target domain sees it.
        pub start: U64,
        /// Its length.
        pub size: U64,
        /// Where attest sees it.
        pub window: U64,
    }

    /// For the fault handler: the domains that it looks after.
    pub struct Supervision {
        /// Its children.
        pub children: List<Child, MAX_CHILDREN>,
    }

    /// A supervised domain, and how to start it afresh.
    pub struct Child {
        /// Its Microkit id.
        pub id: U64,
        /// Its first instruction.
        pub entry: U64,
        /// Its first stack pointer.
        pub stack_top: U64,
        /// Where the fault handler sees its data, stack and IPC buffer, one after another.
        pub state: U64,
        /// Their length in pages. Zero for a domain that stays down after a crash.
        pub state_pages: U64,
        /// Where the fault handler sees the initial bytes of the data.
        pub initial: U64,
        /// Their length in pages. The rest of the state starts as zeros.
        pub initial_pages: U64,
    }

    /// For net.
    pub struct Network {
        /// The Ethernet address.
        pub mac: [u8; 6],
        /// The UDP port for attestation.
        pub port: U16,
        /// The static address, or zeros for DHCP.
        pub address: [u8; 4],
        /// The router for a static address, or zeros.
        pub gateway: [u8; 4],
        /// The length of a static address's network prefix.
        pub prefix: u8,
    }

    /// For the console.
    pub struct Labels {
        /// The supervised domains' names, by id.
        pub children: [List<u8, 32>; MAX_CHILDREN],
        /// Printed once the device is ready.
        pub hint: List<u8, 1024>,
    }
}

impl Bounds for Region {
    fn bounds(&self) -> Range<u64> {
        self.start.get()..self.start.get() + self.size.get()
    }
}
