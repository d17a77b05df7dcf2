//! Where keys lie in the guest's RAM.

use std::collections::BTreeSet;

use hydra_protocol::{Inspect, Nodes, Report};
use hydra_tests::{Dump, Secrets};
use hydra_verifier::Algorithm;
use miniz_oxide::deflate::compress_to_vec;

use crate::rig::*;

/// Returns each secret's name, with the domains that map a copy. The set is empty for a copy that
/// no domain maps.
fn holders<'a>(secrets: &Secrets, dump: &'a Dump) -> BTreeSet<(String, BTreeSet<&'a str>)> {
    secrets.plain_copies(dump).into_iter().map(|(name, at)| (name, dump.users(at))).collect()
}

fn is_per_request(name: &str) -> bool {
    ["measure", "shuffle", "fingerprint"].iter().any(|kind| name.starts_with(kind))
}

#[test]
#[ignore = "needs seL4"]
fn keys_stay_with_attest_and_those_of_a_request_are_wiped() {
    let device = boot_for_dumps(&Variant::small().build().unwrap(), Setup::default());
    let mut secrets = device.secrets();
    let mut probe = device.probe();
    let keys = device.keys();
    let dump = || device.qemu.settle().map(|()| device.dump()).unwrap();
    // Search for each request's keys before another datagram can overwrite them.
    let assert_wiped = |secrets: &Secrets| {
        let dump = dump();
        let found = holders(secrets, &dump);
        assert!(found.iter().all(|(name, _)| !is_per_request(name)), "{found:?}");
    };
    for mac in MACHINE.macs() {
        let mut query = whole_query(mac);
        query.shuffle = true;
        let request = probe.request(query, |_| ()).unwrap();
        secrets.derive(&format!("measure {mac} "), request.sealed().tag());
        secrets.derive("shuffle ", request.sealed().tag());
        let datagram = request.sealed().to_datagram();
        let reply = std::thread::scope(|scope| {
            let mut reply = None;
            let parked =
                device.qemu.park(2, 0, || reply = Some(scope.spawn(|| probe.exchange(&datagram))));
            // Without AES instructions, the cipher holds its key only in a form that is not
            // searched for.
            let has_aes = MACHINE.macs().contains(&Algorithm::Gmac);
            if matches!(mac, Algorithm::Gmac | Algorithm::Poly1305)
                || (has_aes && mac == Algorithm::AesCbc)
            {
                // During the measurement the search does find the keys, so their absence later is
                // meaningful.
                let dump = device.dump();
                let shuffle = has_aes.then(|| "shuffle".into());
                for name in [format!("measure {mac}")].iter().chain(&shuffle) {
                    let in_attest = (name.into(), ["attest"].into());
                    assert!(holders(&secrets, &dump).contains(&in_attest), "{name}");
                }
                assert_eq!(secrets.leaks(&dump), [].into());
            }
            parked.unwrap().release().unwrap();
            reply.unwrap().join().unwrap().unwrap()
        });
        assert!(keys.open::<Report>(&reply).is_some());
        assert_wiped(&secrets);
    }
    let inspect = keys.seal(Inspect {
        region: 2,
        level: 0,
        reserved: [0; _],
        parent: 0.into(),
        nonce: [1; _],
        padding: [0; _],
    });
    secrets.derive("fingerprint ", inspect.sealed().tag());
    let reply = probe.exchange(&inspect.sealed().to_datagram()).unwrap();
    assert!(keys.open::<Nodes>(&reply).is_some());
    assert_wiped(&secrets);

    // The lasting keys are all found, and nowhere but in attest: booting has left no copy.
    let last = dump();
    let found = holders(&secrets, &last);
    assert!(found.len() == 13, "{found:?}");
    assert!(found.iter().all(|(_, users)| *users == ["attest"].into()), "{found:?}");
    assert_eq!(secrets.leaks(&last), [].into());

    // As a control, plant the key across two pages and in a deflate stream. The repeated bytes make
    // the compressor encode the key instead of storing it.
    let deflated = compress_to_vec(&[&[b'x'; 500][..], &device.key()].concat(), 9);
    assert!(!deflated.windows(16).any(|bytes| *bytes == device.key()[..16]));
    let [plain, packed] =
        [last.spaces["workload"][&TABLES] + 4093, last.spaces["net"][&0x1020_f000] + 3001];
    device.qemu.poke(plain, &device.key()[..3]).unwrap();
    device.qemu.poke(last.spaces["workload"][&(TABLES + 4096)], &device.key()[3..]).unwrap();
    device.qemu.poke(packed, &deflated).unwrap();
    let leaks = secrets.leaks(&dump());
    for planted in [("device key".into(), plain), ("deflated device key".into(), packed)] {
        assert!(leaks.contains(&planted), "{planted:x?} is not among {leaks:x?}");
    }
}
