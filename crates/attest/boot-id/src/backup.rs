//! Keeps a third copy of the counter in another erase block, in case both usual copies are lost.
//!
//! The copy may be behind, because earlier releases do not write it and its write may fail. So a
//! counter that is restored from it moves to the next epoch, in which no count has been used.

use hydra_block::BlockDevice;

use crate::record::Slot;
use crate::{BootId, COUNTER_SECTORS, Record, Salt, next};

/// Calls [`next`] for the counter at sector `first`, and keeps a copy of it at sector `backup`.
pub fn next_with_backup(
    disk: &mut impl BlockDevice,
    first: u64,
    backup: u64,
    entropy: Option<[Salt; 2]>,
) -> Option<BootId> {
    let is_lost = |number: u64| {
        disk.read(number).ok().is_none_or(|sector| matches!(Slot::decode(&sector), Slot::Blank))
    };
    if (first..first + COUNTER_SECTORS).all(is_lost) {
        restore(disk, first, backup);
    }
    let id = next(&mut disk.partition(first, COUNTER_SECTORS), entropy)?;
    if id.count != 0
        && let Ok(sector) = disk.read(first)
    {
        // Ignore a failure: the id is safe without the copy, and the device must still attest.
        let _ = disk.write(backup, &sector);
    }
    Some(id)
}

fn restore(disk: &mut impl BlockDevice, first: u64, backup: u64) -> Option<()> {
    let Record { epoch, count } = Record::decode(&disk.read(backup).ok()?)?;
    let epoch = u128::from_be_bytes(epoch).wrapping_add(1).to_be_bytes();
    let sector = Record { epoch, count }.encode();
    // Write the new epoch to the backup first, so that no later restore can choose it again.
    for number in [backup].into_iter().chain(first..first + COUNTER_SECTORS) {
        disk.write(number, &sector).ok()?;
        (disk.read(number).ok()? == sector).then_some(())?;
    }
    Some(())
}
