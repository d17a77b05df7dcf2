//! Lends the recovery domain and the vault each its own part of the disk. The key and the boot
//! counter lie outside both.

use core::ops::Range;

use hydra_block::backup::Backup;
use hydra_block::{BlockDevice, DiskError, READ, RUN, SECTOR, Sector, WRITE, partitions};
use hydra_manifest::Hardware;
use hydra_microkit::{Message, PAGE, Window, mapping};

/// The recovery domain's part of the card: the records and the slots, by absolute sector number.
pub struct RecoveryLoan {
    shared: Window,
    sectors: Range<u64>,
}

/// The vault's part of the card. The store's first two copies count from sector zero, and the third
/// copy follows them.
pub struct VaultLoan {
    shared: Window,
    sectors: Range<u64>,
    /// Where the third copy lies, once the card has a backup area.
    backup: Option<Backup>,
}

impl RecoveryLoan {
    /// Returns `None` unless the image offers updates.
    pub fn new(hardware: &Hardware) -> Option<Self> {
        let [first, length] = hardware.recovery_sectors.map(|number| u64::from(number.get()));
        let shared = mapping!(optional "sectors")?.into_window();
        Some(Self { shared, sectors: first..first + length })
    }

    /// Reads or writes a run of sectors. Returns `None` if that is not allowed or fails.
    pub fn serve(&self, disk: &mut impl BlockDevice, message: Message) -> Option<Message> {
        let [first, count] = message.words();
        // Of the backup area, the recovery domain may reach only the mark.
        let copies = Backup::WITH_SLOTS.counter()..Backup::WITH_SLOTS.sectors().end;
        if first < copies.end && copies.start < first.checked_add(count)? {
            return None;
        }
        let within = first.checked_sub(self.sectors.start)?;
        transfer(self.shared, &mut lend(disk, &self.sectors), within, message)
    }
}

impl VaultLoan {
    /// Returns `None` without a vault, or if the card has a partition where the store would be.
    pub fn new(hardware: &Hardware, disk: &mut impl BlockDevice) -> Option<Self> {
        let shared = mapping!(optional "vault_sectors")?.into_window();
        let [first, length] = hardware.vault_sectors.map(|number| u64::from(number.get()));
        let table = disk.read(0).ok()?;
        let mut used = partitions(&table).into_iter().flatten();
        let is_free = used.all(|used| used.end <= first || first + length <= used.start);
        is_free.then_some(Self { shared, sectors: first..first + length, backup: None })
    }

    /// Reads or writes a run of sectors within one copy. Returns `None` if that fails.
    pub fn serve(&mut self, disk: &mut impl BlockDevice, message: Message) -> Option<Message> {
        let [first, _] = message.words();
        let Some(within) = first.checked_sub(self.sectors.end - self.sectors.start) else {
            return transfer(self.shared, &mut lend(disk, &self.sectors), first, message);
        };
        // The area is marked when an update is confirmed, which may be long after the boot.
        self.backup = self.backup.or_else(|| Backup::find(disk, self.sectors.start));
        match self.backup {
            Some(backup) => {
                transfer(self.shared, &mut lend(disk, &backup.store()), within, message)
            }
            None => transfer(self.shared, &mut Blank, within, message),
        }
    }
}

/// Stands in for the third copy on a card without a backup area. Only zeros can be written to it.
struct Blank;

impl BlockDevice for Blank {
    fn read(&mut self, _: u64) -> Result<Sector, DiskError> {
        Ok([0; SECTOR])
    }

    fn write(&mut self, _: u64, sector: &Sector) -> Result<(), DiskError> {
        if *sector == [0; SECTOR] { Ok(()) } else { Err(DiskError) }
    }
}

fn lend(disk: &mut impl BlockDevice, sectors: &Range<u64>) -> impl BlockDevice {
    disk.partition(sectors.start, sectors.end - sectors.start)
}

/// Moves the sectors that a message asks for between shared memory and `lent`, from `first` on.
fn transfer(
    shared: Window,
    lent: &mut impl BlockDevice,
    first: u64,
    message: Message,
) -> Option<Message> {
    let [_, count] = message.words();
    let count = usize::try_from(count).ok().filter(|count| *count <= RUN)?;
    let mut pages = [[0; PAGE]; RUN * SECTOR / PAGE];
    let pages = &mut pages[..(count * SECTOR).div_ceil(PAGE)];
    match message.label {
        READ => {
            lent.read_run(first, &mut pages.as_flattened_mut().as_chunks_mut().0[..count]).ok()?;
            pages.iter().enumerate().for_each(|(index, page)| shared.write(index, page));
        }
        WRITE => {
            shared.read(0, pages);
            lent.write_run(first, &pages.as_flattened().as_chunks().0[..count]).ok()?;
        }
        _ => return None,
    }
    Some(Message::with_value(&()))
}
