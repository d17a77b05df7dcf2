//! Carries attestation over an application's own network stack. `hydra.h` is the same for C, and
//! `docs/guides/channel.md` describes both.
//!
//! ```
//! use core::sync::atomic::AtomicU64;
//! use hydra_channel::{Channel, DATAGRAM_BYTES, RING_BYTES};
//!
//! // In a domain, these are the regions at `hydra_requests` and `hydra_replies`.
//! let [requests, replies] = [(); 2].map(|()| [const { AtomicU64::new(0) }; RING_BYTES / 8]);
//! let attest = Channel::new(&requests, &replies);
//!
//! // A datagram has come from peer 7. After this, notify attest.
//! assert!(attest.deliver(7, b"HY..."));
//! // When attest notifies in turn, send each reply to its peer.
//! assert_eq!(attest.take_reply(&mut [0; DATAGRAM_BYTES]), None);
//! ```
#![no_std]
#![warn(missing_docs)]

use core::sync::atomic::AtomicU64;

pub use hydra_ring::DATAGRAM_BYTES;
use hydra_ring::DatagramRing;

/// The size of each of the two regions.
pub const RING_BYTES: usize = 0x8000;

/// One of the two regions.
pub type Ring = [AtomicU64; RING_BYTES / size_of::<u64>()];

/// The label of the reply to attest's call for a boot id.
pub const BOOT_ID_LABEL: u64 = 1;

/// The application's end of the two rings.
#[derive(Clone, Copy)]
pub struct Channel<'a> {
    requests: DatagramRing<'a>,
    replies: DatagramRing<'a>,
}

impl<'a> Channel<'a> {
    /// Takes the two regions.
    pub fn new(requests: &'a [AtomicU64], replies: &'a [AtomicU64]) -> Self {
        Self { requests: DatagramRing::new(requests), replies: DatagramRing::new(replies) }
    }

    /// Queues a datagram for attest. `peer` is any number, and comes back with the reply.
    ///
    /// Returns false, having dropped it, if it is too long or there is no room.
    pub fn deliver(&self, peer: u64, datagram: &[u8]) -> bool {
        self.requests.push(peer, datagram)
    }

    /// The next reply, and the peer that it is for.
    pub fn take_reply<'b>(&self, buffer: &'b mut [u8; DATAGRAM_BYTES]) -> Option<(u64, &'b [u8])> {
        self.replies.pop(buffer)
    }
}

/// Defines the symbols `hydra_requests` and `hydra_replies`, and gives the [`Channel`] that
/// `hydra-image integrate` has pointed them at. That is `None` in a system built without HYDRA.
///
/// Write it once in a program.
///
/// ```
/// assert!(hydra_channel::attach!().is_none());
/// ```
#[macro_export]
macro_rules! attach {
    () => {
        $crate::attach!(hydra_requests)
            .zip($crate::attach!(hydra_replies))
            .map(|(requests, replies)| $crate::Channel::new(requests, replies))
    };
    ($symbol:ident) => {{
        // The Microkit tool can set only what stands in the file, as `.bss` does not.
        #[unsafe(no_mangle)]
        #[cfg_attr(target_os = "none", unsafe(link_section = ".data"))]
        static mut $symbol: *const $crate::Ring = ::core::ptr::null();
        // SAFETY: it stays null, or is set before the program starts to a mapping of this size.
        unsafe { (&raw const $symbol).read_volatile().as_ref() }
    }};
}

/// The message words of the reply with [`BOOT_ID_LABEL`]. No two boots of a device may give the same count and salt.
pub fn boot_id_words(count: u64, salt: [u64; 2]) -> [u64; 3] {
    [count.to_be(), salt[0], salt[1]]
}
