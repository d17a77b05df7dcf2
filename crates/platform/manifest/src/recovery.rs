//! What the recovery domain may do, and to which memory.

use hydra_protocol::{MAX_REGIONS, ReleaseId, Service};
use zerocopy::little_endian::{U32, U64};

use crate::{List, MAX_SPANS, Span};

pub const MAX_ERASABLE: usize = 32;

hydra_layout::layouts! {
    /// The recovery domain's settings.
    pub struct Recovery {
        pub release: ReleaseId,
        pub services: Services,
        /// How long this release waits on trial to be confirmed.
        pub trial_s: U32,
        pub ticket_s: U32,
        pub regions: List<Area, MAX_REGIONS>,
        /// The regions' mutable and per-device byte ranges, which a heal leaves alone.
        pub kept: List<Span, { 2 * MAX_SPANS }>,
        pub erasable: List<Area, MAX_ERASABLE>,
    }

    /// A piece of another domain's memory.
    pub struct Area {
        /// The area's address in the recovery domain.
        pub window: U64,
        pub size: U64,
        /// The children to restart when the area is written. With none, it must not be written.
        pub domains: U64,
        /// For a region, the index of its first page in the table of digests.
        pub first_digest: U32,
        pub executable: u8,
    }

    /// A set of services, with a bit for each code.
    #[derive(Debug, Default, PartialEq, Eq)]
    pub struct Services(u8);
}

impl Services {
    pub fn has(self, service: Service) -> bool {
        self.0 >> service as u8 & 1 == 1
    }

    pub fn iter(self) -> impl Iterator<Item = Service> {
        Service::ALL.iter().copied().filter(move |service| self.has(*service))
    }
}

impl FromIterator<Service> for Services {
    fn from_iter<I: IntoIterator<Item = Service>>(services: I) -> Self {
        Self(services.into_iter().fold(0, |set, service| set | 1 << service as u8))
    }
}
