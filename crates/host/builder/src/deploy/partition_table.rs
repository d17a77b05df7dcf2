//! Reads a disk's MBR or GPT, and adds entries to it. Entries count from zero, as in sDDF.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use gptman::{GPT, GPTHeader, GPTPartitionEntry};
use hydra_block::layout::{files_entry, raw_entry};
use hydra_block::{PARTITION_TABLE, SECTOR, Sector, mbr_entries, partitions};

/// The type of the MBR entry that announces a GPT.
const PROTECTIVE: u8 = 0xee;

/// The GPT's type for a FAT partition, and its attribute that has U-Boot search the partition.
const BASIC_DATA: [u8; 16] = *b"\xa2\xa0\xd0\xeb\xe5\xb9\x33\x44\x87\xc0\x68\xb6\xb7\x26\x99\xc7";
const BOOTABLE: u64 = 1 << 2;

/// The GPT's type for HYDRA's raw partition: 52445948-0041-4c53-8f54-b1a7c3e59d02.
const HYDRA_STATE: [u8; 16] = *b"HYDRA\0SL\x8f\x54\xb1\xa7\xc3\xe5\x9d\x02";

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Raw,
    Files,
}

pub enum Table {
    Mbr { sector: Box<Sector>, disk_sectors: u64 },
    Gpt(Box<GPT>),
}

impl Table {
    pub fn read(disk: &mut File, disk_sectors: u64) -> Result<Self> {
        let mut sector = [0; SECTOR];
        let has_table = disk.read_exact_at(&mut sector, 0).is_ok()
            && partitions(&sector).is_some()
            && entries(&sector).iter().all(|entry| entry[0] & 0x7f == 0);
        let fix = "make your own partitions first, and name the whole disk";
        ensure!(has_table, "it has no partition table; {fix}");
        if entries(&sector).iter().all(|entry| entry[4] != PROTECTIVE) {
            return Ok(Self::Mbr { sector: sector.into(), disk_sectors });
        }

        let damaged = "its GPT is damaged; repair it with a tool such as gdisk";
        let mut gpt = GPT::read_from(disk, SECTOR as u64).context(damaged)?;
        ensure!(gpt.header.is_primary(), damaged);
        // An image that was copied to a larger card has its second header too early.
        let header = &mut gpt.header;
        ensure!(header.backup_lba < disk_sectors, "it is smaller than its GPT says");
        header.backup_lba = disk_sectors - 1;
        header.last_usable_lba = header.backup_lba.saturating_sub(array_sectors(header) + 1);
        Ok(Self::Gpt(gpt.into()))
    }

    /// Returns the sectors of every entry. An entry that is free has none.
    fn all(&self) -> Vec<Option<Range<u64>>> {
        match self {
            Self::Mbr { sector, .. } => mbr_entries(sector).collect(),
            Self::Gpt(gpt) => Vec::from_iter(gpt.iter().map(|(_, entry)| {
                entry.is_used().then(|| entry.starting_lba..entry.ending_lba.saturating_add(1))
            })),
        }
    }

    pub fn entry(&self, index: u32) -> Result<Option<Range<u64>>> {
        let all = self.all();
        let fix = "use a GPT, or choose a lower `partition` under [disk]";
        let problem = || format!("its table has {} entries, too few for HYDRA's; {fix}", all.len());
        all.get(index as usize).cloned().with_context(problem)
    }

    pub fn first_free_pair(&self) -> Option<usize> {
        self.all().windows(2).position(|pair| pair == [None, None])
    }

    pub fn end_of_last(&self) -> u64 {
        self.all().into_iter().flatten().map(|sectors| sectors.end).max().unwrap_or(0)
    }

    /// Returns the sector before which all partitions must end. sDDF counts sectors in 32 bits.
    pub fn usable_end(&self) -> u64 {
        let end = match self {
            Self::Mbr { disk_sectors, .. } => *disk_sectors,
            Self::Gpt(gpt) => gpt.header.last_usable_lba + 1,
        };
        end.min(u32::MAX.into())
    }

    pub fn add(&mut self, index: u32, sectors: Range<u64>, kind: Kind) -> Result<()> {
        match self {
            Self::Mbr { sector, .. } => {
                let entry = if kind == Kind::Raw { raw_entry } else { files_entry };
                sector[PARTITION_TABLE..].as_chunks_mut().0[index as usize] = entry(&sectors);
            }
            Self::Gpt(gpt) => {
                let mut unique_partition_guid = [0; _];
                getrandom::fill(&mut unique_partition_guid).ok().context("no randomness")?;
                let (partition_type_guid, attribute_bits, name) = match kind {
                    Kind::Raw => (HYDRA_STATE, 0, "hydra-state"),
                    Kind::Files => (BASIC_DATA, BOOTABLE, "hydra-files"),
                };
                gpt[index + 1] = GPTPartitionEntry {
                    partition_type_guid,
                    unique_partition_guid,
                    starting_lba: sectors.start,
                    ending_lba: sectors.end - 1,
                    attribute_bits,
                    partition_name: name.into(),
                };
            }
        }
        Ok(())
    }

    pub fn write(&self, mut disk: &File) -> Result<()> {
        match self {
            Self::Mbr { sector, .. } => disk.write_all_at(&**sector, 0)?,
            // `GPT::write_into` is not used, because it puts the second array at sector 2 if the
            // first was moved from there, which is done to make room for a boot loader.
            Self::Gpt(gpt) => {
                let entries = Vec::from_iter(gpt.iter().map(|(_, entry)| entry.clone()));
                let first = gpt.header.clone();
                let second = GPTHeader {
                    primary_lba: first.backup_lba,
                    backup_lba: first.primary_lba,
                    partition_entry_lba: first.last_usable_lba + 1,
                    ..first.clone()
                };
                for mut header in [second, first] {
                    header.write_into(&mut disk, SECTOR as u64, &entries)?;
                    disk.sync_all()?;
                }
            }
        }
        Ok(())
    }
}

fn entries(mbr: &Sector) -> &[[u8; 16]] {
    mbr[PARTITION_TABLE..].as_chunks().0
}

fn array_sectors(header: &GPTHeader) -> u64 {
    let count = u64::from(header.number_of_partition_entries);
    (count * u64::from(header.size_of_partition_entry)).div_ceil(SECTOR as u64)
}
