//! Updates by patch, and the pieces that carry them.

use std::time::Duration;

use hydra_block::BlockDevice;
use hydra_protocol::{Piece, ShortCommand, ShortResponse};
use hydra_recovery::card::SLOTS;
use hydra_recovery::commands::{BATCH, Opcode};
use hydra_verifier::recovery::Progress;

use crate::rig::*;
use crate::updates::padded;

/// What an update may move besides its patch.
const OVERHEAD: u64 = 8 << 10;

fn has_sent(wire: &Wire, opcode: Opcode) -> bool {
    wire.sent.iter().any(|sent| opcode_of(sent) == Some(opcode as u8))
}

/// Returns two releases of a MiB, of which the second has this many new bytes in its middle.
fn pair(new_bytes: usize) -> [Published; 2] {
    let old = noise(1 << 20, 1);
    let new = [&old[..500_000], &noise(new_bytes, 2), &old[500_000..]].concat();
    [padded(1, &old), padded(2, &new)]
}

#[test]
fn an_update_moves_little_more_than_what_is_new() {
    for new_bytes in [1, 64 << 10, 1 << 20] {
        let [old, new] = pair(new_bytes);
        let mut wire = Wire::with_card(&old);
        let outcome = wire.run(&patch_to(&old, &new));
        assert_ends(&outcome, Effect::Done, "it keeps version 2");
        // Two pages of the simulated programs differ from one version to the next.
        let new_bytes = (new_bytes + 2 * hydra_protocol::PAGE) as u64;
        assert!(outcome.bytes < new_bytes * 114 / 100 + OVERHEAD, "{outcome:?}");
        assert!(!has_sent(&wire, Opcode::Survey));
        wire.assert_reboots_into(&new);
    }
}

#[test]
fn a_lossy_link_with_a_long_round_trip_carries_over_100_kib_a_second() {
    let [old, new] = pair(1 << 20);
    let update = patch_to(&old, &new);
    for seed in 0..4 {
        let mut wire = Wire::with_card(&old);
        wire.make_lossy(seed);
        wire.link =
            hydra_sim::Link::new(hydra_sim::Faults { loss: 10, damage: 0, replay: 0 }, seed);
        let (note, noted) = std::sync::mpsc::channel();
        wire.hook = Box::new(move |_, datagram| {
            let check =
                hydra_tests::command_in(datagram).filter(|c| c.opcode == Opcode::Activate as u8);
            check.is_none_or(|check| note.send(check.timestamp_ns.get()).is_ok())
        });
        assert_ends(&wire.run(&update), Effect::Done, "it keeps version 2");
        let took = Duration::from_nanos(noted.recv().unwrap());
        assert!(took < Duration::from_secs(10), "{took:?}");
    }
}

#[test]
fn a_patch_gets_through_a_link_that_loses_damages_and_replays() {
    let [old, new] = pair(BATCH + 9);
    let update = patch_to(&old, &new);
    let fresh = Wire::with_card(&old).device;
    for seed in 0..10 {
        let mut wire = Wire::to(fresh.clone());
        wire.make_lossy(seed);
        assert_ends(&wire.run(&update), Effect::Done, "it keeps version 2");
        assert!(!has_sent(&wire, Opcode::Survey));
    }
}

#[test]
fn a_cut_patch_goes_on_from_the_last_batch_that_reached_the_card() {
    let [old, new] = pair(3 * BATCH);
    let update = patch_to(&old, &new);
    let mut wire = Wire::with_card(&old);
    // The power fails in the fourth batch, and the link then stays down.
    wire.device.card().unwrap().cut = Some((3 * BATCH / 512 + 99, 0));
    wire.hook = Box::new(|device, _| device.card().unwrap().writes < 3 * BATCH / 512 + 99);
    assert_eq!(wire.run(&update).effect, Effect::Unreachable);
    wire.restore();
    let rest = wire.run(&update);
    assert!(rest.effect == Effect::Done && rest.bytes < 2 * BATCH as u64 * 6 / 5, "{rest:?}");
    let size = new.package.image.len() as u64;
    assert_eq!(wire.progress[0], Progress::Written(3 * BATCH as u64, size));
}

#[test]
fn a_patch_for_another_image_is_dropped_and_the_update_goes_on() {
    let [old, new] = pair(100);
    let of_the_same_length = padded(1, &noise(1 << 20, 9));
    for base in [of_the_same_length, padded(1, b"shorter")] {
        let mut wire = Wire::with_card(&old);
        assert_ends(&wire.run(&patch_to(&base, &new)), Effect::Done, "it keeps version 2");
        assert!(has_sent(&wire, Opcode::Survey));
    }
}

#[test]
fn a_slot_that_has_rotted_since_the_boot_does_not_block_updates() {
    let [old, new] = pair(100);
    let mut wire = Wire::with_card(&old);
    wire.device.card().unwrap().write(SLOTS[0] + 900, &[0xff; _]).unwrap();
    assert_ends(&wire.run(&patch_to(&old, &new)), Effect::Done, "it keeps version 2");
    assert!(has_sent(&wire, Opcode::Apply) && has_sent(&wire, Opcode::Survey));
    wire.assert_reboots_into(&new);
}

#[test]
fn a_device_that_knows_only_the_messages_of_release_0_1_1_is_updated() {
    let [old, new] = pair(20_000);
    let mut wire = Wire::with_card(&old);
    wire.has_only_long_forms = true;
    assert_ends(&wire.run(&patch_to(&old, &new)), Effect::Done, "it keeps version 2");
    assert!(has_sent(&wire, Opcode::Stage));
}

#[test]
fn pieces_from_an_earlier_stream_or_boot_change_nothing() {
    let [old, new] = pair(20_000);
    let other = padded(2, &noise(30_000, 7));
    let mut wire = Wire::with_card(&old);
    wire.withhold(Opcode::Apply);
    wire.run(&patch_to(&old, &other));
    let recorded = wire.sent.clone();
    assert!(recorded.iter().filter_map(|sent| KEYS.open::<Piece>(sent)).count() > 50);

    wire.device.reboot();
    wire.hook = Box::new(move |device, datagram| {
        if opcode_of(datagram) == Some(Opcode::Apply as u8) {
            recorded.iter().for_each(|replayed| _ = device.handle(replayed, 0));
        }
        true
    });
    assert_ends(&wire.run(&patch_to(&old, &new)), Effect::Done, "it keeps version 2");
    assert!(!has_sent(&wire, Opcode::Survey));
}

#[test]
fn no_short_command_gets_a_longer_reply() {
    let mut wire = Wire::with_card(&good(1));
    wire.open();
    let status = *KEYS.open::<ShortCommand>(wire.sent.last().unwrap()).unwrap();
    for opcode in 0..=u8::MAX {
        let sent = KEYS.seal(ShortCommand { opcode, sequence: 0.into(), ..status });
        let reply = wire.device.handle(&sent.sealed().to_datagram(), 0);
        assert_eq!(reply.is_some(), opcode < hydra_protocol::FIRST_VAULT_OPCODE);
        assert!(reply.is_none_or(|reply| KEYS.open::<ShortResponse>(&reply).is_some()));
    }
}
