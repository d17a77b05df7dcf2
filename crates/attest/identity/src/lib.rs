//! The format of a device's identity: its key, id and network settings. `hydra-image` writes the
//! identity apart from the release, and the domains read it. See `docs/reference/formats.md`.
//!
//! The file has two records, so that the domains that need the settings never see the key. The boot
//! loader leaves the file at a fixed address, and the image's own loader moves each record to the
//! domains that read it.
#![no_std]

use core::mem::offset_of;
use core::net::{Ipv4Addr, SocketAddrV4};

use hydra_mac::Sha256;
use sha2::Digest;
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

pub const MAX_ID: usize = 64;

const VERSION: u32 = 1;

hydra_layout::layouts! {
    /// The contents of `identity.bin`: a record of [`Secrets`], and a record of [`Settings`].
    pub struct File {
        pub secret: Record,
        pub settings: Record,
    }

    pub struct Record {
        magic: [u8; 8],
        version: U32,
        body: [u8; 228],
        checksum: [u8; 16],
    }

    /// The secrets, which only attest maps.
    pub struct Secrets {
        pub key: [u8; 32],
        /// The vault's root secret. It is zeros until the first device key is replaced.
        pub vault_root: [u8; 32],
        /// Seeds the vault's generator, so that a board without entropy makes keys that do not
        /// follow from the device key. The seed changes with each key, and is zeros in old
        /// identities.
        pub vault_seed: [u8; 16],
    }

    /// The settings for net, the driver and the console.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Settings {
        /// The device's name, padded with zeros.
        pub id: [u8; MAX_ID],
        /// The number of the device key, counted from one.
        pub generation: U32,
        /// The Ethernet address.
        pub mac: [u8; 6],
        pub port: U16,
        /// The static address, or zeros for DHCP.
        pub address: [u8; 4],
        pub prefix: u8,
        /// The router for a static address, or zeros.
        pub gateway: [u8; 4],
        /// The watcher's address, for a device that checks in, or zeros.
        pub check_in_address: [u8; 4],
        pub check_in_port: U16,
    }
}

pub trait Body: FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned {
    const MAGIC: [u8; 8];
}

impl Body for Secrets {
    const MAGIC: [u8; 8] = *b"HYDRAKEY";
}

impl Body for Settings {
    const MAGIC: [u8; 8] = *b"HYDRANET";
}

impl File {
    pub const MAC_OFFSET: usize =
        offset_of!(Self, settings) + offset_of!(Record, body) + offset_of!(Settings, mac);
}

impl Record {
    pub fn new<B: Body>(body: &B) -> Self {
        let mut record = Self { magic: B::MAGIC, version: VERSION.into(), ..Self::new_zeroed() };
        record.body[..size_of::<B>()].copy_from_slice(body.as_bytes());
        record.checksum = record.expected_checksum();
        record
    }

    /// Returns the body, unless the record is missing, damaged or of another version.
    pub fn open<B: Body>(&self) -> Option<&B> {
        let whole = self.magic == B::MAGIC && self.checksum == self.expected_checksum();
        let (body, _) = B::ref_from_prefix(&self.body).ok()?;
        (whole && self.version == VERSION).then_some(body)
    }

    /// Computes the checksum by SHA-256, because a CRC's table look-ups would depend on the key.
    fn expected_checksum(&self) -> [u8; 16] {
        let digest = Sha256::digest(&self.as_bytes()[..size_of::<Self>() - self.checksum.len()]);
        core::array::from_fn(|index| digest[index])
    }
}

impl Settings {
    /// Returns the device id, or an empty string if the field holds no valid id.
    pub fn id(&self) -> &str {
        parse_id(&self.id).unwrap_or_default()
    }

    pub fn check_in(&self) -> Option<SocketAddrV4> {
        Some(SocketAddrV4::new(specified(self.check_in_address)?, self.check_in_port.get()))
    }
}

/// Returns the address, unless it is zeros.
pub fn specified(octets: [u8; 4]) -> Option<Ipv4Addr> {
    (octets != [0; 4]).then_some(octets.into())
}

/// Returns whether `text` is a valid device id, which is safe in a file name, a URL and a terminal.
pub fn is_id(text: &str) -> bool {
    text.len() <= MAX_ID
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

pub const ID_RULE: &str =
    "an id is 1 to 64 letters, digits, `.`, `_` and `-`, and starts with a letter or digit";

pub fn parse_id(field: &[u8; MAX_ID]) -> Option<&str> {
    str::from_utf8(field).ok().map(|id| id.trim_end_matches('\0')).filter(|id| is_id(id))
}

/// Pads an id with zeros. Returns `None` if the id is not valid.
pub fn id_field(id: &str) -> Option<[u8; MAX_ID]> {
    let mut field = [0; _];
    field.get_mut(..id.len())?.copy_from_slice(id.as_bytes());
    is_id(id).then_some(field)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_opens_only_whole_and_as_what_it_is() {
        let record = Record::new(&Secrets { key: [7; 32], vault_root: [0; _], vault_seed: [0; _] });
        assert_eq!(record.open::<Secrets>().map(|secret| secret.key), Some([7; 32]));
        assert!(record.open::<Settings>().is_none());
        for index in 0..256 {
            let mut damaged = record;
            damaged.as_mut_bytes()[index] ^= 1;
            assert!(damaged.open::<Secrets>().is_none(), "{index}");
        }
    }

    #[test]
    fn ids_cannot_name_other_folders_or_steer_a_terminal() {
        assert_eq!(parse_id(&id_field("Pump-7.a_b").unwrap()), Some("Pump-7.a_b"));
        for bad in ["", "..", "-x", "_references", "a/b", "a b", "a\x1b", "a\0b", "é"] {
            assert!(id_field(bad).is_none(), "{bad:?}");
        }
    }
}
