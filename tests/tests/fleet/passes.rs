//! Full passes with a quick MAC.

use std::sync::{Arc, Mutex};

use hydra_files::Reference;
use hydra_protocol::{Algorithm, Report, Sealed};
use hydra_sim::{Faults, Release, example_release};
use hydra_tests::{Relay, poll};
use serde_json::json;

use crate::rig::*;

/// The MAC of each report that read all memory, which it hands to `then`.
fn spy(
    rig: &Rig,
    mut then: impl FnMut(Algorithm) + Send + 'static,
) -> (Relay, Arc<Mutex<Vec<Algorithm>>>) {
    let macs = Arc::<Mutex<Vec<_>>>::default();
    let seen = macs.clone();
    let relay = Relay::through(rig.sim.address(0), move |datagram| {
        if let Some(report) =
            Sealed::<Report>::peek(datagram).filter(|report| report.bytes >= 35 * 4096)
        {
            let mac = Algorithm::from_code(report.mac).unwrap();
            then(mac);
            seen.lock().unwrap().push(mac);
        }
        vec![datagram.to_vec()]
    });
    let relay = relay.unwrap();
    rig.ok(&format!("device set {A} --address {}", relay.address()));
    (relay, macs)
}

#[test]
fn a_full_pass_uses_the_quickest_mac_that_the_release_offers_unless_told_otherwise() {
    let usual = example_release(32, 0);
    let rehash = Algorithm::HmacSha256;
    let first_release = Reference::new(Default::default(), usual.regions().into());
    for (reference, options, mac) in [
        (usual.clone(), &[][..], Algorithm::Gmac),
        (usual.clone().with_macs([Algorithm::Poly1305, rehash]), &[], Algorithm::Poly1305),
        (usual.clone(), &["--mac", "poly1305"], Algorithm::Poly1305),
        (usual, &["--mac", "hmac-sha256"], rehash),
        (first_release, &[], rehash),
    ] {
        let rig = Rig::of(1, vec![Release::shared(reference)], Faults::default()).enrolled();
        let (_relay, macs) = spy(&rig, |_| ());
        let watcher = rig.watch(options);
        rig.wait(A, "matches");
        // A first verdict has the device make its trees afresh, which takes their own hash.
        assert_eq!(std::mem::take(&mut *macs.lock().unwrap())[0], rehash);
        let before = rig.show(A)["last_full_pass"].clone();
        poll(|| Ok(rig.recheck(A)["last_full_pass"] != before)).unwrap();
        assert!(macs.lock().unwrap().iter().all(|used| *used == mac), "{macs:?}");
        assert_eq!(watcher.metric("hydra_quick_pass_seconds_count").unwrap() > 0.0, mac != rehash);

        rig.sim.device(0).flip("workload", CODE).unwrap();
        assert_eq!(
            column(&rig.recheck(A)["findings"][0]["pages"], "start"),
            json!([CODE & !0xfff])
        );
    }
}

#[test]
fn quick_passes_come_on_schedule() {
    let rig = Rig::new(1);
    let (_relay, macs) = spy(&rig, |_| ());
    let _watcher = rig.watch(&["--full-pass", "1s"]);
    poll(|| Ok(macs.lock().unwrap().iter().filter(|mac| **mac == Algorithm::Gmac).count() >= 3))
        .unwrap();
    assert_eq!(rig.events(A), ["enrolled", "edited", "trusted"]);
}

#[test]
fn a_change_that_only_the_quick_pass_saw_is_a_finding() {
    let rig = Arc::new(Rig::new(1));
    let same = Arc::downgrade(&rig);
    let (_relay, _) = spy(&rig, move |mac| {
        if mac == Algorithm::Gmac {
            same.upgrade().unwrap().sim.device(0).flip("workload", CODE).unwrap();
        }
    });
    let _watcher = rig.watch(&["--period", "30m"]);
    rig.wait(A, "matches");
    rig.sim.device(0).flip("workload", CODE).unwrap();
    let status = rig.recheck(A);
    assert_eq!(
        (&status["verdict"], &status["findings"][0]["rough"]),
        (&json!("compromised"), &json!(true))
    );
}
