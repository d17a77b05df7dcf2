//! Starts a boot counter on a card.
//!
//! The counter is written straight to the card and kept nowhere else, because writing one copy
//! twice would repeat boot ids.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hydra_block::backup::Backup;
use hydra_block::{BlockDevice, SECTOR, partitions};
use hydra_boot_id::{COUNTER_SECTORS, Record, Salt};
use hydra_evidence::commands::store_sectors;
use hydra_recovery::card::COUNTER;

use super::card_file::CardFile;
use super::shared_disk::{self, Wanted};
use crate::board::Board;

/// Writes a counter in a new epoch, where the release's board keeps it. `card` may be a new file.
///
/// A count that is on the card continues. The epoch is new even so, because the card may hold a
/// restored image. Returns false if the card has partitions, but no room for a backup area.
pub fn write_counter(release: &Path, card: &Path) -> Result<bool> {
    let board = Board::load(release)?;
    let first = board.counter_sector().with_context(|| {
        format!("{} keeps no counter: its boot id comes from its generator", board.microkit_board)
    })?;
    let mut epoch = [0; _];
    getrandom::fill(&mut epoch).ok().context("the host gave no randomness for an epoch")?;
    let written = match board.shared_partition {
        Some(index) => write_shared(card, index, epoch),
        None => write(card, first.into(), epoch),
    };
    written.with_context(|| format!("cannot write a counter to {}", card.display()))
}

/// Returns the size of a file with room for a counter at sector `first` and for the vault's store.
/// QEMU wants a power of two.
pub fn least_size(first: u64) -> u64 {
    (store_sectors(first).end * SECTOR as u64).next_power_of_two()
}

fn write_shared(disk: &Path, index: u32, epoch: Salt) -> Result<bool> {
    let disk = File::options().read(true).write(true).open(disk)?;
    let mut card = shared_disk::open(disk, index, Wanted::State)?;
    card.write_at(Backup::WITH_SLOTS.sectors().start, &Backup::mark())?;
    start(&mut card, COUNTER, epoch)
}

fn write(card: &Path, first: u64, epoch: Salt) -> Result<bool> {
    // Never create a file for a mistyped device.
    let is_new = !card.exists() && !card.starts_with("/dev");
    let file = File::options().read(true).write(true).create_new(is_new).open(card)?;
    if is_new {
        file.set_len(least_size(first))?;
    }
    let mut table = [0; SECTOR];
    let mut old = [0; 2 * SECTOR];
    file.read_exact_at(&mut table, 0)
        .and_then(|()| file.read_exact_at(&mut old, first * SECTOR as u64))
        .context("it is too small")?;
    if let Some(mut partitions) = partitions(&table) {
        let is_clear = partitions.all(|p| first + COUNTER_SECTORS <= p.start || p.end <= first);
        let fix = "use an MBR, and start the first partition after it";
        ensure!(first > 0 && is_clear, "a partition covers sector {first}; {fix}");
    } else {
        ensure!(
            old.starts_with(b"HYDRACNT") || (table == [0; SECTOR] && old == [0; 2 * SECTOR]),
            "it has no partition table and is not blank; name the whole card, not a partition"
        );
    }
    Ok(start(&mut CardFile::whole(file), first, epoch)? || partitions(&table).is_none())
}

/// Writes the counter at sector `first`, and returns whether it has a backup.
fn start(card: &mut CardFile, first: u64, epoch: Salt) -> Result<bool> {
    let backup = Backup::find_or_claim(card, store_sectors(first).start);
    let places =
        Vec::from_iter((first..first + COUNTER_SECTORS).chain(backup.map(Backup::counter)));
    let old = places.iter().filter_map(|number| Record::decode(&card.read(*number).ok()?));
    let record = Record { epoch, count: old.map(|record| record.count).max().unwrap_or(0) };
    for number in places {
        card.write_at(number, &record.encode())?;
    }
    card.file.sync_all()?;
    Ok(backup.is_some())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn attempt(first_sector: &[u8]) -> Result<bool> {
        let card = tempfile::NamedTempFile::new()?;
        card.as_file().set_len(1 << 20)?;
        card.as_file().write_all_at(first_sector, 0)?;
        write(card.path(), 100, [1; 16])
    }

    fn mbr(start: u32) -> Vec<u8> {
        let entry = [[0x0c, 0, 0, 0], start.to_le_bytes(), [0, 1, 0, 0]].concat();
        [&[0; 450][..], &entry, &[0; 48], &[0x55, 0xaa]].concat()
    }

    #[test]
    fn a_new_epoch_keeps_the_count_and_has_a_backup_unless_that_room_is_used() {
        const FIRST: u64 = 30720;
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut card = CardFile::whole(file.reopen().unwrap());
        card.file.set_len(17 << 20).unwrap();
        card.write_at(0, &mbr(32768)).unwrap();
        assert!(write(file.path(), FIRST, [1; 16]).unwrap());

        let backup = Backup::find(&mut card, store_sectors(FIRST).start).unwrap();
        card.write_at(backup.counter(), &Record { epoch: [1; 16], count: 7 }.encode()).unwrap();
        assert!(write(file.path(), FIRST, [2; 16]).unwrap());
        for number in [FIRST, FIRST + 1, backup.counter()] {
            let record = Record::decode(&card.read(number).unwrap());
            assert_eq!(record, Some(Record { epoch: [2; 16], count: 7 }));
        }

        card.write_at(backup.sectors().start, b"a boot loader").unwrap();
        assert!(!write(file.path(), FIRST, [3; 16]).unwrap());
        assert!(card.read(backup.sectors().start).unwrap().starts_with(b"a boot loader"));
    }

    #[test]
    fn only_space_that_nothing_else_uses_is_written() {
        assert!(attempt(&[]).is_ok() && attempt(&mbr(102)).is_ok());
        assert!(attempt(&mbr(101)).unwrap_err().to_string().contains("a partition covers"));
        let file_system = [&b"\xeb\x3c\x90mkfs.fat"[..], &[0; 499], &[0x55, 0xaa]].concat();
        assert!(attempt(&file_system).unwrap_err().to_string().contains("the whole card"));
    }
}
