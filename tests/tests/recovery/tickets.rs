//! The watchdog that only a verifier feeds. A ticket lasts an hour.

use hydra_protocol::Service;

use crate::rig::*;

fn boots(wire: &mut Wire) -> u64 {
    wire.welcome().boot_id.count.get()
}

#[test]
fn tickets_put_the_reset_off_and_replayed_ones_do_not() {
    let mut wire = Wire::new(example(&[Service::Watchdog]));
    for _ in 0..3 {
        wire.wait(3000);
        assert_ends(&wire.run(&Operation::Feed), Effect::Done, "runs for 3599 seconds more");
    }
    for _ in 0..7 {
        wire.replay();
        wire.wait(500);
    }
    assert_eq!(boots(&mut wire), 1);
    wire.wait(100);
    assert_eq!(boots(&mut wire), 2);
}

#[test]
fn an_infected_device_gets_no_ticket_and_ends_clean() {
    let reference = example(&[Service::Watchdog]);
    let mut wire = Wire::new(reference.clone());
    wire.wait(3000);
    wire.device.flip("workload", CODE).unwrap();
    assert_eq!(wire.run(&Operation::Feed).effect, Effect::Compromised);
    wire.wait(600);
    assert!(boots(&mut wire) == 2 && wire.is_trusted_as(&reference));
}

#[test]
fn a_device_with_a_restored_write_gets_no_ticket() {
    let mut wire = Wire::new(example(&[Service::Watchdog]));
    wire.wait(3000);
    wire.device.write("workload", &[TABLES; 2], 0).unwrap();
    assert_eq!(wire.run(&Operation::Feed).effect, Effect::Inconclusive);
    wire.wait(600);
    assert_eq!(boots(&mut wire), 2);
}

#[test]
fn without_the_service_silence_resets_nothing() {
    let mut wire = Wire::new(example(&[Service::Reset]));
    wire.wait(80_000);
    assert_eq!(boots(&mut wire), 1);
}
