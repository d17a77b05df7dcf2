//! Tests that the counter survives the loss of the erase block that holds both its usual copies.

use std::collections::HashSet;

use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};
use hydra_boot_id::{BootId, Record, next, next_with_backup};

/// The two usual copies, and the backup.
type Sectors = [Sector; 3];

struct Failing<'a> {
    sectors: &'a mut Sectors,
    steps_left: usize,
}

impl BlockDevice for Failing<'_> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or(DiskError)?;
        self.sectors.read(number)
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or(DiskError)?;
        self.sectors.write(number, sector)
    }
}

fn provisioned() -> Sectors {
    let record = Record { epoch: [7; 16], count: 0 }.encode();
    [record, record, [0; SECTOR]]
}

fn boot(disk: &mut impl BlockDevice) -> Option<BootId> {
    next_with_backup(disk, 0, 2, None)
}

#[test]
fn the_count_goes_on_after_either_erase_block_is_lost() {
    let mut sectors = provisioned();
    assert_eq!(boot(&mut sectors).unwrap().count, 1);
    sectors[..2].fill([0xff; SECTOR]);
    assert_eq!(boot(&mut sectors).unwrap().count, 2);
    sectors[2] = [0; SECTOR];
    assert_eq!(boot(&mut sectors).unwrap().count, 3);
    sectors[..2].fill([0; SECTOR]);
    assert_eq!(boot(&mut sectors).unwrap().count, 4);
}

#[test]
fn no_boot_id_repeats_in_any_run_of_losses_cuts_and_boots_of_an_earlier_release() {
    fn search(sectors: Sectors, used: &HashSet<BootId>, depth: usize) {
        const MOST_STEPS: usize = 17;
        for is_lost in [false, true] {
            // `None` stands for an earlier release, which knows nothing of the backup.
            for steps_left in (0..=MOST_STEPS).map(Some).chain([None]) {
                let mut sectors = sectors;
                if is_lost {
                    sectors[..2].fill([0xff; SECTOR]);
                }
                let id = match steps_left {
                    Some(steps_left) => boot(&mut Failing { sectors: &mut sectors, steps_left }),
                    None => next(&mut sectors, None),
                };
                assert!(id.is_some() || steps_left != Some(MOST_STEPS), "the count is lost");
                let mut used = used.clone();
                assert!(id.is_none_or(|id| used.insert(id)), "{id:?} repeats");
                if depth > 1 {
                    search(sectors, &used, depth - 1);
                }
            }
        }
    }
    let mut sectors = provisioned();
    let first = boot(&mut sectors).unwrap();
    search(sectors, &[first].into(), 3);
}
