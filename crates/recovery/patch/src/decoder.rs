//! Assembles one batch of the new image from its records.

use crate::reader::{Malformed, Reader};

/// How much of a batch has been assembled. The work can pause after any record.
#[derive(Clone, Copy)]
pub struct Assembly {
    /// The position of the next record in its segment.
    position: usize,
    filled: usize,
    /// The offset in the old image that lines up with the next byte of the batch.
    aligned: usize,
}

impl Assembly {
    /// Starts the batch at `offset` in the new image, whose first record is at `position`.
    pub fn new(offset: usize, position: usize) -> Self {
        Self { position, filled: 0, aligned: offset }
    }

    pub fn position(&self) -> usize {
        self.position
    }

    pub fn has_filled(&self, batch: &[u8]) -> bool {
        self.filled == batch.len()
    }

    /// Adds the next record's bytes to `batch`. `read_old` fills a buffer from an offset in the old
    /// image. After an error, the step can be repeated with a new reader.
    pub fn step<E: From<Malformed>>(
        &mut self,
        records: &mut Reader,
        batch: &mut [u8],
        read_old: impl FnOnce(usize, &mut [u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        records.seek(self.position)?;
        let shift = records.number()?;
        let copied = records.number()?;
        let inserted = records.number()?;
        let length = copied + inserted;
        let from = if shift % 2 == 0 {
            self.aligned.checked_add(shift / 2)
        } else {
            self.aligned.checked_sub(shift / 2)
        };
        let from = from.filter(|_| length > 0).ok_or(Malformed)?;
        let to = batch.get_mut(self.filled..self.filled + length).ok_or(Malformed)?;
        let (copy, insertion) = to.split_at_mut(copied);

        read_old(from, copy)?;
        let mut corrected = 0;
        while let distance @ 1.. = records.number()? {
            corrected += distance;
            let byte = copy.get_mut(corrected - 1).ok_or(Malformed)?;
            *byte = byte.wrapping_add(records.byte()?);
        }
        records.fill(insertion)?;

        self.position = records.position();
        self.filled += length;
        self.aligned = from + length;
        Ok(())
    }
}
