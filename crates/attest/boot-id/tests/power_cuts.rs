//! Tests that no boot id repeats, by cutting the power at every step of every boot.

use std::collections::{BTreeSet, HashSet};

use hydra_block::{BlockDevice, DiskError, SECTOR, Sector};
use hydra_boot_id::{Record, next};

/// What a write leaves when the power fails during it.
#[derive(Clone, Copy, Debug)]
struct Tear {
    /// How many bytes are new.
    bytes: usize,
    /// Whether the new bytes are at the end of the sector instead of at its start.
    backwards: bool,
    /// Whether the other bytes are erased instead of keeping their old values.
    erased: bool,
}

struct FailingStore {
    sectors: [Sector; 2],
    steps_left: usize,
    tear: Tear,
}

impl FailingStore {
    fn survives(&mut self) -> Result<(), DiskError> {
        self.steps_left = self.steps_left.checked_sub(1).ok_or(DiskError)?;
        Ok(())
    }
}

impl BlockDevice for FailingStore {
    fn read(&mut self, index: u64) -> Result<Sector, DiskError> {
        self.survives().map(|()| self.sectors[index as usize])
    }

    fn write(&mut self, index: u64, sector: &Sector) -> Result<(), DiskError> {
        let whole = Tear { bytes: SECTOR, backwards: false, erased: false };
        let Tear { bytes, backwards, erased } =
            if self.steps_left == 0 { self.tear } else { whole };
        let new = if backwards { SECTOR - bytes..SECTOR } else { 0..bytes };
        if erased {
            self.sectors[index as usize].fill(0xff);
        }
        self.sectors[index as usize][new.clone()].copy_from_slice(&sector[new]);
        self.survives()
    }
}

/// A boot reads both sectors, and then writes and reads back each.
const STEPS: usize = 6;
const WRITES: [usize; 2] = [2, 4];

/// Explores every sequence of `boots` boots and power cuts that follows one complete boot. Returns
/// the number of states, or the first id that repeats.
///
/// A store that `lies` says that its writes are durable, and loses them.
fn search(tears_at: &[usize], boots: usize, lies: bool) -> Result<usize, String> {
    let kinds = [(false, false), (false, true), (true, false), (true, true)];
    let tears = tears_at
        .iter()
        .flat_map(|&bytes| kinds.map(|(backwards, erased)| Tear { bytes, backwards, erased }));
    let at_step = |step: usize| {
        let count = if WRITES.contains(&step) { usize::MAX } else { 1 };
        tears.clone().take(count).map(move |tear| (step, tear))
    };
    let cuts: Vec<_> = (0..=STEPS).flat_map(at_step).collect();
    let mut first = [Record { epoch: [7; 16], count: 0 }.encode(); 2];
    let used = next(&mut first, None).map(|id| (id.count.get(), id.salt)).unwrap();
    let mut states = HashSet::from([(first, BTreeSet::from([used]))]);
    let mut total = 0;
    for _ in 0..boots {
        let mut after = HashSet::new();
        for (sectors, used) in &states {
            for &(steps_left, tear) in &cuts {
                let mut store = FailingStore { sectors: *sectors, steps_left, tear };
                let mut used = used.clone();
                let id = next(&mut store, None);
                let is_whole = steps_left == STEPS;
                assert_eq!(id.is_some(), is_whole, "a cut loses that boot, and no later one");
                if id.is_some_and(|id| !used.insert((id.count.get(), id.salt))) {
                    return Err(format!("{id:?} repeats"));
                }
                after.insert((if lies { *sectors } else { store.sectors }, used));
            }
        }
        total += after.len();
        states = after;
    }
    Ok(total)
}

#[test]
fn no_boot_id_repeats_after_a_tear_at_any_byte() {
    let states = search(&Vec::from_iter(0..=SECTOR), 2, false).unwrap();
    println!("{states} states");
}

#[test]
fn no_boot_id_repeats_in_any_run_of_five_boots_and_cuts() {
    // Tear at the edges of the count and of the checksum, from either end.
    let states = search(&[0, 2, 4, 35, 36, 476, 477, 510, SECTOR], 5, false).unwrap();
    println!("{states} states");
}

#[test]
fn the_search_finds_the_repeat_that_a_lying_store_allows() {
    assert!(search(&[0], 2, true).unwrap_err().contains("repeats"));
}
