//! Check-ins, honest and forged.

use hydra_identity::id_field;
use hydra_protocol::{Hello, Request, Sealed, check_in};
use hydra_tests::{receive, udp_socket};

use crate::rig::*;

fn forged(id: &str) -> Vec<u8> {
    check_in(&id_field(id).unwrap()).into()
}

#[test]
fn a_device_without_an_address_is_followed_from_check_in_to_check_in() {
    let rig = Rig::new(1);
    rig.ok(&format!("device set {A} --no-address"));
    let watcher = rig.watch(&["--period", "30m"]);
    assert_eq!(rig.wait(A, "no_answer")["reason"], "it has no address, and has not checked in");
    for _ in 0..2 {
        rig.sim.relocate(0).unwrap();
        rig.sim.check_in(0, watcher.udp).unwrap();
        let address = rig.sim.address(0).to_string();
        let status = rig.until(&["device", "show", A], |status| status["address"] == address);
        assert_eq!(status.unwrap()["verdict"], "trusted");
    }
    assert_eq!(rig.events(A).iter().filter(|event| *event == "address").count(), 2);
    drop(watcher);
    let _watcher = rig.watch_until_trusted(&[]);
}

#[test]
fn an_address_changes_only_after_a_fresh_report_from_it() {
    let rig = Rig::new(1);
    rig.ok(&format!("device set {A} --no-address"));
    let watcher = rig.watch(&[]);
    rig.wait(A, "no_answer");
    rig.sim.check_in(0, watcher.udp).unwrap();
    let address = rig.wait(A, "matches")["address"].clone();

    // The forger gets one hello for its check-in, and has the real device answer it.
    let forger = udp_socket().unwrap();
    let other = udp_socket().unwrap();
    forger.send_to(&forged("nobody"), watcher.udp).unwrap();
    forger.send_to(&forged(A), watcher.udp).unwrap();
    let hello = receive(&forger).unwrap();
    assert!(Sealed::<Hello>::peek(&hello).is_some() && hello.len() == forged(A).len());
    forger.send_to(&hello, rig.sim.address(0)).unwrap();
    let welcome = receive(&forger).unwrap();
    other.send_to(&welcome, watcher.udp).unwrap();
    forger.send_to(&welcome, watcher.udp).unwrap();
    while Sealed::<Request>::peek(&receive(&forger).unwrap()).is_none() {}

    more_attempts(&watcher, 3);
    let status = rig.recheck(A);
    assert_eq!((&status["address"], status["verdict"].as_str()), (&address, Some("trusted")));
    other.set_nonblocking(true).unwrap();
    assert!(other.recv(&mut [0]).is_err(), "a welcome counts only from where the check-in came");
}

#[test]
fn a_device_that_has_left_its_enrolled_address_is_found_by_its_check_in() {
    let rig = Rig::new(1);
    let dead = udp_socket().unwrap();
    rig.ok(&format!("device set {A} --address {}", dead.local_addr().unwrap()));
    let watcher = rig.watch(&SHORT_TIMEOUT);
    rig.wait(A, "no_answer");
    rig.sim.check_in(0, watcher.udp).unwrap();
    assert_eq!(rig.wait(A, "matches")["address"], rig.sim.address(0).to_string());

    rig.ok(&format!("device set {A} --address localhost:{}", rig.sim.address(0).port()));
    wait_until(|| rig.recheck(A)["verdict"] == "trusted");
}

#[test]
fn a_device_that_checks_in_on_an_unknown_release_stays_explained_as_that() {
    let rig = Rig::new(1);
    rig.ok(&format!("device set {A} --no-address"));
    rig.update(0, 1);
    let watcher = rig.watch(&[]);
    rig.wait(A, "no_answer");
    rig.sim.check_in(0, watcher.udp).unwrap();
    rig.wait(A, "unknown_release");
    let status = rig.recheck(A);
    assert!(status["cause"] == "unknown_release" && status["address"].is_null(), "{status}");
    rig.ok("reference add v1.bin --group default");
    assert_eq!(rig.wait(A, "matches")["address"], rig.sim.address(0).to_string());
}
