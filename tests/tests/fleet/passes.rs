//! Full passes with a quick MAC.

use std::sync::{Arc, Mutex};

use hydra_protocol::{Algorithm, Report, Sealed};
use hydra_tests::Relay;

use crate::rig::*;

/// Records the MAC of each full pass's report on its way to the watcher, and passes it to `then`.
fn spy(
    rig: &Rig,
    mut then: impl FnMut(Algorithm) + Send + 'static,
) -> (Relay, Arc<Mutex<Vec<Algorithm>>>) {
    let macs = Arc::<Mutex<Vec<_>>>::default();
    let seen = macs.clone();
    let relay = rig.filter(0, move |datagram| {
        if let Some(report) =
            Sealed::<Report>::peek(datagram).filter(|report| report.bytes >= 35 * 4096)
        {
            let mac = Algorithm::from_code(report.mac).unwrap();
            then(mac);
            seen.lock().unwrap().push(mac);
        }
        true
    });
    (relay, macs)
}

#[test]
fn a_full_pass_uses_the_quickest_mac_that_the_release_offers_unless_told_otherwise() {
    let usual = example_release(32, 0);
    let rehash = Algorithm::HmacSha256;
    let without_mac_list = Reference::new(Default::default(), usual.regions().into());
    for (reference, options, mac) in [
        (usual.clone(), &[][..], Algorithm::Gmac),
        (usual.clone().with_macs([Algorithm::Poly1305, rehash]), &[], Algorithm::Poly1305),
        (usual.clone(), &["--mac", "poly1305"], Algorithm::Poly1305),
        (usual, &["--mac", "hmac-sha256"], rehash),
        (without_mac_list, &[], rehash),
    ] {
        let rig = Rig::running(1, reference);
        let (_relay, macs) = spy(&rig, |_| ());
        let watcher = rig.watch_until_trusted(options);
        // For a first verdict the device rebuilds its hash trees, which always takes HMAC-SHA-256.
        assert_eq!(std::mem::take(&mut *macs.lock().unwrap())[0], rehash);
        let before = rig.show(A)["last_full_pass"].clone();
        wait_until(|| rig.recheck(A)["last_full_pass"] != before);
        assert!(macs.lock().unwrap().iter().all(|used| *used == mac), "{macs:?}");
        assert_eq!(watcher.metric("hydra_quick_pass_seconds_count").unwrap() > 0.0, mac != rehash);

        rig.flip(0, CODE);
        let status = rig.recheck(A);
        assert_eq!(column(&status["findings"][0]["pages"], "start"), json!([CODE & !0xfff]));
    }
}

#[test]
fn quick_passes_come_on_schedule() {
    let rig = Rig::new(1);
    let (_relay, macs) = spy(&rig, |_| ());
    let _watcher = rig.watch(&["--full-pass", "1s"]);
    wait_until(|| macs.lock().unwrap().iter().filter(|mac| **mac == Algorithm::Gmac).count() >= 3);
    assert_eq!(rig.events(A), ["enrolled", "edited", "trusted"]);
}

#[test]
fn a_change_that_only_the_quick_pass_saw_is_a_finding() {
    let rig = Arc::new(Rig::new(1));
    let same = Arc::downgrade(&rig);
    let (_relay, _) = spy(&rig, move |mac| {
        if mac == Algorithm::Gmac {
            same.upgrade().unwrap().flip(0, CODE);
        }
    });
    let _watcher = rig.watch_until_trusted(&["--period", "30m"]);
    rig.flip(0, CODE);
    let status = rig.recheck(A);
    assert_eq!(status["verdict"], "compromised");
    assert_eq!(status["findings"][0]["rough"], true);
}
