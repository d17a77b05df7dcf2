//! A device's identity, which is kept apart from the release. `docs/reference/formats.md` describes it.
//!
//! It is two records, so that the domains that need the settings never see the key. The boot loader
//! leaves the file at a fixed address, and the image's own loader moves each record to its readers.
#![no_std]

use core::mem::offset_of;
use core::net::{Ipv4Addr, SocketAddrV4};

use hydra_mac::Sha256;
use sha2::Digest;
use zerocopy::big_endian::{U16, U32};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The longest id.
pub const MAX_ID: usize = 64;

const VERSION: u32 = 1;

hydra_layout::layouts! {
    /// The whole of `identity.bin`.
    pub struct File {
        /// A [`Secrets`].
        pub secret: Record,
        /// [`Settings`].
        pub settings: Record,
    }

    /// A [`Body`] with its name, version and checksum.
    pub struct Record {
        magic: [u8; 8],
        version: U32,
        body: [u8; 228],
        checksum: [u8; 16],
    }

    /// For attest alone.
    pub struct Secrets {
        /// The device key.
        pub key: [u8; 32],
        /// What the vault derives its keys from. Zeros, until a new device key has replaced the first.
        pub vault_root: [u8; 32],
        /// Goes into the vault's generator, so that a board without entropy makes keys that do not follow
        /// from the device key. It is new with each key, and zeros in an identity from before there was one.
        pub vault_seed: [u8; 16],
    }

    /// For net, the driver and the console.
    #[derive(Debug, PartialEq, Eq)]
    pub struct Settings {
        /// The device's name, padded with zeros.
        pub id: [u8; MAX_ID],
        /// The key's generation, from one.
        pub generation: U32,
        /// The Ethernet address.
        pub mac: [u8; 6],
        /// The UDP port for attestation.
        pub port: U16,
        /// The static address, or zeros for DHCP.
        pub address: [u8; 4],
        /// The length of a static address's network prefix.
        pub prefix: u8,
        /// The router for a static address, or zeros.
        pub gateway: [u8; 4],
        /// Where to check in, or zeros.
        pub check_in_address: [u8; 4],
        /// The port to check in at.
        pub check_in_port: U16,
    }
}

/// What a record can hold.
pub trait Body: FromBytes + IntoBytes + Immutable + KnownLayout + Unaligned {
    /// The record's first bytes.
    const MAGIC: [u8; 8];
}

impl Body for Secrets {
    const MAGIC: [u8; 8] = *b"HYDRAKEY";
}

impl Body for Settings {
    const MAGIC: [u8; 8] = *b"HYDRANET";
}

impl File {
    /// Where the Ethernet address lies in it.
    pub const MAC_OFFSET: usize =
        offset_of!(Self, settings) + offset_of!(Record, body) + offset_of!(Settings, mac);
}

impl Record {
    /// The record that holds `body`.
    pub fn new<B: Body>(body: &B) -> Self {
        let mut record = Self { magic: B::MAGIC, version: VERSION.into(), ..Self::new_zeroed() };
        record.body[..size_of::<B>()].copy_from_slice(body.as_bytes());
        record.checksum = record.expected_checksum();
        record
    }

    /// Its body, unless it is missing, damaged or of another version.
    pub fn open<B: Body>(&self) -> Option<&B> {
        let whole = self.magic == B::MAGIC && self.checksum == self.expected_checksum();
        let (body, _) = B::ref_from_prefix(&self.body).ok()?;
        (whole && self.version == VERSION).then_some(body)
    }

    /// SHA-256 and not a CRC, whose table look-ups would depend on the key.
    fn expected_checksum(&self) -> [u8; 16] {
        let digest = Sha256::digest(&self.as_bytes()[..size_of::<Self>() - self.checksum.len()]);
        core::array::from_fn(|index| digest[index])
    }
}

impl Settings {
    /// The id, or nothing if it is not one.
    pub fn id(&self) -> &str {
        parse_id(&self.id).unwrap_or_default()
    }

    /// Where to check in.
    pub fn check_in(&self) -> Option<SocketAddrV4> {
        Some(SocketAddrV4::new(specified(self.check_in_address)?, self.check_in_port.get()))
    }
}

/// The address, unless it is zeros.
pub fn specified(octets: [u8; 4]) -> Option<Ipv4Addr> {
    (octets != [0; 4]).then_some(octets.into())
}

/// Whether this can be a device's id. One is safe in a file's name, a URL and a terminal.
pub fn is_id(text: &str) -> bool {
    text.len() <= MAX_ID
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
}

/// What to tell someone whose text fails [`is_id`].
pub const ID_RULE: &str =
    "an id is 1 to 64 letters, digits, `.`, `_` and `-`, and starts with a letter or digit";

/// The id in a field that is padded with zeros.
pub fn parse_id(field: &[u8; MAX_ID]) -> Option<&str> {
    str::from_utf8(field).ok().map(|id| id.trim_end_matches('\0')).filter(|id| is_id(id))
}

/// The field for an id.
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
