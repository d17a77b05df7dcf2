//! A disk as numbered sectors, and bounded partitions of it, for the domains and the host's tools.
//!
//! A driver implements [`BlockDevice`] for its whole disk. Whatever stores something there, such as
//! the boot counter, is lent a [`Partition`], and cannot reach a sector outside it.
#![no_std]

pub mod backup;
pub mod layout;
pub mod shared;

use core::ops::Range;

pub const SECTOR: usize = 512;

pub type Sector = [u8; SECTOR];

/// The most sectors that one call to the driver moves. Network frames wait meanwhile.
pub const RUN: usize = 32;

/// The labels of calls to the driver that read and write sectors. The payload is the first sector
/// and the count, and the bytes lie in shared memory.
pub const READ: u64 = 1;
pub const WRITE: u64 = 2;

/// The label of the vault's one call for its share of the entropy.
pub const ENTROPY: u64 = 3;

/// The offset of the partition entries in a master boot record (MBR).
pub const PARTITION_TABLE: usize = 446;

/// Returns the sectors of each partition, if `table` is an MBR that has any.
pub fn partitions(table: &Sector) -> Option<impl Iterator<Item = Range<u64>>> {
    let used = mbr_entries(table).flatten();
    (table.ends_with(&[0x55, 0xaa]) && used.clone().count() > 0).then_some(used)
}

/// Yields the sectors of each of an MBR's four entries. An entry that is free has none.
pub fn mbr_entries(table: &Sector) -> impl Iterator<Item = Option<Range<u64>>> + Clone {
    table[PARTITION_TABLE..].as_chunks::<16>().0.iter().map(|entry| {
        let [first, length] =
            [2, 3].map(|word| u64::from(u32::from_le_bytes(entry.as_chunks().0[word])));
        (entry[4] != 0).then_some(first..first + length)
    })
}

/// The disk failed, is absent, or has no such sector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DiskError;

/// Sectors, numbered from zero, that survive a power cut.
pub trait BlockDevice {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError>;

    /// Writes a sector, and returns once it is durable. A power cut may leave it torn.
    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError>;

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        (first..).zip(sectors).try_for_each(|(number, to)| self.read(number).map(|read| *to = read))
    }

    /// Writes a run of sectors, and returns once all are durable. A power cut may tear any of them.
    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        (first..).zip(sectors).try_for_each(|(number, sector)| self.write(number, sector))
    }

    fn partition(&mut self, first: u64, length: u64) -> Partition<'_, Self> {
        Partition { disk: self, sectors: first..first.saturating_add(length) }
    }
}

/// A run of a disk's sectors, numbered from zero again.
pub struct Partition<'a, D: ?Sized> {
    disk: &'a mut D,
    sectors: Range<u64>,
}

impl<D: ?Sized> Partition<'_, D> {
    /// Returns the disk's number for sector `first`, if all `length` sectors lie in the partition.
    fn on_disk(&self, first: u64, length: usize) -> Result<u64, DiskError> {
        let fits = |at: &u64| self.sectors.end.saturating_sub(*at) >= length.max(1) as u64;
        self.sectors.start.checked_add(first).filter(fits).ok_or(DiskError)
    }
}

impl<D: BlockDevice + ?Sized> BlockDevice for Partition<'_, D> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        self.disk.read(self.on_disk(number, 1)?)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.disk.write(self.on_disk(number, 1)?, sector)
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        self.disk.read_run(self.on_disk(first, sectors.len())?, sectors)
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        self.disk.write_run(self.on_disk(first, sectors.len())?, sectors)
    }
}

/// A disk that may not be attached.
impl<D: BlockDevice> BlockDevice for Option<D> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        self.as_mut().ok_or(DiskError)?.read(number)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.as_mut().ok_or(DiskError)?.write(number, sector)
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        self.as_mut().ok_or(DiskError)?.read_run(first, sectors)
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        self.as_mut().ok_or(DiskError)?.write_run(first, sectors)
    }
}

/// A disk in memory.
impl<const N: usize> BlockDevice for [Sector; N] {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        usize::try_from(number).ok().and_then(|at| self.get(at)).copied().ok_or(DiskError)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        *usize::try_from(number).ok().and_then(|at| self.get_mut(at)).ok_or(DiskError)? = *sector;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_partition_reaches_its_own_sectors_and_no_others() {
        let mut disk = [[0; SECTOR]; 5];
        let mut partition = disk.partition(1, 2);
        for number in [0, 1, 2, 3, u64::MAX] {
            let sector = [7 + number.min(9) as u8; SECTOR];
            assert_eq!(partition.write(number, &sector).is_ok(), number < 2);
            assert_eq!(partition.read(number).ok(), (number < 2).then_some(sector));
        }
        assert_eq!(disk.map(|sector| sector[0]), [0, 7, 8, 0, 0]);
    }

    #[test]
    fn a_partition_cannot_be_widened_or_wrap_around() {
        let mut disk = [[0; SECTOR]; 5];
        assert_eq!(disk.partition(1, 2).partition(1, 3).read(1), Err(DiskError));
        assert_eq!(disk.partition(u64::MAX, 5).read(1), Err(DiskError));
        assert_eq!(disk.partition(4, 2).read(1), Err(DiskError));
        assert_eq!(disk.partition(1, 2).write_run(1, &[[1; SECTOR]; 2]), Err(DiskError));
        assert_eq!(disk, [[0; SECTOR]; 5]);
    }
}
