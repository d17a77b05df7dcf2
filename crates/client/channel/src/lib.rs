//! Carries attestation over an application's own network stack. The domain that has the stack links
//! this crate, or includes `hydra.h` if it is in C. See `docs/guides/channel.md`.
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

/// The size of each of the two memory regions that the domain shares with attest.
pub const RING_BYTES: usize = 0x8000;

/// The memory of one ring: either the requests or the replies.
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
    /// Creates the channel from the regions at `hydra_requests` and `hydra_replies`.
    pub fn new(requests: &'a [AtomicU64], replies: &'a [AtomicU64]) -> Self {
        Self { requests: DatagramRing::new(requests), replies: DatagramRing::new(replies) }
    }

    /// Queues a datagram for attest. `peer` is any number, and comes back with the reply.
    ///
    /// Returns false, and drops the datagram, if it is too long or the ring is full.
    pub fn deliver(&self, peer: u64, datagram: &[u8]) -> bool {
        self.requests.push(peer, datagram)
    }

    /// Returns attest's next reply, and the peer to send it to.
    pub fn take_reply<'b>(&self, buffer: &'b mut [u8; DATAGRAM_BYTES]) -> Option<(u64, &'b [u8])> {
        self.replies.pop(buffer)
    }
}

/// Defines the symbols `hydra_requests` and `hydra_replies`, and returns the [`Channel`] that
/// `hydra-image integrate` has pointed them at, or `None` in a system built without HYDRA.
///
/// Use this macro only once in a program, because each use defines the symbols.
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
        // The Microkit tool can only set symbols that have bytes in the file, which `.bss` has not.
        #[unsafe(no_mangle)]
        #[cfg_attr(target_os = "none", unsafe(link_section = ".data"))]
        static mut $symbol: *const $crate::Ring = ::core::ptr::null();
        // SAFETY: The pointer is null, or was set before startup to a mapping of this size.
        unsafe { (&raw const $symbol).read_volatile().as_ref() }
    }};
}

/// Returns the message words of the reply that has the label [`BOOT_ID_LABEL`]. No two boots of a
/// device may give the same count and salt.
pub fn boot_id_words(count: u64, salt: [u64; 2]) -> [u64; 3] {
    [count.to_be(), salt[0], salt[1]]
}
