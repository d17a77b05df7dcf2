//! The five message bodies, laid out exactly as on the wire.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::sealed::private::Body;
use crate::{BootId, Message, Output, Tag};

/// A verifier's random challenge.
pub type Nonce = [u8; 16];

/// Names a reference, and the images built with it.
pub type ReleaseId = [u8; 16];

macro_rules! layouts {
    ($($item:item)+) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
        #[repr(C)]
        $item
    )+};
}

layouts! {
    /// Verifier to device: asks for the boot id and the time.
    pub struct Hello {
        /// Comes back in the welcome.
        pub nonce: Nonce,
        /// Zero. Makes a hello as long as its reply, so that replaying one amplifies nothing.
        pub padding: [u8; size_of::<Welcome>() - size_of::<Nonce>()],
    }

    /// Device to verifier: answers a hello.
    pub struct Welcome {
        /// A [`crate::Platform`].
        pub platform: u8,
        /// Zero, or the [`crate::Cause`] for which the device serves no request at all.
        pub cause: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// The hello's.
        pub nonce: Nonce,
        /// The present boot.
        pub boot_id: BootId,
        /// The device's time, for use as a request's timestamp.
        pub now_ns: U64,
        /// The oldest timestamp that is still fresh.
        pub oldest_ns: U64,
        /// The release that the device was booted with.
        pub release: ReleaseId,
    }

    /// Verifier to device: asks for a measurement. [`crate::Query`] is its meaning.
    pub struct Request {
        /// A [`crate::Algorithm`].
        pub mac: u8,
        /// A [`crate::Lock`].
        pub lock: u8,
        /// Whether `selection` is a set of regions or a range.
        pub scope: u8,
        /// The region that a range lies in.
        pub region: u8,
        /// From a welcome.
        pub timestamp_ns: U64,
        /// From a welcome.
        pub boot_id: BootId,
        /// Makes the request, and so its measurement, unpredictable.
        pub nonce: Nonce,
        /// The set or the range.
        pub selection: [U64; 2],
        /// Zero. A device refuses anything else, rather than ignore an option it does not know.
        pub reserved: [u8; 24],
    }

    /// Device to verifier: the result of a measurement.
    pub struct Report {
        /// A [`crate::Platform`].
        pub platform: u8,
        /// The [`crate::Algorithm`] used.
        pub mac: u8,
        /// The [`crate::Lock`] used.
        pub lock: u8,
        /// Zero.
        pub reserved: u8,
        /// The tag of the request that this answers.
        pub request: Tag,
        /// The MAC over the request and the memory.
        pub measurement: Output,
        /// Measurements in this boot, this one included.
        pub sequence: U64,
        /// Bytes of memory measured.
        pub bytes: U64,
        /// From taking the request to having this report.
        pub device_time_ns: U64,
        /// Crashes so far.
        pub health: Health,
    }

    /// The crashes of supervised domains in this boot.
    #[derive(Default)]
    pub struct Health {
        /// How many there were.
        pub crashes: U32,
        /// How many were followed by a restart.
        pub restarts: U32,
        /// Bit `n` is set if the domain with id `n` is among them.
        pub crashed: U64,
        /// The id of the domain that crashed last.
        pub last_domain: u8,
        /// Its [`crate::Fault`], or zero if nothing has crashed.
        pub last_fault: u8,
        /// Zero.
        pub reserved: [u8; 6],
    }

    /// Device to verifier: an authentic request will not be served.
    pub struct Refusal {
        /// A [`crate::Platform`].
        pub platform: u8,
        /// A [`crate::Cause`].
        pub cause: u8,
        /// Zero.
        pub reserved: [u8; 2],
        /// The tag of the request that this answers.
        pub request: Tag,
    }
}

impl Hello {
    /// A hello with this nonce.
    pub const fn new(nonce: Nonce) -> Self {
        Self { nonce, padding: [0; _] }
    }
}

macro_rules! types {
    ($($body:ident = $code:literal, $label:literal;)+) => {
        $(
            impl Body for $body {}
            impl Message for $body {
                const TYPE: u8 = $code;
            }
        )+
        /// The name of each type's key, in order of type byte.
        pub const KEY_LABELS: [&str; 5] = [$($label),+];
    };
}

types! {
    Hello = 1, "hello";
    Welcome = 2, "welcome";
    Request = 3, "request";
    Report = 4, "report";
    Refusal = 5, "refusal";
}
