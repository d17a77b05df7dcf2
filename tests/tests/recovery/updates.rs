//! Updates that are kept, refused, cut and rolled back.

use std::time::Duration;

use hydra_block::BlockDevice;
use hydra_files::{Offers, Package};
use hydra_protocol::{CommandError, Service};
use hydra_recovery::card::{Phase, SLOT_BYTES, SLOTS, State};
use hydra_recovery::commands::{BATCH, Opcode};
use hydra_recovery::signed::Manifest;
use hydra_sim::{example_offers, example_release};
use hydra_tests::publisher::Publisher;
use hydra_verifier::recovery::{Progress, Update};

use crate::rig::*;

pub fn padded(version: u64, padding: &[u8]) -> Published {
    Published::minimal(version, padding, Behaviour::Good)
}

#[test]
fn each_good_release_is_kept_and_outlives_a_power_cut() {
    let mut wire = Wire::with_card(&good(1));
    for version in [2, 3, u64::MAX] {
        let release = good(version);
        let boots = wire.welcome().boot_id.count.get();
        let keeps = format!("it keeps version {version}");
        assert_ends(&wire.run(&update_to(&release)), Effect::Done, &keeps);
        wire.wait(1000);
        assert_eq!(wire.welcome().boot_id.count.get(), boots + 1);
        wire.assert_reboots_into(&release);
        assert_ends(&wire.run(&update_to(&release)), Effect::Done, "already runs");
    }
}

#[test]
fn a_bad_release_is_refused_by_name_before_anything_is_written() {
    let running = good(5);
    let next = good(6);
    let Package { signed, image } = next.package.clone();
    let with = |signed, image: &[u8]| Published {
        package: Package { signed, image: image.into() },
        ..next.clone()
    };
    let signed_with = |change: fn(&mut Manifest)| {
        let mut manifest = signed.manifest;
        change(&mut manifest);
        with(OWNER.sign(manifest), &image)
    };
    let mut raised = good(4).package.signed;
    raised.manifest.version = 6.into();
    let huge = Manifest { size: (SLOT_BYTES + 1).into(), ..signed.manifest };

    let mut wire = Wire::with_card(&running);
    let boot_id = wire.welcome().boot_id;
    for (release, why) in [
        (with(Publisher::with_new_key().sign(signed.manifest), &image), "wrong signature"),
        (with(raised, &image), "wrong signature"),
        (signed_with(|manifest| manifest.header[11] = 2), "wrong signature"),
        (signed_with(|manifest| manifest.board[0] = b'x'), "wrong board"),
        (signed_with(|manifest| manifest.layout[0] = 1), "wrong layout"),
        (signed_with(|manifest| manifest.version = 5.into()), "older version"),
        (good(4), "older version"),
        (with(signed, &image[1..]), "truncated image"),
        (with(signed, &[&image[..], &[0]].concat()), "oversized image"),
        (with(OWNER.sign(huge), &vec![0; SLOT_BYTES as usize + 1]), "oversized image"),
    ] {
        assert_ends(&wire.run(&update_to(&release)), Effect::Refused, why);
    }
    assert_eq!(wire.device.card().unwrap().writes, 0);

    let mut changed = image.clone();
    changed[image.len() - 2] ^= 1;
    assert_ends(&wire.run(&update_to(&with(signed, &changed))), Effect::Refused, "damaged image");
    assert!(wire.welcome().boot_id == boot_id && wire.is_trusted_as(&running.reference));
    assert_eq!(wire.run(&update_to(&next)).effect, Effect::Done);
    assert_ends(&wire.run(&update_to(&running)), Effect::Refused, "older version");
}

#[test]
fn a_slot_that_the_card_has_spoilt_is_never_tried() {
    let mut wire = Wire::with_card(&good(1));
    let next = good(2);
    wire.hook = Box::new(|device, datagram| {
        if opcode_of(datagram) == Some(Opcode::Activate as u8) {
            device.card().unwrap().write(SLOTS[1] + 9, &[0xff; _]).unwrap();
        }
        true
    });
    assert_ends(&wire.run(&update_to(&next)), Effect::Refused, "damaged image");
    wire.restore();
    assert_eq!(wire.run(&update_to(&next)).effect, Effect::Done);
}

#[test]
fn a_device_without_a_card_says_so() {
    let outcome = Wire::new(good(1).reference).run(&update_to(&good(2)));
    assert_ends(&outcome, Effect::Refused, "`hydra-image card`");
}

