//! Which orders a device takes.

use hydra_protocol::{Command, CommandError, DeviceKey, Keys, Response, Service};
use hydra_recovery::commands::Opcode;
use hydra_verifier::Transport;
use zerocopy::IntoBytes;

use crate::rig::*;

#[test]
fn a_replayed_command_does_nothing() {
    let [first, second] = [1, 2].map(|version| Published::example(version, Conduct::Good));
    let mut wire = Wire::with_card(&first);
    let heal = Operation::Heal(vec!["workload".into()]);
    for task in [heal, Operation::Erase, Operation::Reset, update_to(&second)] {
        assert_eq!(wire.run(&task).effect, Effect::Shown);
        wire.device.flip("workload", CODE).unwrap();
        let state = |wire: &mut Wire| {
            (wire.welcome().boot_id, wire.device.restarts(), wire.device.card().unwrap().writes)
        };
        let before = state(&mut wire);
        wire.replay();
        assert_eq!(state(&mut wire), before);
        wire.device.flip("workload", CODE).unwrap();
    }
}

#[test]
fn a_reset_that_is_taken_up_again_reboots_once_whenever_its_first_order_takes_effect() {
    for datagram in 0.. {
        let mut wire = Wire::new(example(&[Service::Reset]));
        let first = wire.welcome().boot_id;
        let mut count = 0..;
        wire.hook = Box::new(move |device, _| {
            if count.next() == Some(datagram) {
                device.reboot();
            }
            true
        });
        wire.sent.clear();
        let outcome = wire.resume(&Operation::Reset, Some(first.to_string()));
        let order = wire.sent.iter().position(|sent| opcode_of(sent) == Some(Opcode::Reset as u8));
        if order.is_some_and(|order| order < datagram) {
            return assert!(datagram > 3, "the order came before the device's state was read");
        }
        assert_ends(&outcome, Effect::Shown, "new boot id");
        assert_eq!(wire.welcome().boot_id.count, first.count + 1, "at datagram {datagram}");
    }
}

#[test]
fn a_command_that_was_held_back_is_void_after_the_next() {
    let mut wire = Wire::new(example(&[Service::Reset, Service::Heal]));
    let boot_id = wire.welcome().boot_id;
    wire.withhold(Opcode::Reset);
    let mut orders = wire.open().0;
    assert!(block_on(orders.command(&mut wire, &[], Opcode::Reset, &())).is_err());
    assert_eq!(wire.run(&Operation::Heal(vec!["workload".into()])).effect, Effect::Shown);
    wire.mend();
    wire.replay();
    assert_eq!(wire.welcome().boot_id, boot_id);
}

#[test]
fn what_the_image_does_not_offer_is_refused_by_the_device_itself() {
    for offered in [&[][..], &[Service::Heal]] {
        let mut wire = Wire::new(example(offered));
        assert_ends(&wire.run(&Operation::Reset), Effect::Refused, "does not offer reset");
        for opcode in [Opcode::Reset, Opcode::Erase, Opcode::Feed, Opcode::Begin, Opcode::Confirm] {
            let response = ask(&mut wire, &KEYS, |order| order.opcode = opcode as u8).unwrap();
            assert_eq!(response.answer.error, CommandError::NotOffered as u8);
        }
    }
}

/// Sends a fresh order for the device's status, sealed after `change`.
fn ask(wire: &mut Wire, keys: &Keys, change: impl FnOnce(&mut Command)) -> Option<Response> {
    wire.wait(1);
    let welcome = wire.welcome();
    let mut order = Command {
        session: fastrand::u128(..).to_be_bytes(),
        number: 1.into(),
        opcode: Opcode::Status as u8,
        reserved: [0; _],
        sequence: 1.into(),
        timestamp_ns: welcome.now_ns,
        boot_id: welcome.boot_id,
        payload: [0; _],
    };
    change(&mut order);
    wire.send(keys.seal(order).sealed().as_bytes());
    let reply = block_on(wire.receive(wire.now + std::time::Duration::from_secs(1))).unwrap()?;
    Some(*KEYS.open::<Response>(&reply).unwrap())
}

#[test]
fn an_order_needs_the_key_this_boot_and_a_fresh_time() {
    let mut wire = Wire::new(example(&[Service::Reset]));
    wire.wait(1000);
    assert!(ask(&mut wire, &KEYS, |_| ()).is_some());
    assert!(ask(&mut wire, &Keys::new(&DeviceKey::new([8; _])), |_| ()).is_none());
    assert!(ask(&mut wire, &KEYS, |order| order.boot_id.count += 1).is_none());
    assert!(ask(&mut wire, &KEYS, |order| order.timestamp_ns = 1.into()).is_none());
    assert!(ask(&mut wire, &KEYS, |order| order.timestamp_ns = u64::MAX.into()).is_none());
}

#[test]
fn two_verifiers_bytes_never_mix() {
    let mut wire = Wire::new(example(&[Service::Heal]));
    let stage = |session: u8, turn: u32| {
        move |order: &mut Command| {
            (order.session, order.opcode, order.sequence) =
                ([session; _], Opcode::Stage as u8, turn.into())
        }
    };
    let mut objection = |change| ask(&mut wire, &KEYS, change).unwrap().answer.error;
    let overtaken = CommandError::Overtaken as u8;
    let all = [stage(1, 1), stage(2, 1), stage(1, 1), stage(2, 2)];
    assert_eq!(all.map(&mut objection), [0, overtaken, overtaken, 0]);

    // The second has vanished in its turn, and a third gets through.
    wire.device.flip("workload", CODE).unwrap();
    assert_eq!(wire.run(&Operation::Heal(Vec::new())).effect, Effect::Shown);
}

#[test]
fn no_order_that_the_key_can_make_changes_what_runs() {
    let [first, second] = [1, 2].map(|version| Published::example(version, Conduct::Good));
    let mut wire = Wire::with_card(&first);
    let mut rng = fastrand::Rng::with_seed(1);
    // Orders of a real update are changed a little, so that most get past the first check.
    wire.withhold(Opcode::Activate);
    wire.run(&update_to(&second));
    wire.mend();
    let real: Vec<Command> =
        wire.sent.iter().filter_map(|d| Some(*KEYS.open::<Command>(d)?)).collect();
    let mut turn = 1.into();
    let mut objections = std::collections::BTreeSet::new();
    for _ in 0..20_000 {
        let opcode = rng.u8(..14);
        let model = rng.choice(Vec::from_iter(real.iter().filter(|order| order.opcode == opcode)));
        let response = ask(&mut wire, &KEYS, |order| {
            order.payload = model.map_or(order.payload, |model| model.payload);
            for _ in 0..rng.u8(..3) {
                let at = rng.usize(..order.payload.len()) >> rng.u8(..6);
                order.payload[at] = rng.choice([0, 1, 0x7f, 0xff]).unwrap();
            }
            // A confirmation is the key holder's to give, once the signed release is on trial.
            let opcode =
                if opcode == Opcode::Confirm as u8 { Opcode::Reject as u8 } else { opcode };
            order.opcode = opcode;
            order.sequence = turn;
        });
        if let Some(response) = response {
            turn = response.answer.sequence;
            objections.insert(response.answer.error);
        }
    }
    assert!(objections.len() > 8, "{objections:?}");
    wire.wait(1000);
    assert!(wire.is_trusted_as(&first.reference));
    assert_eq!(wire.run(&update_to(&second)).effect, Effect::Shown);
}
