//! The recovery domain's calls to the fault handler, and the reply.

use hydra_protocol::CrashRecord;
use zerocopy::big_endian::{U32, U64};

/// A call's label. The payload has a bit for the id of each child that the call is about.
#[derive(Clone, Copy)]
pub enum Call {
    /// Return the [`Condition`], and change nothing.
    Ask,
    /// Stop the children. The reply is empty if that is not possible now.
    Halt,
    /// Restart the children.
    Release,
}

impl Call {
    pub fn from_label(label: u64) -> Option<Self> {
        [Self::Ask, Self::Halt, Self::Release].into_iter().find(|call| *call as u64 == label)
    }
}

hydra_layout::layouts! {
    /// The fault handler's reply, which describes its children's crashes and health.
    #[derive(Default)]
    pub struct Condition {
        /// The number of crashes in this boot.
        pub crashes: U32,
        /// One while any child waits to be started.
        pub is_restarting: u8,
        /// The first crash of this boot. Later crashes are often only its effects.
        pub first_crash: CrashRecord,
        /// Bit `n` is set if the domain with id `n` has crashed.
        pub crashed: U64,
        /// Bit `n` is set while the `n`th domain that must report its health has yet to do so.
        pub awaited: U64,
    }
}
