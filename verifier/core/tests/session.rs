//! Tests `Session` against the real attester, on a seeded network and a simulated clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hydra_manifest::Profile;
use hydra_protocol::{DeviceKey, Keys, Nonce};
use hydra_sim::{Faults, Link};
use hydra_verifier_core::{Device, Platform, Query, Session, Verdict, select};

fn nonce() -> Nonce {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    u128::from(COUNT.fetch_add(1, Ordering::Relaxed)).to_be_bytes()
}

fn pair() -> (Device, hydra_sim::Device, Query) {
    let key = DeviceKey::new([4; 32]);
    let reference = Arc::new(hydra_sim::example_reference(1));
    let selection = select::regions(&reference, None, None).unwrap();
    let simulated =
        hydra_sim::Device::new(key.clone(), reference.clone(), Profile::RESEARCH, [5; 16]);
    let address = "unused".parse().unwrap();
    let keys = Keys::new(&key);
    let device = Device { address, platform: Platform::Simulator, keys, reference };
    (device, simulated, Query::new(selection))
}

/// Runs a session to its end, and returns the verdict and the report's sequence number.
fn finish(
    device: &Device,
    session: &mut Session,
    simulated: &mut hydra_sim::Device,
    link: &mut Link,
    start: Duration,
) -> (Verdict, u64) {
    let mut now = start;
    while now < start + Duration::from_secs(300) {
        let sent: Vec<_> = session.transmit(now).iter().flat_map(|d| link.carry(d)).collect();
        let replies =
            sent.iter().filter_map(|datagram| simulated.handle(datagram, now.as_nanos() as u64));
        for reply in replies.flat_map(|reply| link.carry(&reply)) {
            if let Some(answer) = session.receive(&reply) {
                let attestation = device.appraise(session, &answer);
                return (
                    attestation.verdict(),
                    attestation.report.unwrap().attestation_number.get(),
                );
            }
        }
        now = now.max(session.due());
    }
    panic!("no answer");
}

#[test]
fn a_hostile_network_never_changes_a_verdict() {
    for seed in 0..100 {
        let (device, mut simulated, query) = pair();
        // All rounds share one link, so that it replays datagrams from the opposite verdict.
        let mut link = Link::new(Faults { loss: 30, damage: 20, replay: 70 }, seed);
        for expected in [Verdict::Trusted, Verdict::Compromised].repeat(4) {
            let mut session = Session::new(&device.keys, query, nonce);
            let (verdict, _) =
                finish(&device, &mut session, &mut simulated, &mut link, Duration::ZERO);
            assert_eq!(verdict, expected, "seed {seed}");
            simulated.flip("workload", 0x20_0000).unwrap();
        }
    }
}

/// Returns a session that has been welcomed at time zero and has yet to send its request.
fn greeted<'a>(device: &'a Device, simulated: &mut hydra_sim::Device, query: Query) -> Session<'a> {
    let mut session = Session::new(&device.keys, query, nonce);
    let welcome = simulated.handle(&session.transmit(Duration::ZERO)[0], 0).unwrap();
    assert_eq!(session.receive(&welcome), None);
    session
}

#[test]
fn it_starts_over_after_a_reboot_or_an_outage() {
    for reboot in [true, false] {
        let (device, mut simulated, query) = pair();
        let mut session = greeted(&device, &mut simulated, query);
        let start = Duration::from_secs(if reboot { 0 } else { 60 });
        if reboot {
            simulated.reboot();
        }
        let mut link = Link::new(Faults::default(), 0);
        let result = finish(&device, &mut session, &mut simulated, &mut link, start);
        assert_eq!(result, (Verdict::Trusted, 1));
    }
}

#[test]
fn lost_reports_cause_no_second_measurement() {
    let (device, mut simulated, query) = pair();
    let mut session = greeted(&device, &mut simulated, query);
    for _ in 0..12 {
        let now = session.due();
        for datagram in session.transmit(now) {
            let reply = simulated.handle(&datagram, now.as_nanos() as u64).unwrap();
            if reply.len() == datagram.len() {
                assert_eq!(session.receive(&reply), None, "only welcomes get through");
            }
        }
    }
    let mut link = Link::new(Faults::default(), 0);
    let now = session.due();
    let result = finish(&device, &mut session, &mut simulated, &mut link, now);
    assert_eq!(result, (Verdict::Trusted, 1));
}

#[test]
fn a_report_with_a_bad_tag_is_noise_and_the_real_one_still_counts() {
    let (device, mut simulated, query) = pair();
    let mut session = greeted(&device, &mut simulated, query);
    let report = simulated.handle(&session.transmit(Duration::ZERO)[0], 1).unwrap();
    for index in 0..report.len() {
        let mut forged = report.clone();
        forged[index] ^= 1;
        assert_eq!(session.receive(&forged), None);
    }
    let answer = session.receive(&report).unwrap();
    assert_eq!(device.appraise(&session, &answer).verdict(), Verdict::Trusted);
}
