//! The partitions of a card with slots. `docs/reference/formats.md` has the whole layout.

use core::ops::Range;

use crate::{PARTITION_TABLE, SECTOR, Sector};

/// The number of sectors in a MiB.
pub const MIB: u64 = (1 << 20) / SECTOR as u64;

/// The sectors with the boot counter and the vault's store. U-Boot lies before them.
pub const COUNTER_AREA: Range<u64> = 15 * MIB..16 * MIB;

/// The FAT partition, with the boot script, the identity and the per-device bytes.
pub const FILES_PARTITION: Range<u64> = 16 * MIB..48 * MIB;

/// The raw partition with the slots, by which a card with slots is recognised.
pub const SLOTS_PARTITION: Range<u64> = 48 * MIB..320 * MIB;

/// Returns the MBR entry of a bootable FAT16 partition.
pub fn files_entry(sectors: &Range<u64>) -> [u8; 16] {
    entry(0x80, 0x0e, sectors)
}

/// Returns the MBR entry of a partition without a file system, which other tools leave alone.
pub fn raw_entry(sectors: &Range<u64>) -> [u8; 16] {
    entry(0, 0xda, sectors)
}

fn entry(flags: u8, kind: u8, sectors: &Range<u64>) -> [u8; 16] {
    let mut entry = [flags, 0, 0, 0, kind, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    entry[8..12].copy_from_slice(&(sectors.start as u32).to_le_bytes());
    entry[12..].copy_from_slice(&((sectors.end - sectors.start) as u32).to_le_bytes());
    entry
}

/// Returns the MBR of a card with slots.
pub fn partition_table() -> Sector {
    let mut table = [0; SECTOR];
    let entries = [files_entry(&FILES_PARTITION), raw_entry(&SLOTS_PARTITION)];
    table[PARTITION_TABLE..][..size_of_val(&entries)].copy_from_slice(entries.as_flattened());
    table[SECTOR - 2..].copy_from_slice(&[0x55, 0xaa]);
    table
}
