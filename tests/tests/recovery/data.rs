//! Per-device bytes that come with an update.

use std::sync::Arc;

use hydra_block::{BlockDevice, SECTOR};
use hydra_files::{DataPackage, Offers, Reference};
use hydra_protocol::{PAGE, Service};
use hydra_recovery::DataArea;
use hydra_recovery::card::{ANCHOR, Anchor, Record, State};
use hydra_recovery::commands::{BATCH, Opcode};
use hydra_sim::{example_offers, example_release};
use hydra_tests::per_device;
use hydra_tests::publisher::Publisher;
use hydra_verifier::recovery::Update;

use crate::rig::*;

const ID: &str = "pump-1";

/// Returns a release with `size` per-device bytes.
fn release(version: u64, size: usize, conduct: Behaviour) -> Published {
    let mut regions = example_release(1 + size / PAGE, version).regions().to_vec();
    regions[2].per_device.extend((size > 0).then(|| per_device("trim", TABLES, size as u64, true)));
    let reference = Reference::new([(0, "workload".into())].into(), regions);
    Published::new(reference.with_offers(example_offers(&[Service::Update])), &[], conduct, version)
}

fn device_on(release: &Published) -> Wire {
    let mut wire = Wire::new(release.reference.clone());
    wire.device.insert(release.card().for_device(ID));
    wire
}

fn copy_of(wire: &Wire) -> Wire {
    let mut copy = Wire::to(wire.device.clone());
    copy.now = wire.now;
    copy
}

fn holding(release: &Published, bytes: &[u8]) -> Reference {
    release.reference.personalised(&release.reference.split_placed(bytes)).unwrap()
}

/// Returns an update after which the device must hold `bytes`.
fn update(release: &Published, bytes: &[u8], data: Option<DataPackage>) -> Operation {
    let Operation::Update(update) = update_to(release) else { unreachable!() };
    let expected = Arc::new(holding(release, bytes)).into();
    Operation::Update(Update { data: data.map(Arc::new), expected, ..update })
}

fn sending(release: &Published, bytes: &[u8], version: u64) -> Operation {
    update(release, bytes, Some(OWNER.data(&release.reference, ID, bytes, version)))
}

#[track_caller]
fn assert_reboots_with(wire: &mut Wire, release: &Published, bytes: &[u8]) {
    wire.device.reboot();
    assert!(wire.is_trusted_as(&holding(release, bytes)));
}

fn active_area(wire: &mut Wire) -> DataArea {
    let card = wire.device.card().unwrap();
    let anchor = Anchor::decode(&card.read(ANCHOR).unwrap()).unwrap();
    DataArea::of(&State::load(card).unwrap().unwrap().active, &anchor).unwrap()
}

#[test]
fn bytes_are_changed_and_inherited_and_releases_add_and_drop_parts() {
    let [bare, small, same, large, bare_again] =
        &[(1, 0), (2, 4), (3, 4), (4, 2 * BATCH + 5), (5, 0)]
            .map(|(version, size)| release(version, size, Behaviour::Good));
    let mut wire = device_on(bare);
    assert_ends(&wire.run(&update(small, b"none", None)), Effect::Refused, "wrong layout");

    for (version, bytes) in [(1, b"good"), (2, b"best")] {
        let keeps = format!("keeps version 2 with per-device bytes of version {version}");
        assert_ends(&wire.run(&sending(small, bytes, version)), Effect::Done, &keeps);
        assert_reboots_with(&mut wire, small, bytes);
    }
    assert_ends(&wire.run(&sending(small, b"best", 2)), Effect::Done, "already runs");
    assert_ends(&wire.run(&update(same, b"best", None)), Effect::Done, "keeps version 3");
    assert_reboots_with(&mut wire, same, b"best");

    let table = noise(2 * BATCH + 5, 1);
    assert_ends(&wire.run(&sending(large, &table, 3)), Effect::Done, "keeps version 4");
    assert_ends(&wire.run(&update(bare_again, b"", None)), Effect::Done, "keeps version 5");
    let large = release(6, table.len(), Behaviour::Good);
    assert_ends(&wire.run(&update(&large, &table, None)), Effect::Done, "keeps version 6");
    assert_reboots_with(&mut wire, &large, &table);
}

#[test]
fn bad_bytes_are_refused_by_name_before_anything_is_written() {
    let running = release(1, 4, Behaviour::Good);
    let mut wire = device_on(&running);
    assert_eq!(wire.run(&sending(&running, b"kept", 5)).effect, Effect::Done);
    let writes = wire.device.card().unwrap().writes;

    let reference = &running.reference;
    let mut raised = OWNER.data(reference, ID, b"next", 4);
    raised.signed.manifest.version = 6.into();
    let other = release(1, 5, Behaviour::Good).reference;
    for (data, why) in [
        (Publisher::with_new_key().data(reference, ID, b"next", 6), "wrong signature"),
        (raised, "wrong signature"),
        (OWNER.data(reference, "pump-2", b"next", 6), "wrong device"),
        (OWNER.data(reference, ID, b"next", 4), "older data"),
        (OWNER.data(reference, ID, b"next", 5), "older version"),
        (OWNER.data(&other, ID, b"other", 6), "wrong layout"),
        (OWNER.data(reference, ID, &vec![0; (1 << 20) + 1], 6), "no room"),
    ] {
        assert_ends(&wire.run(&update(&running, b"next", Some(data))), Effect::Refused, why);
    }
    let offers = Offers { data_room: 0, ..reference.offers().clone() };
    let earlier_build = (**reference).clone().with_offers(offers);
    let earlier_build = Published::new(earlier_build, &[], Behaviour::Good, 2);
    assert_ends(&wire.run(&update(&earlier_build, b"kept", None)), Effect::Refused, "0.1.1");
    assert_eq!(wire.device.card().unwrap().writes, writes);

    let forged = DataPackage { bytes: b"evil".into(), ..OWNER.data(reference, ID, b"next", 6) };
    let outcome = wire.run(&update(&running, b"evil", Some(forged)));
    assert_ends(&outcome, Effect::Refused, "damaged data");
    assert_reboots_with(&mut wire, &running, b"kept");
}

