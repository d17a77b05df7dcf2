//! Encodes and encrypts one copy of the store. `docs/reference/formats.md` has the format.
//!
//! A trial release can change the store and then fall back. Every release must therefore write what
//! the releases before it can read, and keep the items that it does not understand.

use alloc::string::String;
use alloc::vec::Vec;

use aes_gcm_siv::Aes256GcmSiv;
use aes_gcm_siv::aead::{Aead, Payload};
use hydra_block::SECTOR;
use hydra_evidence::commands::COPY_SECTORS;
use hydra_vault_client::{Error, Flags, Kind};
use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, IntoBytes};

/// The first bytes of a copy: its name, and the version of its format.
const NAME: [u8; 8] = *b"HYDRAVLT";
const VERSION: [u8; 4] = [0, 0, 0, 1];

/// The length of a copy's label, which is its name and its version.
pub const LABEL_BYTES: usize = NAME.len() + VERSION.len();

/// A name with at most this many wrong bits counts as damaged, and not as unrelated data. A blank
/// sector differs in 23 bits or more, and random bytes come this close once in 3 billion times.
const MOST_WRONG_BITS: u32 = 8;

const TAG_BYTES: usize = 16;
const COPY_BYTES: usize = COPY_SECTORS as usize * SECTOR;

hydra_layout::layouts! {
    /// The plaintext header of a copy, which is authenticated together with the ciphertext.
    pub struct Header {
        name: [u8; 8],
        version: [u8; 4],
        length: U32,
        nonce: [u8; 12],
    }

    /// The start of a copy's decrypted contents. The items follow.
    pub struct Seeds {
        /// A counter that rises with each change to the store.
        pub writes: U64,
        /// One if hardware entropy went into `signer`.
        pub is_generated: u8,
        /// The salt from which the key that signs evidence is derived.
        pub signer: [u8; 32],
        /// The salt from which the sealing keys are derived. An erase replaces it.
        pub sealing: [u8; 32],
    }

    /// The header that precedes an item's owner, name and bytes.
    struct ItemHeader {
        kind: u8,
        flags: u8,
        lengths: [U16; 3],
    }
}

/// A key, or some data.
#[derive(Clone)]
pub struct Item {
    /// The name of the item's domain. The running release may have no such domain.
    pub owner: String,
    pub name: String,
    pub kind: Kind,
    pub flags: Flags,
    pub bytes: Vec<u8>,
}

/// What a copy holds, once it is decrypted.
pub struct Contents {
    pub seeds: Seeds,
    pub items: Vec<Item>,
    /// The items whose kinds only a later release knows, still encoded.
    pub unknown_items: Vec<u8>,
}

impl Header {
    /// Returns the copy's length in bytes, or `None` if no copy can have that length.
    pub fn copy_length(&self) -> Option<usize> {
        let shortest = size_of::<Seeds>() + TAG_BYTES;
        let length = self.length.get() as usize;
        let fits = (shortest..=COPY_BYTES - size_of::<Self>()).contains(&length);
        fits.then_some(size_of::<Self>() + length)
    }

    /// Returns whether the name and the version are exactly this format's.
    pub fn is_labelled(&self) -> bool {
        self.name == NAME && self.version == VERSION
    }

    /// Returns the version, if the header has the right name but not this format's version.
    pub fn other_version(&self) -> Option<[u8; 4]> {
        (self.name == NAME && self.version != VERSION).then_some(self.version)
    }

    /// Returns whether these bytes were once a copy's header, even if they are damaged now.
    pub fn is_recognisable(&self) -> bool {
        let wrong_bits = (u64::from_le_bytes(self.name) ^ u64::from_le_bytes(NAME)).count_ones();
        wrong_bits <= MOST_WRONG_BITS || (self.version == VERSION && self.copy_length().is_some())
    }

    /// Decrypts the copy that starts with this header. The tag decides whether a copy is whole, so
    /// a copy still opens if only its name or its version is damaged.
    pub fn decrypt(&self, cipher: &Aes256GcmSiv, copy: &[u8]) -> Option<Vec<u8>> {
        let labelled = Self { name: NAME, version: VERSION, ..*self };
        let msg = copy.get(size_of::<Self>()..self.copy_length()?)?;
        cipher.decrypt(&self.nonce.into(), Payload { msg, aad: labelled.as_bytes() }).ok()
    }
}

/// Encrypts encoded contents, and returns a copy that is padded to whole sectors.
pub fn encrypt(cipher: &Aes256GcmSiv, nonce: [u8; 12], contents: &[u8]) -> Result<Vec<u8>, Error> {
    let length = ((contents.len() + TAG_BYTES) as u32).into();
    let header = Header { name: NAME, version: VERSION, length, nonce };
    let copy_length = header.copy_length().ok_or(Error::OverQuota)?;
    let payload = Payload { msg: contents, aad: header.as_bytes() };
    let sealed = cipher.encrypt(&nonce.into(), payload).map_err(|_| Error::OverQuota)?;
    let mut copy = [header.as_bytes(), &sealed].concat();
    copy.resize(copy_length.next_multiple_of(SECTOR), 0);
    Ok(copy)
}

/// Encodes the contents of a copy, for [`encrypt`].
pub fn encode<'a>(
    seeds: &Seeds,
    items: impl Iterator<Item = &'a Item>,
    unknown_items: &[u8],
) -> Vec<u8> {
    let mut contents = seeds.as_bytes().to_vec();
    for Item { owner, name, kind, flags, bytes } in items {
        let fields = [owner.as_bytes(), name.as_bytes(), bytes];
        let lengths = fields.map(|field| (field.len() as u16).into());
        contents.extend(ItemHeader { kind: *kind as u8, flags: flags.0 as u8, lengths }.as_bytes());
        fields.into_iter().for_each(|field| contents.extend(field));
    }
    contents.extend(unknown_items);
    contents
}

/// Parses decrypted contents. Returns `None` if they are malformed.
pub fn decode(encoded: &[u8]) -> Option<Contents> {
    let (seeds, mut rest) = Seeds::read_from_prefix(encoded).ok()?;
    let mut contents = Contents { seeds, items: Vec::new(), unknown_items: Vec::new() };
    while !rest.is_empty() {
        let from_here = rest;
        let header =
            ItemHeader::read_from_bytes(rest.split_off(..size_of::<ItemHeader>())?).ok()?;
        let [owner, name, bytes] =
            header.lengths.map(|length| rest.split_off(..usize::from(length)));
        let owner = str::from_utf8(owner?).ok()?.into();
        let name = str::from_utf8(name?).ok()?.into();
        let bytes = bytes?.into();
        let flags = Flags(header.flags.into());
        match Kind::from_code(header.kind.into()) {
            Some(kind) => contents.items.push(Item { owner, name, kind, flags, bytes }),
            None => contents.unknown_items.extend(&from_here[..from_here.len() - rest.len()]),
        }
    }
    Some(contents)
}
