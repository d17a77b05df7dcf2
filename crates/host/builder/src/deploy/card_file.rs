//! Reads and writes a card, or a file that stands for one, on the host.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use hydra_block::{BlockDevice, DiskError, SECTOR, Sector, partitions};
use hydra_identity::Settings;
use zerocopy::FromBytes;
use zeroize::Zeroizing;

/// How much of the first partition is searched for the identity. This much holds the tables and the
/// first files of a FAT file system on any card up to 128 GB.
const SEARCHED_SECTORS: u64 = (64 << 20) / SECTOR as u64;

pub struct CardFile(pub File);

impl CardFile {
    pub fn read_sectors(&self, sectors: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (sectors.end - sectors.start) as usize * SECTOR];
        self.0.read_exact_at(&mut bytes, sectors.start * SECTOR as u64)?;
        Ok(bytes)
    }

    pub fn write_at(&self, sector: u64, bytes: &[u8]) -> io::Result<()> {
        self.0.write_all_at(bytes, sector * SECTOR as u64)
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
        let mut sector = [0; SECTOR];
        self.0.read_exact_at(&mut sector, number * SECTOR as u64).map_err(|_| DiskError)?;
        Ok(sector)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.write_at(number, sector).map_err(|_| DiskError)
    }
}
