//! A bit flips in the active slot, or a copy of the card's state is lost.

use std::time::Duration;

use hydra_block::BlockDevice;
use hydra_recovery::card::STATES;
use hydra_recovery::commands::Opcode;
use hydra_verifier::recovery::slot_damage;

use crate::rig::*;

fn damage(wire: &mut Wire) {
    wire.device.card().unwrap().damage_active_slot().unwrap();
}

fn report(wire: &mut Wire) -> Option<String> {
    let welcome = wire.welcome();
    block_on(slot_damage(wire, &KEYS, &welcome, Duration::from_secs(10))).unwrap()
}

/// Returns a device that was updated from version 1 to version 5, and has fallen back.
fn fallen_back() -> Wire {
    let mut wire = Wire::with_card(&good(1));
    assert_eq!(wire.run(&update_to(&good(5))).effect, Effect::Done);
    assert_eq!(report(&mut wire), None);
    damage(&mut wire);
    wire.device.reboot();
    wire
}

#[track_caller]
fn assert_has_fallen_back(wire: &mut Wire) {
    assert!(wire.is_trusted_as(&good(1).reference));
    let report = report(wire).unwrap();
    assert!(report.contains("version 5, is damaged, so it has fallen back to release"), "{report}");
}

#[test]
fn the_former_release_runs_and_says_so_until_the_damaged_one_is_sent_again() {
    let mut wire = fallen_back();
    assert_has_fallen_back(&mut wire);
    // The damage lets in no version that was refused before, and the old release is not `done`.
    for version in [1, 4] {
        assert_ends(&wire.run(&update_to(&good(version))), Effect::Refused, "older version");
    }
    // A failed repair overwrites only the damaged slot, and the report outlives it.
    let crashing = Published::example(6, Behaviour::Crashes);
    assert_ends(&wire.run(&update_to(&crashing)), Effect::RolledBack, "is damaged");
    wire.device.reboot();
    assert_has_fallen_back(&mut wire);

    assert_ends(&wire.run(&update_to(&good(5))), Effect::Done, "it keeps version 5");
    wire.assert_reboots_into(&good(5));
    assert_eq!(report(&mut wire), None);
}

#[test]
fn a_new_card_starts_the_same_release_from_its_other_slot() {
    let mut wire = Wire::with_card(&good(1));
    damage(&mut wire);
    wire.assert_reboots_into(&good(1));
    assert!(report(&mut wire).unwrap().contains("at most one good copy"));
    assert_ends(&wire.run(&update_to(&good(1))), Effect::Done, "it keeps version 1");
    // Both slots are whole again, so the device outlives the same damage once more.
    damage(&mut wire);
    wire.assert_reboots_into(&good(1));
}

#[test]
fn damage_since_the_boot_is_found_and_repaired_by_an_update_to_the_running_release() {
    let mut wire = Wire::with_card(&good(1));
    wire.run(&update_to(&good(2)));
    damage(&mut wire);
    assert_ends(&wire.run(&update_to(&good(2))), Effect::Done, "before this update, it reported");
    wire.assert_reboots_into(&good(2));
    assert_eq!(report(&mut wire), None);
}

#[test]
fn an_image_that_the_state_no_longer_describes_still_runs_and_is_reported() {
    let mut wire = Wire::with_card(&good(1));
    wire.run(&update_to(&good(5)));
    wire.withhold(Opcode::Write);
    assert_eq!(wire.run(&update_to(&good(6))).effect, Effect::Unreachable);
    wire.restore();
    damage(&mut wire);
    wire.device.reboot();
    assert_has_fallen_back(&mut wire);
    assert_eq!(wire.run(&update_to(&good(6))).effect, Effect::Done);
}

#[test]
fn a_slot_that_reads_well_again_is_started_again() {
    let mut wire = fallen_back();
    assert_has_fallen_back(&mut wire);
    // The same flip once more undoes the first.
    damage(&mut wire);
    wire.assert_reboots_into(&good(5));
    assert_eq!(report(&mut wire), None);
}

#[test]
fn a_lost_copy_of_the_state_is_repaired_at_the_next_boot() {
    let mut wire = Wire::with_card(&good(1));
    wire.run(&update_to(&good(2)));
    for lost in STATES {
        wire.device.card().unwrap().write(lost, &[0xff; _]).unwrap();
        wire.assert_reboots_into(&good(2));
    }
}
