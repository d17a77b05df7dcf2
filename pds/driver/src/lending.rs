//! Lends the recovery domain and the vault each its own part of the disk. The key and the boot
//! counter lie outside both.

use hydra_block::{BlockDevice, READ, RUN, SECTOR, WRITE, partitions};
use hydra_drivers::board::Disk;
use hydra_manifest::Hardware;
use hydra_microkit::{Message, PAGE, Window, mapping};

/// Some sectors, and the memory that they pass through.
pub struct Loan {
    shared: Window,
    /// The first sector that is lent, and how many.
    sectors: [u64; 2],
    /// What the borrower calls the first.
    origin: u64,
}

impl Loan {
    /// `None` unless the image offers updates. Sectors go by their numbers on the card.
    pub fn to_recovery(hardware: &Hardware) -> Option<Self> {
        let sectors = hardware.recovery_sectors.map(|number| number.get().into());
        Some(Self {
            shared: mapping!(optional "sectors")?.into_window(),
            sectors,
            origin: sectors[0],
        })
    }

    /// `None` without a vault, or if the card has a partition there. Sectors count from zero.
    pub fn to_vault(hardware: &Hardware, disk: &mut Option<Disk>) -> Option<Self> {
        let shared = mapping!(optional "vault_sectors")?.into_window();
        let sectors @ [first, length] = hardware.vault_sectors.map(|number| number.get().into());
        let table = disk.read(0).ok()?;
        let mut used = partitions(&table).into_iter().flatten();
        used.all(|used| used.end <= first || first + length <= used.start).then_some(Self {
            shared,
            sectors,
            origin: 0,
        })
    }

    /// Reads or writes a run of sectors. `None` if that fails.
    pub fn serve(&self, disk: &mut Disk, message: Message) -> Option<Message> {
        let ([first, count], [start, length]) = (message.words(), self.sectors);
        let (mut lent, first) = (disk.partition(start, length), first.checked_sub(self.origin)?);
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
