//! Lends the recovery domain its part of the disk. The key and the boot counter lie outside that.

use hydra_block::{BlockDevice, READ, RUN, SECTOR, WRITE};
use hydra_drivers::board::Disk;
use hydra_manifest::Hardware;
use hydra_microkit::{Message, PAGE, Window};

pub struct LentDisk {
    disk: Disk,
    shared: Window,
    /// The first sector that is lent, and how many.
    sectors: [u64; 2],
}

impl LentDisk {
    pub fn new(disk: Disk, shared: Window, hardware: &Hardware) -> Self {
        Self { disk, shared, sectors: hardware.recovery_sectors.map(|number| number.get().into()) }
    }

    /// Reads or writes a run of sectors. `None` if that fails.
    pub fn serve(&mut self, message: Message) -> Option<Message> {
        let ([first, count], [start, length]) = (message.words(), self.sectors);
        let (mut lent, first) = (self.disk.partition(start, length), first.checked_sub(start)?);
        let mut pages = [[0; PAGE]; RUN * SECTOR / PAGE];
        self.shared.read(0, &mut pages);
        let sectors = pages.as_flattened_mut().as_chunks_mut().0.get_mut(..count as usize)?;
        match message.label {
            READ => lent.read_run(first, sectors).ok()?,
            WRITE => lent.write_run(first, sectors).ok()?,
            _ => return None,
        }
        pages.iter().enumerate().for_each(|(index, page)| self.shared.write(index, page));
        Some(Message::with_value(&()))
    }
}
