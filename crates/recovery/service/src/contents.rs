//! Reads, writes and checks the contents of a slot: its image, or its per-device bytes.

use hydra_block::{BlockDevice, DiskError, SECTOR};
use hydra_mac::Sha256;
use hydra_protocol::CommandError;
use sha2::Digest;

use crate::card::Slot;
use crate::commands::BATCH;

pub type Result<T> = core::result::Result<T, CommandError>;

/// A buffer for bytes on their way to or from the card.
pub type Batch = [u8; BATCH];

/// The sectors in a batch's first write. A card may take a quarter of a second for each.
const FIRST_RUN: usize = 16;

/// A card, with the time that one command may spend on it.
pub trait TimedCard: BlockDevice {
    /// Returns whether the command has used up its time, and should start no more work.
    fn is_late(&self) -> bool;
}

/// The number of bytes of a slot that have been read back, and their running digest.
#[derive(Clone, Default)]
pub struct ReadBack {
    pub done: usize,
    digest: Sha256,
}

impl ReadBack {
    /// Reads the next batches. At the end of the contents, returns whether their digest is right.
    pub fn advance(
        &mut self,
        card: &mut impl TimedCard,
        slot: &Slot,
        batch: &mut Batch,
    ) -> Result<Option<bool>> {
        let size = slot.size.get() as usize;
        while self.done < size {
            let bytes = &mut batch[..BATCH.min(size - self.done)];
            read(card, slot, self.done, bytes)?;
            self.digest.update(&*bytes);
            self.done += bytes.len();
            if card.is_late() {
                break;
            }
        }
        Ok((self.done >= size).then(|| self.digest.clone().finalize() == slot.digest))
    }
}

pub fn failed(_: DiskError) -> CommandError {
    CommandError::DiskFailed
}

pub fn require(condition: bool, error: CommandError) -> Result<()> {
    if condition { Ok(()) } else { Err(error) }
}

/// Reads some of the contents that `slot` describes, from any offset.
pub fn read(
    card: &mut impl BlockDevice,
    slot: &Slot,
    mut offset: usize,
    mut to: &mut [u8],
) -> Result<()> {
    let is_inside = to.is_empty() || offset + to.len() <= slot.size.get() as usize;
    require(is_inside, CommandError::Malformed)?;
    while !to.is_empty() {
        let number = u64::from(slot.first.get()) + (offset / SECTOR) as u64;
        let within = offset % SECTOR;
        let length = if within == 0 && to.len() >= SECTOR {
            let sectors = to.as_chunks_mut().0;
            card.read_run(number, sectors).map_err(failed)?;
            size_of_val(sectors)
        } else {
            let length = to.len().min(SECTOR - within);
            to[..length].copy_from_slice(&card.read(number).map_err(failed)?[within..][..length]);
            length
        };
        offset += length;
        to = &mut to[length..];
    }
    Ok(())
}

/// Writes a batch over one or more commands, and counts the sectors of it that are on the card.
#[derive(Clone, Default)]
pub struct BatchWriter(usize);

impl BatchWriter {
    /// Writes the sectors of `buffer` that hold its first `length` bytes, at an `offset` that is a
    /// whole number of sectors.
    ///
    /// On a slow card this stops early with [`CommandError::Unfinished`], and the next call for the
    /// same batch goes on from there. The runs start short, since the card's speed is not known.
    pub fn write(
        &mut self,
        card: &mut impl TimedCard,
        slot: &Slot,
        offset: usize,
        buffer: &[u8],
        length: usize,
    ) -> Result<()> {
        let first = u64::from(slot.first.get()) + (offset / SECTOR) as u64;
        let sectors = &buffer.as_chunks().0[..length.div_ceil(SECTOR)];
        let mut most = FIRST_RUN;
        while self.0 < sectors.len() {
            require(most == FIRST_RUN || !card.is_late(), CommandError::Unfinished)?;
            let run = &sectors[self.0..sectors.len().min(self.0 + most)];
            card.write_run(first + self.0 as u64, run).map_err(failed)?;
            self.0 += run.len();
            most *= 2;
        }
        self.0 = 0;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use hydra_block::Sector;

    use super::*;
    use crate::commands::WORK_NS;

    /// A card that takes `sector_ns` for each sector, and that must be written in order.
    struct SlowCard {
        sector_ns: u64,
        written: u64,
        now_ns: u64,
    }

    impl BlockDevice for SlowCard {
        fn read(&mut self, _: u64) -> core::result::Result<Sector, DiskError> {
            Err(DiskError)
        }

        fn write(&mut self, number: u64, _: &Sector) -> core::result::Result<(), DiskError> {
            assert_eq!(number, self.written);
            self.written += 1;
            self.now_ns += self.sector_ns;
            Ok(())
        }
    }

    impl TimedCard for SlowCard {
        fn is_late(&self) -> bool {
            self.now_ns >= WORK_NS
        }
    }

    #[test]
    fn on_a_card_of_any_speed_each_sector_is_written_once_and_no_command_takes_over_four_seconds() {
        static BYTES: Batch = [0; _];
        for milliseconds in [0, 1, 3, 20, 62, 250] {
            let mut card = SlowCard { sector_ns: milliseconds * 1_000_000, written: 0, now_ns: 0 };
            let mut writer = BatchWriter::default();
            let mut result = Err(CommandError::Unfinished);
            while result == Err(CommandError::Unfinished) {
                card.now_ns = 0;
                result = writer.write(&mut card, &Slot::empty(0), 0, &BYTES, BATCH);
                assert!(card.now_ns <= 4 * WORK_NS, "{milliseconds} ms");
            }
            assert_eq!((result, card.written), (Ok(()), (BATCH / SECTOR) as u64));
        }
    }
}
