//! Which commands a device accepts.

use hydra_protocol::{Command, CommandError, DeviceKey, Keys, Response, Service};
use hydra_recovery::commands::Opcode;
use hydra_verifier::Transport;
use zerocopy::IntoBytes;

use crate::rig::*;

#[test]
fn a_replayed_command_does_nothing() {
    let [first, second] = [1, 2].map(good);
    let mut wire = Wire::with_card(&first);
    let heal = Operation::Heal(vec!["workload".into()]);
    for operation in [heal, Operation::Erase, Operation::Reset, update_to(&second)] {
        assert_eq!(wire.run(&operation).effect, Effect::Done);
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
fn a_resumed_reset_reboots_once_whenever_its_first_command_takes_effect() {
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
        let position =
            wire.sent.iter().position(|sent| opcode_of(sent) == Some(Opcode::Reset as u8));
        if position.is_some_and(|position| position < datagram) {
            return assert!(datagram > 3, "the command came before the device's state was read");
        }
        assert_ends(&outcome, Effect::Done, "new boot id");
        assert_eq!(wire.welcome().boot_id.count, first.count + 1, "at datagram {datagram}");
    }
}

#[test]
fn a_command_that_was_held_back_is_void_after_the_next() {
    let mut wire = Wire::new(example(&[Service::Reset, Service::Heal]));
    let boot_id = wire.welcome().boot_id;
    wire.withhold(Opcode::Reset);
    let mut session = wire.open().0;
    assert!(block_on(session.execute(&mut wire, &[], Opcode::Reset, &())).is_err());
    assert_eq!(wire.run(&Operation::Heal(vec!["workload".into()])).effect, Effect::Done);
    wire.restore();
    wire.replay();
    assert_eq!(wire.welcome().boot_id, boot_id);
}

#[test]
fn what_the_image_does_not_offer_is_refused_by_the_device_itself() {
    for offered in [&[][..], &[Service::Heal]] {
        let mut wire = Wire::new(example(offered));
        assert_ends(&wire.run(&Operation::Reset), Effect::Refused, "does not offer reset");
        for opcode in [Opcode::Reset, Opcode::Erase, Opcode::Feed, Opcode::Begin, Opcode::Confirm] {
            let response = ask(&mut wire, &KEYS, |command| command.opcode = opcode as u8).unwrap();
            assert_eq!(response.result.error, CommandError::NotOffered as u8);
        }
    }
}

/// Sends a fresh command for the device's status, sealed after `change` has been applied.
fn ask(wire: &mut Wire, keys: &Keys, change: impl FnOnce(&mut Command)) -> Option<Response> {
    wire.wait(1);
    let welcome = wire.welcome();
    let mut command = Command {
        session: fastrand::u128(..).to_be_bytes(),
        number: 1.into(),
        opcode: Opcode::Status as u8,
        reserved: [0; _],
        sequence: 1.into(),
        timestamp_ns: welcome.now_ns,
        boot_id: welcome.boot_id,
        payload: [0; _],
    };
    change(&mut command);
    wire.send(keys.seal(command).sealed().as_bytes());
    let reply = block_on(wire.receive(wire.now + std::time::Duration::from_secs(1))).unwrap()?;
    Some(*KEYS.open::<Response>(&reply).unwrap())
}

#[test]
fn a_command_needs_the_key_this_boot_and_a_fresh_time() {
    let mut wire = Wire::new(example(&[Service::Reset]));
    wire.wait(1000);
    assert!(ask(&mut wire, &KEYS, |_| ()).is_some());
    assert!(ask(&mut wire, &Keys::new(&DeviceKey::new([8; _])), |_| ()).is_none());
    assert!(ask(&mut wire, &KEYS, |command| command.boot_id.count += 1).is_none());
    assert!(ask(&mut wire, &KEYS, |command| command.timestamp_ns = 1.into()).is_none());
    assert!(ask(&mut wire, &KEYS, |command| command.timestamp_ns = u64::MAX.into()).is_none());
}

#[test]
fn two_verifiers_bytes_never_mix() {
    let mut wire = Wire::new(example(&[Service::Heal]));
    let stage = |session: u8, sequence: u32| {
        move |command: &mut Command| {
            command.session = [session; _];
            command.opcode = Opcode::Stage as u8;
            command.sequence = sequence.into();
        }
    };
    let mut error = |change| ask(&mut wire, &KEYS, change).unwrap().result.error;
    let overtaken = CommandError::Overtaken as u8;
    let all = [stage(1, 1), stage(2, 1), stage(1, 1), stage(2, 2)];
    assert_eq!(all.map(&mut error), [0, overtaken, overtaken, 0]);

    // The second verifier has vanished in the middle of its work, and a third still gets through.
    wire.device.flip("workload", CODE).unwrap();
    assert_eq!(wire.run(&Operation::Heal(Vec::new())).effect, Effect::Done);
}

#[test]
fn no_command_that_the_key_can_make_changes_what_runs() {
    let [first, second] = [1, 2].map(good);
    let mut wire = Wire::with_card(&first);
    let mut rng = fastrand::Rng::with_seed(1);
    // Mutate the commands of a real update only a little, so that most get past the first check.
    wire.withhold(Opcode::Activate);
    wire.run(&update_to(&good(3)));
    wire.run(&patch_to(&first, &second));
    wire.restore();
    let real = Vec::from_iter(wire.sent.iter().filter_map(|sent| hydra_tests::command_in(sent)));
    let mut sequence = 1.into();
    let mut errors = std::collections::BTreeSet::new();
    for _ in 0..20_000 {
        let opcode = rng.u8(..19);
        let model =
            rng.choice(Vec::from_iter(real.iter().filter(|command| command.opcode == opcode)));
        let response = ask(&mut wire, &KEYS, |command| {
            command.payload = model.map_or(command.payload, |model| model.payload);
            for _ in 0..rng.u8(..3) {
                let at = rng.usize(..command.payload.len()) >> rng.u8(..6);
                command.payload[at] = rng.choice([0, 1, 0x7f, 0xff]).unwrap();
            }
            // Leave confirmations out: a key holder may rightly confirm a signed release on trial.
            let opcode =
                if opcode == Opcode::Confirm as u8 { Opcode::Reject as u8 } else { opcode };
            command.opcode = opcode;
            command.sequence = sequence;
        });
        if let Some(response) = response {
            sequence = response.result.sequence;
            errors.insert(response.result.error);
        }
    }
    assert!(errors.len() > 8, "{errors:?}");
    wire.wait(1000);
    assert!(wire.is_trusted_as(&first.reference));
    assert_eq!(wire.run(&update_to(&second)).effect, Effect::Done);
}
