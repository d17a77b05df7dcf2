//! A card's backup area, which holds a third copy of the boot counter and of the vault's store.
//!
//! The first two copies of both lie within one MiB, where earlier releases look for them. A flash
//! card erases several MiB at a time, so one failure could destroy them all. The backup area lies
//! in another erase block. Its first sector is a mark, and an area without the mark is never used.

use core::ops::Range;

use crate::layout::{COUNTER_AREA, MIB, SLOTS_PARTITION};
use crate::{BlockDevice, DiskError, SECTOR, Sector, partitions};

/// The name and the version of the format, at the start of the mark.
const HEADER: &[u8] = b"HYDRABAK\0\0\0\x01";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Backup {
    first: u64,
}

impl Backup {
    /// On a card with slots, the area lies between U-Boot's records and the first slot.
    pub const WITH_SLOTS: Self = Self { first: 62 * MIB };

    /// On any other card, the area lies in the room for U-Boot, well past U-Boot's usual end.
    const WITHOUT_SLOTS: Self = Self { first: 11 * MIB };

    pub fn sectors(self) -> Range<u64> {
        self.first..self.first + MIB / 2
    }

    pub fn counter(self) -> u64 {
        self.first + 1
    }

    pub fn store(self) -> Range<u64> {
        self.first + 128..self.sectors().end
    }

    /// Returns the contents of the area's first sector.
    pub fn mark() -> Sector {
        let mut sector = [0; SECTOR];
        sector[..HEADER.len()].copy_from_slice(HEADER);
        sector
    }

    /// Finds the marked area of a card whose vault's store starts at the sector `store`.
    pub fn find(card: &mut impl BlockDevice, store: u64) -> Option<Self> {
        Self::place(card, store).filter(|backup| backup.is_marked(card))
    }

    /// Acts like [`Self::find`], but first marks the area if it is blank and the card has no slots.
    ///
    /// Any other bytes there could be the boot loader's. The area of a card with slots is marked by
    /// the recovery domain, which knows when no earlier release can come back.
    pub fn find_or_claim(card: &mut impl BlockDevice, store: u64) -> Option<Self> {
        let backup = Self::place(card, store)?;
        if backup.is_marked(card) {
            return Some(backup);
        }
        let is_blank = |sector: Sector| sector == [0; SECTOR] || sector == [0xff; SECTOR];
        let is_free = backup == Self::WITHOUT_SLOTS
            && backup.sectors().all(|number| card.read(number).is_ok_and(is_blank));
        (is_free && backup.claim(card).is_ok()).then_some(backup)
    }

    /// Writes the mark, unless it is there already.
    pub fn claim(self, card: &mut impl BlockDevice) -> Result<(), DiskError> {
        if self.is_marked(card) { Ok(()) } else { card.write(self.first, &Self::mark()) }
    }

    fn is_marked(self, card: &mut impl BlockDevice) -> bool {
        card.read(self.first).is_ok_and(|sector| sector.starts_with(HEADER))
    }

    /// Returns where the area belongs, if the partition table and the other copies leave room.
    fn place(card: &mut impl BlockDevice, store: u64) -> Option<Self> {
        if !COUNTER_AREA.contains(&store) {
            return None;
        }
        let table = card.read(0).ok()?;
        if partitions(&table)?.any(|used| used == SLOTS_PARTITION) {
            return Some(Self::WITH_SLOTS);
        }
        let area = Self::WITHOUT_SLOTS.sectors();
        partitions(&table)?
            .all(|used| used.end <= area.start || area.end <= used.start)
            .then_some(Self::WITHOUT_SLOTS)
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeMap;

    use super::*;
    use crate::PARTITION_TABLE;

    const STORE: u64 = 15 * MIB + 128;

    #[derive(Clone, Debug, PartialEq)]
    struct Card(BTreeMap<u64, Sector>);

    impl BlockDevice for Card {
        fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
            Ok(self.0.get(&number).copied().unwrap_or([0; SECTOR]))
        }

        fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
            self.0.insert(number, *sector);
            Ok(())
        }
    }

    fn card_with(partition: Range<u64>) -> Card {
        let mut table = [0; SECTOR];
        let words = [0, 0x0c, partition.start as u32, (partition.end - partition.start) as u32];
        table[PARTITION_TABLE..][..16].copy_from_slice(words.map(u32::to_le_bytes).as_flattened());
        table[SECTOR - 2..].copy_from_slice(&[0x55, 0xaa]);
        Card([(0, table)].into())
    }

    #[test]
    fn blank_room_before_the_first_partition_is_claimed_once() {
        let mut card = card_with(16 * MIB..1000 * MIB);
        assert_eq!(Backup::find(&mut card, STORE), None);
        let backup = Backup::find_or_claim(&mut card, STORE).unwrap();
        card.write(backup.counter(), &[7; SECTOR]).unwrap();
        assert_eq!(Backup::find(&mut card, STORE), Some(Backup::WITHOUT_SLOTS));
    }

    #[test]
    fn room_that_anything_else_may_use_is_left_alone() {
        let mut with_boot_loader = card_with(16 * MIB..1000 * MIB);
        with_boot_loader.write(11 * MIB + 1000, &[1; SECTOR]).unwrap();
        for (mut card, store) in [
            (with_boot_loader, STORE),
            (card_with(8 * MIB..14 * MIB), STORE),
            (card_with(16 * MIB..1000 * MIB), 11 * MIB),
            (card_with(SLOTS_PARTITION), STORE),
            (Card(BTreeMap::new()), STORE),
        ] {
            let before = card.clone();
            assert_eq!(Backup::find_or_claim(&mut card, store), None);
            assert_eq!(card, before);
        }
    }

    #[test]
    fn a_mark_that_a_file_system_now_covers_does_not_count() {
        let mut card = card_with(SLOTS_PARTITION);
        Backup::WITH_SLOTS.claim(&mut card).unwrap();
        assert_eq!(Backup::find(&mut card, STORE), Some(Backup::WITH_SLOTS));
        card.0.extend(card_with(16 * MIB..1000 * MIB).0);
        assert_eq!(Backup::find(&mut card, STORE), None);
    }
}