#[test]
fn a_card_without_room_is_refused_new_bytes_and_still_takes_releases() {
    let [running, next] = [1, 2].map(|version| release(version, 4, Behaviour::Good));
    let mut wire = device_on(&running);
    let card = wire.device.card().unwrap();
    let anchor = Anchor::decode(&card.read(ANCHOR).unwrap()).unwrap();
    let sector = Anchor { data_room: 0.into(), device: [0; _], ..anchor }.encode();
    card.write(ANCHOR, &sector).unwrap();
    assert_ends(&wire.run(&sending(&running, b"next", 1)), Effect::Refused, "card --overwrite");
    assert_eq!(wire.run(&update_to(&next)).effect, Effect::Done);
}

#[test]
fn a_failed_trial_brings_back_the_old_bytes_and_leaves_their_version_valid() {
    let running = release(1, 4, Behaviour::Good);
    let mut wire = device_on(&running);
    let crashing = release(2, 8, Behaviour::Crashes);
    assert_eq!(wire.run(&sending(&crashing, b"too much", 9)).effect, Effect::RolledBack);
    assert!(wire.is_trusted_as(&running.reference));

    // The slot of that trial must not keep its bytes for a release that uses the card's file.
    let next = release(3, 4, Behaviour::Good);
    assert_eq!(wire.run(&update_to(&next)).effect, Effect::Done);
    assert_eq!(wire.run(&sending(&next, b"kept", 1)).effect, Effect::Done);

    wire.withhold(Opcode::Confirm);
    assert_ends(
        &wire.run(&sending(&next, b"lost", 2)),
        Effect::RolledBack,
        "old release and bytes",
    );
    assert_reboots_with(&mut wire, &next, b"kept");
}

#[test]
fn after_a_cut_at_any_write_each_release_has_its_own_bytes() {
    let old = release(1, 4, Behaviour::Good);
    let mut first = device_on(&old);
    assert_eq!(first.run(&sending(&old, b"old!", 1)).effect, Effect::Done);
    let before = first.device.card().unwrap().writes;
    for (new, bytes) in [(&old, &b"new!"[..]), (&release(2, 5, Behaviour::Good), b"newer")] {
        let mut uncut = copy_of(&first);
        assert_eq!(uncut.run(&sending(new, bytes, 2)).effect, Effect::Done);
        let after = uncut.device.card().unwrap().writes;
        // The writes in between fill the slot with the image.
        let writes = (before..before + 6).chain(after - 16..after);
        for cut in writes.flat_map(|write| [0, 6, SECTOR].map(|bytes| (write, bytes))) {
            let mut wire = copy_of(&first);
            wire.device.card().unwrap().cut = Some(cut);
            let effect = wire.run(&sending(new, bytes, 2)).effect;
            wire.outwait_trial();
            match effect {
                Effect::Done => assert_reboots_with(&mut wire, new, bytes),
                Effect::RolledBack => assert_reboots_with(&mut wire, &old, b"old!"),
                _ => panic!("{cut:?}: {effect}"),
            }
            assert_eq!(wire.run(&sending(new, bytes, 2)).effect, Effect::Done, "{cut:?}");
        }
    }
}

#[test]
fn a_damaged_record_never_brings_back_the_cards_file_and_the_same_package_repairs_any_damage() {
    let running = release(1, 4, Behaviour::Good);
    let mut first = device_on(&running);
    for (version, bytes) in [(1, b"old!"), (2, b"new!")] {
        assert_eq!(first.run(&sending(&running, bytes, version)).effect, Effect::Done);
    }
    let record = active_area(&mut first).record;
    // With a damaged record, U-Boot falls back to the other slot.
    let damage = [(record, 0, b"old!"), (record, 5, b"old!"), (record, 200, b"old!")];
    for (number, offset, held) in damage.into_iter().chain([(record + 1, 0, b"oew!")]) {
        let mut wire = copy_of(&first);
        let card = wire.device.card().unwrap();
        let mut sector = card.read(number).unwrap();
        sector[offset] ^= 1;
        card.write(number, &sector).unwrap();
        assert_reboots_with(&mut wire, &running, held);
        assert_ends(&wire.run(&sending(&running, b"new!", 2)), Effect::Done, "is damaged");
        assert_reboots_with(&mut wire, &running, b"new!");
    }
}
