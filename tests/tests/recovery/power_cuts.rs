//! The power fails at each write of an update: before it, in the middle of it, and after it.

use std::sync::mpsc;

use hydra_block::SECTOR;
use hydra_recovery::commands::BATCH;
use hydra_verifier::recovery::Update;

use crate::rig::*;

/// Returns a release whose image takes two batches to write.
fn release(version: u64, conduct: Behaviour) -> Published {
    Published::minimal(version, &vec![0; BATCH], conduct)
}

fn sampling() -> usize {
    hydra_tests::short_or_long(32, 1)
}

/// Returns how many cuts there were, and after how many the new release ran for good.
fn cut_each_write(conduct: Behaviour, skipped: usize) -> (usize, usize) {
    let old = release(1, Behaviour::Good);
    let new = release(2, conduct);
    let fresh = Wire::with_card(&old).device;
    let later = release(3, Behaviour::Good);
    let mut uncut = Wire::to(fresh.clone());
    let usual = uncut.run(&update_to(&new)).effect;
    let Operation::Update(patched) = patch_to(&old, &new) else { panic!() };
    let writes = uncut.device.card().unwrap().writes;
    let mut cuts = 0;
    let mut times_kept = 0;
    // The writes that fill the slot are all alike, so the short form takes a sample of them.
    let filling = 8..new.package.image.len() / SECTOR - 8;
    let is_wanted = |write: &usize| !filling.contains(write) || write.is_multiple_of(sampling());
    let writes = (skipped..writes).filter(is_wanted);
    // The second length tears a record in the middle of its fields.
    for cut in writes.flat_map(|write| [0, 24, SECTOR].map(|bytes| (write, bytes))) {
        let mut wire = Wire::to(fresh.clone());
        let (keep, kept) = mpsc::channel();
        wire.device.card().unwrap().cut = Some(cut);
        let mut keep = Some(keep);
        wire.hook = Box::new(move |device, _| {
            if let Some(keep) = keep.take_if(|_| device.card().unwrap().writes > cut.0) {
                keep.send(device.clone()).unwrap();
            }
            true
        });
        // The verifier that was running the update reports what really happened.
        // Both ways to send an image end in the same writes, so the cuts take turns.
        let patch = patched.patch.clone().filter(|_| cuts % 2 == 0);
        let outcome = wire.run(&Operation::Update(Update { patch, ..patched.clone() }));
        assert!([usual, Effect::RolledBack].contains(&outcome.effect), "{cut:?}: {outcome:?}");
        let runs = if outcome.effect == Effect::Done { &new } else { &old };
        assert!(wire.is_trusted_as(&runs.reference), "{cut:?}: {outcome:?}");

        // A device that is left alone after the cut settles on a release, and can still be updated.
        let mut alone = Wire::to(kept.try_recv().unwrap());
        alone.now = wire.now;
        alone.outwait_trial();
        let is_new = alone.is_trusted_as(&new.reference);
        assert!(is_new || alone.is_trusted_as(&old.reference), "{cut:?}");
        assert_eq!(alone.run(&update_to(&later)).effect, Effect::Done, "{cut:?}");
        cuts += 1;
        times_kept += usize::from(is_new);
    }
    (cuts, times_kept)
}

#[test]
fn every_cut_of_a_good_update_leaves_a_device_that_boots_and_attests() {
    let (cuts, kept) = cut_each_write(Behaviour::Good, 0);
    println!("{cuts} cuts");
    // Only a cut in the confirmation's last write keeps the release. If that write is torn, the
    // other copy of the state decides.
    assert!(cuts > 3 * BATCH / SECTOR / sampling() && kept == 2, "{cuts} cuts, {kept} kept");
}

#[test]
fn no_cut_makes_a_bad_release_stay() {
    for conduct in [Behaviour::Crashes, Behaviour::Hangs, Behaviour::Infected] {
        // The writes that fill the slot are the same as for a good one.
        let sectors = release(2, conduct).package.image.len() / SECTOR;
        let (cuts, kept) = cut_each_write(conduct, sectors);
        assert!(cuts > 20 && kept == 0, "{conduct:?}: {cuts} cuts, {kept} kept");
    }
}
