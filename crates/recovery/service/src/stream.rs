//! Places the pieces of a stream in the staging buffer, and tells the verifier which have arrived.

use hydra_protocol::{PIECE, Piece, StreamId};
use zerocopy::FromZeros;

use crate::commands::{Arrivals, STAGE};

const PIECES: usize = STAGE.div_ceil(PIECE);

/// The stream that a verifier has opened under one sequence number.
#[derive(Clone)]
pub struct Stream {
    pub name: (StreamId, u32),
    has_arrived: [bool; PIECES],
}

impl Stream {
    pub fn open(name: (StreamId, u32)) -> Self {
        Self { name, has_arrived: [false; _] }
    }

    /// Stages a piece, unless it is of another stream or the sequence number has moved on.
    pub fn receive(&mut self, piece: &Piece, sequence: u32, staged: &mut [u8; STAGE]) {
        let index = piece.index.get() as usize;
        if self.name == (piece.stream, sequence)
            && let Some(room) = staged.chunks_mut(PIECE).nth(index)
        {
            room.copy_from_slice(&piece.bytes[..room.len()]);
            self.has_arrived[index] = true;
        }
    }

    pub fn arrivals(&self) -> Arrivals {
        let first = self.has_arrived.iter().take_while(|has_arrived| **has_arrived).count();
        let mut arrivals =
            Arrivals { first_missing: (first as u16).into(), ..Arrivals::new_zeroed() };
        for (byte, pieces) in arrivals.later.iter_mut().zip(self.has_arrived[first..].chunks(8)) {
            *byte =
                pieces.iter().rev().fold(0, |bits, has_arrived| bits << 1 | u8::from(*has_arrived));
        }
        arrivals
    }
}
