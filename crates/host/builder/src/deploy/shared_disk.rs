//! Adds HYDRA's partitions to a disk that has the user's, or finds them there again.
//!
//! New partitions go after the user's last one. Nothing else is written but the table, and that only
//! once all partitions are known to fit.

use std::fs::File;
use std::io::{Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use hydra_block::layout::{FILES_PARTITION, MIB};
use hydra_block::{SECTOR, shared};

use super::card_file::{CardFile, Placement};
use super::partition_table::{Kind, Table};

/// The label of the files' FAT partition, and its offset in a FAT16 boot sector.
pub const VOLUME_LABEL: [u8; 11] = *b"HYDRA      ";
const VOLUME_LABEL_OFFSET: u64 = 43;

/// No partition is added below this sector, because boot loaders lie there outside any partition.
const LOWEST: u64 = 16 * MIB;

/// Partitions start at a multiple of a flash card's usual erase block.
const ALIGNMENT: u64 = 4 * MIB;

/// What a command needs of the disk.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    /// Only the raw partition.
    State,
    /// The files' partition too. One that is there already is taken only with `overwrite`.
    Files { overwrite: bool },
}

impl Kind {
    fn sectors(self) -> u64 {
        match self {
            Self::Raw => shared::SECTORS,
            Self::Files => FILES_PARTITION.end - FILES_PARTITION.start,
        }
    }

    /// Returns the bytes by which HYDRA knows its partition, and their offset there.
    fn label(self) -> (&'static [u8], u64) {
        match self {
            Self::Raw => (shared::LABEL, 0),
            Self::Files => (&VOLUME_LABEL, VOLUME_LABEL_OFFSET),
        }
    }
}

/// Returns the disk as a card with slots. The raw partition has the entry `index` of the table, and
/// the files have the next.
pub fn open(mut disk: File, index: u32, wanted: Wanted) -> Result<CardFile> {
    let length = disk.seek(SeekFrom::End(0))? / SECTOR as u64;
    let mut table = Table::read(&mut disk, length)?;
    let mut added = Vec::new();
    let mut place = |index: u32, kind: Kind| {
        if let Some(sectors) = table.entry(index)? {
            ensure!(is_labelled(&disk, &sectors, kind)?, taken(&table, index));
            let problem = "it has HYDRA's files already; if they may go, add --overwrite";
            ensure!(kind == Kind::Raw || wanted == Wanted::Files { overwrite: true }, problem);
            return Ok(sectors.start);
        }
        let start = table.end_of_last().max(LOWEST).next_multiple_of(ALIGNMENT);
        table.add(index, start..start + kind.sectors(), kind)?;
        added.push((start, kind));
        anyhow::Ok(start)
    };
    let raw = place(index, Kind::Raw)?;
    let files = (wanted != Wanted::State).then(|| place(index + 1, Kind::Files)).transpose()?;
    if let Some(lacking) = table.end_of_last().checked_sub(table.usable_end()).filter(|n| *n > 0) {
        let fix = "shrink your last partition, or use a larger disk";
        bail!("it needs {} MiB more after its last partition; {fix}", lacking.div_ceil(MIB));
    }

    let card = CardFile { file: disk, placement: Placement::Shared { raw, files } };
    for (start, kind) in &added {
        prepare(&card.file, *start, *kind)?;
    }
    if !added.is_empty() {
        // The labels must be on the disk before the table names their partitions.
        card.file.sync_all()?;
        table.write(&card.file).context("its partition table could not be written")?;
        card.file.sync_all()?;
    }
    Ok(card)
}

fn is_labelled(disk: &File, sectors: &Range<u64>, kind: Kind) -> Result<bool> {
    let (label, offset) = kind.label();
    let mut found = vec![0; label.len()];
    disk.read_exact_at(&mut found, sectors.start * SECTOR as u64 + offset)?;
    Ok(found == label && sectors.end - sectors.start >= kind.sectors())
}

fn taken(table: &Table, index: u32) -> String {
    let fix = match table.first_free_pair() {
        Some(free) => format!("set `partition = {free}` under [disk], and integrate again"),
        None => "the table has no two free entries in a row, so use a GPT".into(),
    };
    format!("entry {index} of its partition table, counted from 0, is not HYDRA's; {fix}")
}

/// Labels a new partition, and blanks it up to the first slot, so that nothing old is taken for
/// HYDRA's state.
fn prepare(disk: &File, start: u64, kind: Kind) -> Result<()> {
    let blank = match kind {
        Kind::Raw => shared::locate(hydra_recovery::card::SLOTS[0], 1).unwrap_or(kind.sectors()),
        Kind::Files => 1,
    };
    let mut bytes = vec![0; blank as usize * SECTOR];
    let (label, offset) = kind.label();
    bytes[offset as usize..][..label.len()].copy_from_slice(label);
    Ok(disk.write_all_at(&bytes, start * SECTOR as u64)?)
}

