//! Reads and writes a card, or a file that stands for one, on the host.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hydra_block::layout::{FILES_PARTITION, partition_table};
use hydra_block::{BlockDevice, DiskError, SECTOR, Sector, partitions, shared};
use hydra_identity::Settings;
use zerocopy::FromBytes;
use zeroize::Zeroizing;

/// How much of the first partition is searched for the identity. This much holds the tables and the
/// first files of a FAT file system on any card up to 128 GB.
const SEARCHED_SECTORS: u64 = (64 << 20) / SECTOR as u64;

/// Where the sectors of a card lie on the disk.
#[derive(Clone, Copy)]
pub enum Placement {
    /// The card is HYDRA's alone.
    Whole,
    /// The disk is the application's, and HYDRA's partitions start at these sectors.
    Shared { raw: u64, files: Option<u64> },
}

impl Placement {
    /// Returns the disk's number for the first of `length` sectors, if the disk has room for them.
    pub fn locate(self, first: u64, length: usize) -> Option<u64> {
        match self {
            Self::Whole => Some(first),
            Self::Shared { files, .. } if FILES_PARTITION.contains(&first) => {
                (first + length as u64 <= FILES_PARTITION.end).then_some(())?;
                Some(files? + (first - FILES_PARTITION.start))
            }
            Self::Shared { raw, .. } => Some(raw + shared::locate(first, length).ok()?),
        }
    }
}

pub struct CardFile {
    pub file: File,
    pub placement: Placement,
}

impl CardFile {
    pub fn whole(file: File) -> Self {
        Self { file, placement: Placement::Whole }
    }

    fn offset_of(&self, sector: u64, bytes: &[u8]) -> io::Result<u64> {
        let located = self.placement.locate(sector, bytes.len().div_ceil(SECTOR));
        Ok(located.ok_or(io::ErrorKind::InvalidInput)? * SECTOR as u64)
    }

    pub fn read_sectors(&self, sectors: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (sectors.end - sectors.start) as usize * SECTOR];
        let offset = self.offset_of(sectors.start, &bytes)?;
        self.file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    }

    pub fn write_at(&self, sector: u64, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, self.offset_of(sector, bytes)?)
    }

    pub fn clear(&self, sectors: Range<u64>) -> io::Result<()> {
        self.write_at(sectors.start, &vec![0; (sectors.end - sectors.start) as usize * SECTOR])
    }

    /// Returns the id in the `identity.bin` of the card's first partition, if that can be read.
    pub fn device_id(&mut self) -> Option<String> {
        let Range { start, end } = partitions(&self.read(0).ok()?)?.next()?;
        let searched = start..end.min(start + SEARCHED_SECTORS);
        let mut bytes = Zeroizing::new(self.read_sectors(searched).ok()?);
        let volume = fatfs::FileSystem::new(Cursor::new(&mut bytes[..]), fatfs::FsOptions::new());
        let volume = volume.ok()?;
        let mut file = Zeroizing::new([0; size_of::<hydra_identity::File>()]);
        volume.root_dir().open_file("identity.bin").ok()?.read_exact(&mut *file).ok()?;
        let identity = hydra_identity::File::ref_from_bytes(&*file).ok()?;
        Some(identity.settings.open::<Settings>()?.id().into())
    }
}

impl BlockDevice for CardFile {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        if number == 0 && matches!(self.placement, Placement::Shared { .. }) {
            return Ok(partition_table());
        }
        let bytes = self.read_sectors(number..number + 1).map_err(|_| DiskError)?;
        bytes.try_into().map_err(|_| DiskError)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.write_at(number, sector).map_err(|_| DiskError)
    }
}
