//! What the recovery domain may do, and to which memory.

use hydra_protocol::{MAX_REGIONS, ReleaseId, Service};
use zerocopy::little_endian::{U32, U64};

use crate::{List, MAX_SPANS, Span};

/// The most pieces of memory that can be declared erasable.
pub const MAX_ERASABLE: usize = 32;

hydra_layout::layouts! {
    /// For the recovery domain.
    pub struct Recovery {
        /// The release that it is part of.
        pub release: ReleaseId,
        /// What it offers.
        pub services: Services,
        /// How long this release waits on trial to be confirmed.
        pub trial_s: U32,
        /// How long a ticket for the watchdog lasts.
        pub ticket_s: U32,
        /// The attestable regions, by number.
        pub regions: List<Area, MAX_REGIONS>,
        /// Their bytes that are not the release's: what may change, and what is the device's own.
        pub kept: List<Span, { 2 * MAX_SPANS }>,
        /// What an erase wipes.
        pub erasable: List<Area, MAX_ERASABLE>,
    }

    /// Memory of other domains.
    pub struct Area {
        /// Where the recovery domain sees its first byte.
        pub window: U64,
        /// Its length.
        pub size: U64,
        /// A bit for each child of the fault handler that is restarted when it is written. With
        /// none, it cannot be written.
        pub domains: U64,
        /// For a region, the place of its first page in the table of digests.
        pub first_digest: U32,
        /// One if any domain can run some of it.
        pub executable: u8,
    }

    /// A set of services.
    #[derive(Debug, Default, PartialEq, Eq)]
    pub struct Services(u8);
}

impl Services {
    /// Whether this is one of them.
    pub fn has(self, service: Service) -> bool {
        self.0 >> service as u8 & 1 == 1
    }

    /// Each of them.
    pub fn iter(self) -> impl Iterator<Item = Service> {
        Service::ALL.iter().copied().filter(move |service| self.has(*service))
    }
}

impl FromIterator<Service> for Services {
    fn from_iter<I: IntoIterator<Item = Service>>(services: I) -> Self {
        Self(services.into_iter().fold(0, |set, service| set | 1 << service as u8))
    }
}
