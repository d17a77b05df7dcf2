//! The check-in, by which a device behind NAT tells the watcher its address.

use hydra_identity::{MAX_ID, parse_id};

use crate::{Hello, Sealed};

const HEADER: [u8; 4] = [b'H', b'Y', 1, 10];

/// A check-in is as long as the hello that answers it, so that a forged one amplifies nothing.
const LENGTH: usize = size_of::<Sealed<Hello>>();

/// The time between check-ins. NATs forget a silent UDP flow after 30 seconds at the soonest.
pub const CHECK_IN_INTERVAL_NS: u64 = 20_000_000_000;

/// Returns a check-in. Net sends it and has no key, so a check-in has no tag and is only a hint.
pub fn check_in(id: &[u8; MAX_ID]) -> [u8; LENGTH] {
    let mut datagram = [0; _];
    datagram[..HEADER.len()].copy_from_slice(&HEADER);
    datagram[HEADER.len()..][..MAX_ID].copy_from_slice(id);
    datagram
}

/// Returns the device id that a datagram claims, if the datagram is a check-in.
pub fn checked_in(datagram: &[u8]) -> Option<&str> {
    let body = datagram.strip_prefix(&HEADER).filter(|_| datagram.len() == LENGTH)?;
    parse_id(body.first_chunk()?)
}