#[cfg(test)]
mod tests {
    use gptman::{GPT, GPTPartitionEntry};
    use hydra_block::layout::raw_entry;
    use hydra_block::{PARTITION_TABLE, partitions};

    use super::*;

    const FILES: Wanted = Wanted::Files { overwrite: false };
    const USERS: Range<u64> = MIB..21 * MIB + 3;

    fn blank(mib: u64) -> File {
        let disk = tempfile::tempfile().unwrap();
        disk.set_len(mib << 20).unwrap();
        disk
    }

    fn with_mbr(mib: u64, used: &[Range<u64>]) -> File {
        let disk = blank(mib);
        disk.write_all_at(b"boot code", 0).unwrap();
        let entries = Vec::from_iter(used.iter().flat_map(raw_entry));
        disk.write_all_at(&entries, PARTITION_TABLE as u64).unwrap();
        disk.write_all_at(&[0x55, 0xaa], 510).unwrap();
        disk
    }

    fn bytes(disk: &File, sectors: Range<u64>) -> Vec<u8> {
        CardFile::whole(disk.try_clone().unwrap()).read_sectors(sectors).unwrap()
    }

    fn attempt(disk: &File, index: u32, wanted: Wanted) -> Result<(), String> {
        open(disk.try_clone().unwrap(), index, wanted).map(drop).map_err(|error| error.to_string())
    }

    #[test]
    fn an_mbr_gets_two_entries_after_the_last_and_keeps_all_else() {
        let disk = with_mbr(400, &[USERS]);
        disk.write_all_at(&[7; SECTOR], (USERS.end - 1) * SECTOR as u64).unwrap();
        let before = bytes(&disk, 0..24 * MIB);
        attempt(&disk, 1, Wanted::State).unwrap();
        attempt(&disk, 1, FILES).unwrap();
        let after = bytes(&disk, 0..24 * MIB);
        let found = Vec::from_iter(partitions(after.first_chunk().unwrap()).unwrap());
        assert_eq!(found, [USERS, 24 * MIB..304 * MIB, 304 * MIB..336 * MIB]);
        assert!(after[..462] == before[..462] && after[494..] == before[494..]);

        assert!(attempt(&disk, 1, FILES).unwrap_err().contains("--overwrite"));
        attempt(&disk, 1, Wanted::Files { overwrite: true }).unwrap();
        assert!(bytes(&disk, 0..24 * MIB) == after);
    }

    #[test]
    fn a_disk_that_does_not_suit_is_refused_and_unchanged() {
        let large = 24 * MIB..324 * MIB;
        let three = [USERS, 22 * MIB..23 * MIB, 23 * MIB..24 * MIB];
        for (disk, index, why) in [
            (blank(400), 1, "no partition table"),
            (with_mbr(330, &[USERS]), 1, "needs 6 MiB more"),
            (with_mbr(700, &[USERS, large]), 1, "set `partition = 2`"),
            (with_mbr(400, &three), 3, "use a GPT"),
        ] {
            let before = bytes(&disk, 0..32 * MIB);
            let error = attempt(&disk, index, FILES).unwrap_err();
            assert!(error.contains(why) && bytes(&disk, 0..32 * MIB) == before, "{error}");
        }
    }

    #[test]
    fn a_gpt_grows_with_its_disk_and_spares_a_boot_loader_that_it_has_made_room_for() {
        let mut disk = blank(32);
        let mut gpt = GPT::new_from(&mut disk, SECTOR as u64, [1; 16]).unwrap();
        let users = GPTPartitionEntry {
            partition_type_guid: [2; 16],
            unique_partition_guid: [3; 16],
            starting_lba: USERS.start,
            ending_lba: USERS.end - 1,
            attribute_bits: 0,
            partition_name: "data".into(),
        };
        gpt[1] = users.clone();
        gpt.header.partition_entry_lba = 1024;
        gpt.write_into(&mut disk).unwrap();
        GPT::write_protective_mbr_into(&mut disk, SECTOR as u64).unwrap();
        disk.write_all_at(&[7; 100 * SECTOR], 2 * SECTOR as u64).unwrap();
        disk.set_len(400 << 20).unwrap();

        attempt(&disk, 1, FILES).unwrap();
        assert_eq!(bytes(&disk, 2..102), [7; 100 * SECTOR]);
        // The second round reads the second header, at the new end of the disk.
        for is_primary in [true, false] {
            let gpt = GPT::read_from(&mut disk, SECTOR as u64).unwrap();
            let starts = [2, 3].map(|number| gpt[number].starting_lba / MIB);
            assert_eq!((gpt.is_primary(), &gpt[1], starts), (is_primary, &users, [24, 304]));
            disk.write_all_at(&[0; SECTOR], SECTOR as u64).unwrap();
        }
        assert!(attempt(&disk, 1, FILES).unwrap_err().contains("its GPT is damaged"));
    }
}