#[test]
fn a_failed_trial_falls_back_and_says_why() {
    let first = good(1);
    let mut wire = Wire::with_card(&first);
    for (version, conduct, why) in [
        (9, Behaviour::Crashes, "workload crashed in init at 0x200024: bad write to 0x0"),
        (8, Behaviour::Hangs, "it never started"),
        (7, Behaviour::Infected, "it booted, but"),
    ] {
        let operation = update_to(&Published::example(version, conduct));
        let outcome = wire.run(&operation);
        assert_ends(&outcome, Effect::RolledBack, why);
        assert_eq!(outcome.pages.is_empty(), conduct != Behaviour::Infected);
        assert!(wire.is_trusted_as(&first.reference));

        // A verifier that starts again with the same attempt tries nothing twice.
        let boot_id = wire.welcome().boot_id;
        assert_eq!(wire.run(&operation).effect, Effect::RolledBack);
        assert_eq!(wire.welcome().boot_id, boot_id);
    }
    wire.withhold(Opcode::Confirm);
    assert_ends(&wire.run(&update_to(&good(6))), Effect::RolledBack, "no verifier confirmed it");
    wire.restore();
    // No failed trial has raised the version.
    assert_eq!(wire.run(&update_to(&good(2))).effect, Effect::Done);
}

#[test]
fn a_trial_that_hears_from_nobody_ends_by_itself() {
    let first = good(1);
    let second = good(2);
    let mut wire = Wire::with_card(&first);
    let old = first.reference.release();
    let mut has_tried = false;
    wire.hook = Box::new(move |device, _| {
        device.handle(&[], 0);
        has_tried |= device.reference().release() != old;
        !has_tried
    });
    assert_eq!(wire.run(&update_to(&second)).effect, Effect::Unreachable);
    wire.restore();
    wire.wait(301);
    wire.wait(1);
    assert!(wire.is_trusted_as(&first.reference));
    wire.run(&update_to(&second));
    let told = Progress::Step("its last trial failed: no verifier confirmed it in time".into());
    assert_eq!(wire.progress[0], told);
}

#[test]
fn a_cut_transfer_goes_on_from_where_it_was_even_after_a_reboot() {
    let next = padded(2, &noise(4 * BATCH, 2));
    let mut wire = Wire::with_card(&padded(1, &[]));
    let mut writes = 0;
    wire.hook = Box::new(move |_, datagram| {
        writes += usize::from(opcode_of(datagram) == Some(Opcode::Write as u8));
        writes <= 3
    });
    let cut = wire.run(&update_to(&next));
    assert_eq!(cut.effect, Effect::Unreachable);
    wire.restore();
    wire.device.reboot();
    let rest = wire.run(&update_to(&next));
    assert!(rest.effect == Effect::Done && rest.bytes < cut.bytes / 3, "{cut:?} {rest:?}");
    let size = next.package.image.len() as u64;
    assert_eq!(wire.progress[0], Progress::Written(3 * BATCH as u64, size));
}

#[test]
fn bytes_that_have_only_moved_are_not_sent() {
    let old = noise(4 << 20, 1);
    let new = [&old[3 << 20..], b"a longer function", &old[..3 << 20]].concat();
    let outcome = Wire::with_card(&padded(1, &old)).run(&update_to(&padded(2, &new)));
    assert!(outcome.effect == Effect::Done && outcome.bytes < 4 << 20 >> 5, "{outcome:?}");
}

#[test]
fn a_table_whose_entries_are_all_renumbered_costs_little() {
    let table =
        |first: u64| (first..first + 20_000).flat_map(|n| [n * 4099, 7, n].map(u64::to_le_bytes));
    let [old, new] = [0, 100_000].map(|first| Vec::from_iter(table(first).flatten()));
    let outcome = Wire::with_card(&padded(1, &old)).run(&update_to(&padded(2, &new)));
    assert!(outcome.effect == Effect::Done && outcome.bytes < new.len() as u64 / 8, "{outcome:?}");
}

#[test]
fn an_update_gets_through_a_slow_link_that_loses_damages_and_replays() {
    for seed in 0..40 {
        let mut wire = Wire::with_card(&padded(1, &[]));
        let next = padded(2, &noise(BATCH, seed));
        wire.make_lossy(seed);
        assert_ends(&wire.run(&update_to(&next)), Effect::Done, "it keeps version 2");
    }
}

#[test]
fn a_transfer_outlasts_a_link_that_goes_down_after_each_batch() {
    let next = padded(2, &noise(2 * BATCH, 2));
    // Together, three of the longer outages last longer than the verifier waits for any one.
    for seconds in [15, 50] {
        let mut wire = Wire::with_card(&padded(1, &[]));
        wire.outage_after = Some((Opcode::Write, Duration::from_secs(seconds)));
        let outcome = wire.run(&update_to(&next));
        assert_ends(&outcome, Effect::Done, "it keeps version 2");
        assert!(outcome.elapsed_ms > 3 * seconds * 1000, "{outcome:?}");
    }
}

