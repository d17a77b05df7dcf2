//! The card fails reads and writes at each step of an update. The result `done` must still mean
//! that the device keeps the release.

use hydra_recovery::card::{Phase, State};
use hydra_tests::short_or_long;

use crate::rig::*;

fn release(version: u64, conduct: Behaviour) -> Published {
    Published::minimal(version, &[], conduct)
}

/// Runs an update once for each card operation (each fifth, in the short form), failing `length`
/// operations in a row from there. Returns how often the result was `done`, and how often not.
fn fail_from_each_step(conduct: Behaviour, length: usize, hides_failed_writes: bool) -> [usize; 2] {
    let old = release(1, Behaviour::Good);
    let new = release(2, conduct);
    let later = release(3, Behaviour::Good);
    let mut fresh = Wire::with_card(&old).device;
    let mut unharmed = Wire::to(fresh.clone());
    unharmed.run(&update_to(&new));
    let steps = fresh.card().unwrap().operations..unharmed.device.card().unwrap().operations;
    let mut counts = [0; 2];
    for first in steps.step_by(short_or_long(5, 1)) {
        let mut wire = Wire::to(fresh.clone());
        let card = wire.device.card().unwrap();
        card.failing = first..first.saturating_add(length);
        card.hides_failed_writes = hides_failed_writes;
        let outcome = wire.run(&update_to(&new));
        let context = format!("{length} from {first}: {outcome:?}");
        let is_done = outcome.effect == Effect::Done;
        counts[usize::from(!is_done)] += 1;

        // The card recovers, the power is cut, and any trial that is still due runs out.
        wire.device.card().unwrap().failing = 0..0;
        wire.device.reboot();
        wire.outwait_trial();
        let is_new = wire.is_trusted_as(&new.reference);
        assert!(is_new || (!is_done && wire.is_trusted_as(&old.reference)), "{context}");
        assert!(!is_new || conduct == Behaviour::Good, "{context}");
        assert!(!is_new || outcome.effect != Effect::RolledBack, "{context}");
        assert_eq!(wire.run(&update_to(&later)).effect, Effect::Done, "{context}");
    }
    counts
}

#[test]
fn a_single_error_fails_an_update_only_if_the_boot_loader_meets_it() {
    let [done, other] = fail_from_each_step(Behaviour::Good, 1, false);
    // The boot loader reads the state, notes the trial, and reads the image with its first sector twice.
    let boot_loader = release(2, Behaviour::Good).package.image.len().div_ceil(512) + 5;
    let most = boot_loader.div_ceil(short_or_long(5, 1));
    assert!(done > 20 && other <= most, "{done} done, {other} not");
}

#[test]
fn no_run_of_errors_ends_in_done_unless_the_card_keeps_the_release() {
    // Six errors use up the tries at both copies of the state.
    for (length, hides_failed_writes) in [(3, false), (6, false), (2, true), (usize::MAX, false)] {
        let [done, other] = fail_from_each_step(Behaviour::Good, length, hides_failed_writes);
        assert!(other > 5 && (done > 0 || length == usize::MAX), "{length}: {done}, {other}");
    }
}

#[test]
fn no_run_of_errors_makes_a_crashing_release_stay() {
    assert_eq!(fail_from_each_step(Behaviour::Crashes, 6, false)[0], 0);
}

/// Returns a device whose card fails `length` operations once U-Boot has started the trial.
fn failing_in_the_trial_boot(length: usize) -> Wire {
    let mut wire = Wire::with_card(&release(1, Behaviour::Good));
    // The boot loader reads the state, reads and writes its note, and reads the slot's record and image.
    let boot_loader = release(2, Behaviour::Good).package.image.len().div_ceil(512) + 5;
    wire.hook = Box::new(move |device, _| {
        let card = device.card().unwrap();
        if card.failing.is_empty() && State::load(card).unwrap().unwrap().is(Phase::Pending) {
            let first = card.operations + boot_loader;
            card.failing = first..first.saturating_add(length);
            device.reboot();
        }
        true
    });
    wire
}

#[test]
fn a_trial_that_cannot_read_the_state_at_first_is_kept_once_it_can() {
    let mut wire = failing_in_the_trial_boot(40);
    let new = release(2, Behaviour::Good);
    assert_ends(&wire.run(&update_to(&new)), Effect::Done, "it keeps version 2");
    wire.assert_reboots_into(&new);
}

#[test]
fn a_trial_that_never_reads_the_state_is_not_done_whichever_release_it_is() {
    for is_earlier in [false, true] {
        let mut wire = failing_in_the_trial_boot(usize::MAX);
        if is_earlier {
            wire.garble = as_earlier_release;
            wire.has_only_long_forms = true;
        }
        let outcome = wire.run(&update_to(&release(2, Behaviour::Good)));
        assert_ends(&outcome, Effect::Inconclusive, "a reboot may bring back another");
    }
}
