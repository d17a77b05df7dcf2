//! A program written against the first release's crates. It names all that they exported.
#![allow(deprecated)]

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use hydra_channel::{BOOT_ID_LABEL, Channel, DATAGRAM_BYTES, RING_BYTES, boot_id_words};
use hydra_manifest::Profile;
use hydra_protocol::Cause;
use hydra_sim::{Faults, Link, Server};
#[expect(unused_imports, reason = "that they exist is the test")]
use hydra_verifier::{
    Algorithm, Answer, Attestation, Device, Error, Examiner, Finding, Lock, Looks, OwnDigests,
    Pages, Platform, Query, Selection, Session, Transport, Verdict, exchange_id, greet, resolve,
    select,
};

#[test]
fn a_program_attests_through_the_verifier_crate() {
    let (folder, link) = (tempfile::tempdir().unwrap(), Link::new(Faults::default(), 1));
    let sim =
        Server::start(folder.path(), 0, crate::reference(), Profile::PRODUCTION, link).unwrap();
    let Device { address, platform, keys, reference } =
        Device::load(&folder.path().join("device.toml")).unwrap();
    assert_eq!(resolve(&address).unwrap(), [sim.address(0)]);
    let _ = Examiner { keys: &keys, platform, reference: &reference, own: &OwnDigests::NONE };
    let device = Device { address, platform, keys, reference: Arc::clone(&reference) };
    let attest = |query| device.attest(query, &mut Looks::default(), Duration::from_secs(120));

    let mut query = Query::new(select::regions(&reference, None, None).unwrap());
    assert!(select::left_out(&reference, query.selection).is_empty());
    assert_eq!(attest(query).unwrap().verdict().exit_code(), 0);

    sim.device(0).write("workload", &[0x1000_0000], 0).unwrap();
    let Attestation { finding, differences, .. } = attest(query).unwrap();
    let [Pages { pd, region, start, end, symbols, .. }] = &differences[..] else { panic!() };
    assert_eq!((finding, &pd[..], &region[..]), (Finding::Differs, "workload", "config"));
    assert_eq!((*start, *end, &symbols[0][..]), (0x1000_0000, 0x1000_1000, "LIMITS"));

    query.mac = Algorithm::Speck;
    let Finding::Refused(cause) = attest(query).unwrap().finding else { panic!() };
    assert!(!matches!(Cause::from_code(cause), None | Some(Cause::Busy)));
    query.selection = Selection::Range { region: 9, start: 0, end: 1 };
    assert!(matches!(attest(query), Err(Error::Query(_))));
}

#[test]
fn a_domain_passes_datagrams_through_the_channel_crate() {
    let ring = [const { AtomicU64::new(0) }; RING_BYTES / 8];
    let looped_back = Channel::new(&ring, &ring);
    assert!(looped_back.deliver(7, b"HY"));
    assert_eq!(looped_back.take_reply(&mut [0; DATAGRAM_BYTES]), Some((7, &b"HY"[..])));
    assert_eq!((BOOT_ID_LABEL, boot_id_words(1, [2, 3])), (1, [1_u64.to_be(), 2, 3]));
}
