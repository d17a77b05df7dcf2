//! The vault's opcodes, with their arguments and results. See `docs/reference/protocol.md`.

use core::ops::Range;

use hydra_manifest::List;
use hydra_manifest::vault::CLIENT_NAME_BYTES;
use hydra_protocol::{CommandClass, FIRST_VAULT_OPCODE};
use hydra_vault_client::NAME_BYTES;
use zerocopy::TryFromBytes;
use zerocopy::little_endian::U32;

/// The longest subject that a verifier can give a certificate request.
pub const SUBJECT_BYTES: usize = 300;

pub const SECRETS_PER_DOMAIN: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
#[repr(u8)]
pub enum Opcode {
    Status = FIRST_VAULT_OPCODE + 1,
    /// Put a chunk in the staging buffer.
    Stage,
    /// Return the output of the last state-changing command, from this `U32` offset on.
    Fetch,
    /// Make evidence for the nonce in these [`Arguments`], about any key that they name.
    Evidence,
    /// Make a certificate request for the key and the subject in these [`Arguments`].
    CertificateRequest,
    /// Decrypt the staged envelope, and keep its secret for the domain in these [`Arguments`].
    Deliver,
    /// Destroy every domain's items. The output is a digest of the erased sectors.
    Erase,
}

impl Opcode {
    /// Returns how the sequencer treats commands with this opcode.
    pub fn class(self) -> CommandClass {
        match self {
            Self::Status | Self::Fetch => CommandClass::Replayable,
            Self::Stage => CommandClass::Staging,
            _ => CommandClass::StateChanging,
        }
    }
}

impl From<Opcode> for u8 {
    fn from(opcode: Opcode) -> Self {
        opcode as Self
    }
}

hydra_layout::layouts! {
    /// The vault's public keys, and whether it can give evidence.
    pub struct Status {
        /// Zero, or the code of the error that keeps the vault from giving evidence.
        pub error: u8,
        /// The key that signs evidence, as an uncompressed point.
        pub evidence_key: [u8; 65],
        /// The key that secrets for this boot are encrypted to.
        pub boot_key: [u8; 32],
    }

    /// The arguments of every state-changing command.
    pub struct Arguments {
        /// The name of a client's domain.
        pub domain: List<u8, CLIENT_NAME_BYTES>,
        /// The name of one of that client's items or secrets.
        pub name: List<u8, NAME_BYTES>,
        /// The nonce of evidence, or the subject of a certificate request.
        pub input: List<u8, SUBJECT_BYTES>,
        /// The length of the staged envelope.
        pub staged: U32,
        /// One if evidence may rest on write tracking, and need not hash all memory anew.
        pub is_incremental: u8,
    }

    /// The result of every state-changing command.
    pub struct Outcome {
        /// Zero, or a [`hydra_vault_client::Error`].
        pub error: u8,
        /// The length of the output, which [`Opcode::Fetch`] returns.
        pub length: U32,
    }
}

/// The number of sectors in each copy of the store.
pub const COPY_SECTORS: u64 = 896;

/// The number of sectors that an empty store takes. An erase zeroes the rest of each copy.
pub const EMPTY_SECTORS: u64 = 1;

/// Returns the sectors of both main copies, given the first sector of the boot counter.
pub fn store_sectors(counter: u64) -> Range<u64> {
    let first = counter + 128;
    first..first + 2 * COPY_SECTORS
}
