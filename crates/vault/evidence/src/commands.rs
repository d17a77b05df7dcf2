//! The vault's verbs, with their arguments and results. `docs/reference/protocol.md` is the specification.

use core::ops::Range;

use hydra_manifest::List;
use hydra_manifest::vault::CLIENT_NAME_BYTES;
use hydra_protocol::{CommandClass, FIRST_VAULT_OPCODE};
use hydra_vault_client::NAME_BYTES;
use zerocopy::TryFromBytes;
use zerocopy::little_endian::U32;

/// The longest subject of a certificate request, from a verifier.
pub const SUBJECT_BYTES: usize = 300;

/// The most secrets that one domain holds.
pub const SECRETS_PER_DOMAIN: usize = 8;

/// What an order asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Opcode {
    /// Give the [`Status`].
    Status = FIRST_VAULT_OPCODE + 1,
    /// Put a chunk among the staged bytes.
    Stage,
    /// Give the last command's bytes, from this `U32` on.
    Fetch,
    /// Make evidence for the nonce in these [`Arguments`], about any key that they name.
    Evidence,
    /// Make a certificate request for that key, with the subject in them.
    CertificateRequest,
    /// Keep the staged envelope's secret for that domain, under that name.
    Deliver,
    /// Destroy every domain's items. Its bytes are the digest of what the card then has.
    Erase,
}

impl Opcode {
    /// How it bears on the turn.
    pub fn sort(self) -> CommandClass {
        match self {
            Self::Status | Self::Fetch => CommandClass::Question,
            Self::Stage => CommandClass::Stage,
            _ => CommandClass::Command,
        }
    }
}

impl From<Opcode> for u8 {
    fn from(opcode: Opcode) -> Self {
        opcode as Self
    }
}

hydra_layout::layouts! {
    /// How the vault stands.
    pub struct Status {
        /// Zero, or the error for which it can give no evidence.
        pub error: u8,
        /// The key that signs evidence, as an uncompressed point.
        pub evidence_key: [u8; 65],
        /// The key that secrets for this boot are encrypted to.
        pub boot_key: [u8; 32],
    }

    /// Those of every command.
    pub struct Arguments {
        /// A client.
        pub domain: List<u8, CLIENT_NAME_BYTES>,
        /// An item of its.
        pub name: List<u8, NAME_BYTES>,
        /// A nonce or a subject.
        pub input: List<u8, SUBJECT_BYTES>,
        /// How many bytes are staged.
        pub staged: U32,
        /// One if evidence may rest on write tracking, and need not hash all memory anew.
        pub is_incremental: u8,
    }

    /// The result of every command.
    pub struct Outcome {
        /// Zero, or a [`hydra_vault_client::Error`].
        pub error: u8,
        /// How many bytes there are to fetch.
        pub length: U32,
    }
}

/// The sectors of each of the store's two copies.
pub const COPY_SECTORS: u64 = 896;

/// An erase leaves zeros in all of them but this many at the start, which hold a store without items.
pub const EMPTY_SECTORS: u64 = 1;

/// Where both copies lie, on a card whose boot counter is at this sector, or would be.
pub fn store_sectors(counter: u64) -> Range<u64> {
    let first = counter + 128;
    first..first + 2 * COPY_SECTORS
}
