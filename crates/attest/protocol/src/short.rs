//! The forms of commands that keep an update's traffic small.
//!
//! Most commands and responses end in a long run of zeros, which their short forms leave out. Bytes
//! to stage travel in pieces, which get no response. Each form still has one fixed layout.

use zerocopy::big_endian::{U32, U64};
use zerocopy::{FromBytes, IntoBytes};

use crate::{BootId, Command, Nonce, Response};

/// The bit of [`crate::Welcome::features`] that says that the device knows these messages.
pub const SHORT_FORMS: u8 = 1;

/// How many bytes of its results a short response has.
pub const SHORT_RESULT_PAYLOAD: usize = 55;

/// How many bytes a piece carries. A sealed piece then fills a slot of the datagram rings.
pub const PIECE: usize = 464;

/// A random name for the bytes that a verifier is staging.
pub type StreamId = [u8; 8];

hydra_layout::layouts! {
    derive(Debug, PartialEq, Eq, Hash);

    /// Verifier to device: the first bytes of a [`Command`] whose other bytes are zeros.
    pub struct ShortCommand {
        pub session: Nonce,
        pub number: U32,
        pub opcode: u8,
        pub reserved: [u8; 3],
        pub sequence: U32,
        pub timestamp_ns: U64,
        pub boot_id: BootId,
        pub payload: [u8; 32],
    }

    /// Device to verifier: the first bytes of the [`Response`] to a short command. It is no longer
    /// than that command, so a replay cannot amplify traffic.
    pub struct ShortResponse {
        pub session: Nonce,
        pub number: U32,
        pub now_ns: U64,
        pub result: [u8; 8 + SHORT_RESULT_PAYLOAD],
        /// One if the other bytes are not all zeros. The verifier then repeats the command in full.
        pub is_cut: u8,
    }

    /// Verifier to device: bytes for the recovery domain to stage.
    ///
    /// A piece needs no timestamp. It counts only while its stream is open, and it takes a fresh
    /// command to open one.
    pub struct Piece {
        pub stream: StreamId,
        /// The piece's place in the staging buffer, in units of [`PIECE`].
        pub index: U32,
        pub bytes: [u8; PIECE],
    }
}

impl ShortCommand {
    /// Returns the short form of a command, if it has one.
    pub fn of(command: &Command) -> Option<Self> {
        let (short, rest) = Self::read_from_prefix(command.as_bytes()).ok()?;
        is_blank(rest).then_some(short)
    }

    pub fn in_full(&self) -> Command {
        starting_with(self.as_bytes())
    }
}

impl ShortResponse {
    const KEPT: usize = size_of::<Self>() - 1;

    pub fn of(response: &Response) -> Self {
        let (kept, rest) = response.as_bytes().split_at(Self::KEPT);
        Self { is_cut: (!is_blank(rest)).into(), ..starting_with(kept) }
    }

    /// Returns the response, with zeros for any bytes that were cut.
    pub fn in_full(&self) -> Response {
        starting_with(&self.as_bytes()[..Self::KEPT])
    }
}

#[inline(never)]
fn is_blank(bytes: &[u8]) -> bool {
    bytes.iter().all(|byte| *byte == 0)
}

/// Returns the value that starts with `bytes`, and goes on with zeros.
fn starting_with<T: FromBytes + IntoBytes>(bytes: &[u8]) -> T {
    let mut value = T::new_zeroed();
    value.as_mut_bytes().iter_mut().zip(bytes).for_each(|(to, byte)| *to = *byte);
    value
}
