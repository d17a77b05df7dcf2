//! What the recovery domain and the fault handler say to each other.

use hydra_protocol::CrashRecord;
use zerocopy::big_endian::{U32, U64};

/// From the recovery domain, as a message's label. The payload is a set of children.
#[derive(Clone, Copy)]
pub enum Call {
    /// Only answer.
    Ask,
    /// Stop these children. Nothing is answered if that cannot be done now.
    Halt,
    /// Start them afresh.
    Release,
}

impl Call {
    /// The call with this label.
    pub fn from_label(label: u64) -> Option<Self> {
        [Self::Ask, Self::Halt, Self::Release].into_iter().find(|call| *call as u64 == label)
    }
}

hydra_layout::layouts! {
    /// The answer.
    #[derive(Default)]
    pub struct Condition {
        /// The crashes in this boot.
        pub crashes: U32,
        /// One while any child waits to be started.
        pub is_restarting: u8,
        /// The first crash of this boot. Later crashes are often only its effects.
        pub first_crash: CrashRecord,
        /// Bit `n` is set if the domain with id `n` has crashed.
        pub crashed: U64,
        /// Bit `n` is set while the `n`th of the domains that must report their health has not.
        pub awaited: U64,
    }
}