/// Runs an update, but lets no datagram reach the device once it has been told to start the trial.
fn abandon_trial(wire: &mut Wire, operation: &Operation) {
    wire.hook = Box::new(|device, _| {
        State::load(device.card().unwrap()).unwrap().unwrap().is(Phase::Settled)
    });
    assert_eq!(wire.run(operation).effect, Effect::Unreachable);
    wire.restore();
    wire.outwait_trial();
}

#[test]
fn a_crash_that_no_verifier_saw_is_named_after_the_fall_back_and_a_power_cut() {
    let crashing = Published::example(2, Behaviour::Crashes);
    let mut wire = Wire::with_card(&good(1));
    let operation = update_to(&crashing);
    abandon_trial(&mut wire, &operation);
    wire.device.reboot();
    let outcome = wire.run(&operation);
    assert_ends(&outcome, Effect::RolledBack, "workload crashed in init at 0x200024");
    let crash = &serde_json::to_value(&outcome).unwrap()["crash"];
    assert!(crash["domain"] == "workload" && crash["function"] == "init", "{crash}");
    assert!(crash["pc"] == 0x20_0024 && crash["address"] == 0, "{crash}");

    // A crash record must not be given symbol names from another release's reference.
    wire.run(&update_to(&good(3)));
    let release = hex::encode(&crashing.reference.release()[..6]);
    let told = format!("its last trial failed: domain 0 of release {release} crashed at 0x200024");
    assert!(wire.progress.contains(&Progress::Step(told)), "{:?}", wire.progress);
}

#[test]
fn a_crash_is_named_even_if_the_release_that_comes_back_is_too_old_to_report_it() {
    let mut wire = Wire::with_card(&good(1));
    wire.has_only_long_forms = true;
    wire.garble = |response| {
        // Of the statuses here, only the trial's counts a crash.
        if response.result.payload[..4] == [0; 4] {
            as_earlier_release(response);
        }
    };
    wire.hook = Box::new(|device, _| {
        let card = device.card().unwrap();
        let state = State::load(card).unwrap().unwrap();
        if state.is(Phase::Pending) {
            State { revision: 0, ..state }.save(card).unwrap();
        }
        true
    });
    let outcome = wire.run(&update_to(&Published::example(2, Behaviour::Crashes)));
    assert_ends(&outcome, Effect::RolledBack, "workload crashed in init");
    assert!(outcome.elapsed_ms > 10_000, "the trial did not wait for a verifier: {outcome:?}");
}

fn reporting_health(version: u64, conduct: Behaviour) -> Published {
    let health_reports = vec!["workload".into(), "valve".into()];
    let offers = Offers { health_reports, ..example_offers(&[Service::Update]) };
    Published::new(example_release(1, version).with_offers(offers), &[], conduct, version)
}

#[test]
fn a_trial_is_kept_only_once_its_domains_have_reported_healthy() {
    let mut wire = Wire::with_card(&good(1));
    let unhealthy = reporting_health(3, Behaviour::Unhealthy);
    let outcome = wire.run(&update_to(&unhealthy));
    let why = "workload, valve never reported healthy";
    assert_ends(&outcome, Effect::RolledBack, why);
    assert_eq!(outcome.unhealthy, ["workload", "valve"]);

    // Even with no verifier there, the device records which domains did not report.
    let operation = update_to(&unhealthy);
    abandon_trial(&mut wire, &operation);
    assert_ends(&wire.run(&operation), Effect::RolledBack, why);

    // The device also refuses a confirmation that comes before the health reports.
    wire.withhold(Opcode::Activate);
    wire.run(&update_to(&unhealthy));
    wire.restore();
    let (mut session, _) = wire.open();
    block_on(session.execute(&mut wire, &[], Opcode::Activate, &())).unwrap();
    [1, 10].into_iter().for_each(|seconds| wire.wait(seconds));
    let (mut session, status) = wire.open();
    let refusal = block_on(session.execute(&mut wire, &[], Opcode::Confirm, &())).unwrap_err();
    assert!(status.is_trial == 1 && refusal.is(CommandError::NotHealthy), "{refusal}");
    [301, 1].into_iter().for_each(|seconds| wire.wait(seconds));

    let Operation::Update(healthy) = update_to(&reporting_health(2, Behaviour::Good)) else {
        panic!()
    };
    let outcome = wire.run(&Operation::Update(Update { soak: Duration::ZERO, ..healthy }));
    assert_ends(&outcome, Effect::Done, "it keeps version 2");
}
