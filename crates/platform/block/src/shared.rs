//! HYDRA's partition on a disk that it shares with the application.
//!
//! The partition holds the same areas as a card of HYDRA's own, apart from the files. A
//! [`SharedCard`] gives them the sector numbers that they have on such a card, so the counter, the
//! slots and the vault's store have one format wherever they lie.

use core::ops::Range;

use crate::backup::Backup;
use crate::layout::{COUNTER_AREA, MIB, SLOTS_PARTITION, partition_table};
use crate::{BlockDevice, DiskError, Sector};

/// The name and the version of the format, at the start of the partition.
pub const LABEL: &[u8] = b"HYDRAPRT\0\0\0\x01";

/// The length of the partition.
pub const SECTORS: u64 = 280 * MIB;

/// Each area of a card, and where it starts in the partition. They start 4 MiB apart, so that the
/// label, which is written once, shares no erase block with them.
const AREAS: [(Range<u64>, u64); 2] = [(COUNTER_AREA, 4 * MIB), (SLOTS_PARTITION, 8 * MIB)];

/// Returns where `length` sectors of a card lie in the partition, if they lie in one area.
pub fn locate(first: u64, length: usize) -> Result<u64, DiskError> {
    let end = first.checked_add(length as u64).ok_or(DiskError)?;
    let (area, start) =
        AREAS.iter().find(|(area, _)| area.contains(&first) && end <= area.end).ok_or(DiskError)?;
    Ok(start + (first - area.start))
}

/// A partition that bears HYDRA's label, seen as a card with slots.
pub struct SharedCard<D>(D);

impl<D: BlockDevice> SharedCard<D> {
    /// Returns `None`, and writes nothing, unless the partition has the label. Without it the
    /// partition may be the application's.
    pub fn open(mut partition: D) -> Option<Self> {
        partition.read(0).ok()?.starts_with(LABEL).then_some(())?;
        let mut card = Self(partition);
        // A power cut can tear the mark, because sDDF writes it in one block with the counter's
        // copy. If this write fails, the next boot repeats it.
        let _ = Backup::WITH_SLOTS.claim(&mut card);
        Some(card)
    }
}

impl<D: BlockDevice> BlockDevice for SharedCard<D> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        if number == 0 { Ok(partition_table()) } else { self.0.read(locate(number, 1)?) }
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.0.write(locate(number, 1)?, sector)
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        self.0.read_run(locate(first, sectors.len())?, sectors)
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        self.0.write_run(locate(first, sectors.len())?, sectors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::SECTOR;

    /// A partition whose every sector reads as `contents`, and that takes no write.
    struct Unwritable {
        contents: Sector,
    }

    impl BlockDevice for Unwritable {
        fn read(&mut self, _: u64) -> Result<Sector, DiskError> {
            Ok(self.contents)
        }

        fn write(&mut self, number: u64, _: &Sector) -> Result<(), DiskError> {
            panic!("sector {number} was written")
        }
    }

    #[test]
    fn a_partition_without_the_label_is_left_alone() {
        for byte in [0, 0xff, b'H'] {
            assert!(SharedCard::open(Unwritable { contents: [byte; SECTOR] }).is_none());
        }
    }

    #[test]
    fn the_areas_fill_the_partition_and_nothing_else_can_be_reached() {
        assert_eq!(locate(COUNTER_AREA.start, MIB as usize), Ok(4 * MIB));
        assert_eq!(locate(SLOTS_PARTITION.end - 1, 1), Ok(SECTORS - 1));
        for (first, length) in
            [(0, 1), (COUNTER_AREA.end - 1, 2), (20 * MIB, 1), (SLOTS_PARTITION.end, 1), (!0, 2)]
        {
            assert_eq!(locate(first, length), Err(DiskError));
        }
    }
}
