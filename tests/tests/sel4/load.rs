//! Floods and long runs. `make soak` sets `HYDRA_SOAK` for their full length, and shows the figures.

use std::net::UdpSocket;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use hydra_protocol::{Hello, Report};
use hydra_tests::{COUNTING, udp_socket};
use hydra_verifier::{Algorithm, Lock, Verdict, WriteCursor};

use crate::rig::*;

const DATAGRAMS_A_SECOND: f64 = 10_000.0;

/// Sends junk, forgeries and replays in turn until `stop`, and returns how many.
fn flood(socket: &UdpSocket, captured: &[Vec<u8>], stop: &AtomicBool) -> usize {
    let start = Instant::now();
    let mut rng = fastrand::Rng::with_seed(0);
    let mut sent = 0;
    while !stop.load(Relaxed) && start.elapsed() < 15 * TIMEOUT {
        while (sent as f64) < start.elapsed().as_secs_f64() * DATAGRAMS_A_SECOND {
            let mut datagram = rng.choice(captured).unwrap().clone();
            match sent % 3 {
                0 => datagram = (0..rng.usize(..1400)).map(|_| rng.u8(..)).collect(),
                1 => *datagram.last_mut().unwrap() ^= rng.u8(1..),
                _ => {}
            }
            let _ = socket.send(&datagram);
            sent += 1;
        }
        thread::sleep(Duration::from_millis(1));
    }
    sent
}

#[test]
#[ignore = "needs seL4"]
fn under_a_flood_no_deadline_is_missed_and_a_verifier_gets_its_verdict() {
    // The device's clock counts its instructions, so the host's delays are not its missed ticks.
    let device = boot_for_dumps(&SHIPPED, Setup::default().with(COUNTING));
    let verifier = device.qemu.device().unwrap();
    let mut probe = device.probe();
    let socket = udp_socket().unwrap();
    socket.connect(device.qemu.address()).unwrap();
    let mut sent = 0;
    let mut flooded = Duration::ZERO;
    let mut slowest = Duration::ZERO;
    let [first_tick, missed_before, _] = device.telemetry();

    let rounds = short_or_long(2, 20);
    let verdicts = short_or_long(4, 20);
    for expected in [Verdict::Trusted, Verdict::Compromised].into_iter().cycle().take(rounds) {
        // A request that is still fresh costs attest the most: its tag is checked.
        let request = probe.request(config_query(), |_| ()).unwrap();
        probe.ask::<Report>(&request).unwrap();
        let hello = verifier.keys.seal(Hello::new([1; _]));
        let captured =
            [request.sealed().to_datagram(), hello.sealed().to_datagram()].map(|d| d.to_vec());

        let stop = AtomicBool::new(false);
        let start = Instant::now();
        let found: Vec<_> = thread::scope(|scope| {
            let flood = scope.spawn(|| flood(&socket, &captured, &stop));
            let attest = |_| {
                let start = Instant::now();
                let query = whole_query(Algorithm::HmacSha256);
                let attestation = verifier.attest(query, &mut WriteCursor::default(), TIMEOUT);
                slowest = slowest.max(start.elapsed());
                attestation.map(|attestation| attestation.verdict()).ok()
            };
            let found = (0..verdicts).map(attest).collect();
            stop.store(true, Relaxed);
            sent += flood.join().unwrap();
            found
        });
        flooded += start.elapsed();
        assert_eq!(found, vec![Some(expected); verdicts]);
        // The probe sends nothing twice, so the backlog must be gone first.
        assert_eq!(device.attest(&[])["crashes"]["count"], 0);
        device.flip(TABLES + 100);
    }

    let [last_tick, missed, _] = device.telemetry();
    let ticks = last_tick - first_tick;
    let all = rounds * verdicts;
    println!(
        "{sent} datagrams in {flooded:.1?}, {ticks} ticks, {all} verdicts, the slowest in {slowest:.1?}"
    );
    let dump = device.dump();
    let [by_net, by_attest] = [0x1020_0000, 0x1040_0000]
        .map(|ring| u64::from_le_bytes(dump.page(dump.spaces["net"][&ring]).as_chunks().0[1]));
    println!("net took {by_net} of them from its ring, and attest {by_attest}");
    assert!(by_attest > 500, "the flood did not reach the device");
    assert_eq!(missed, missed_before);
}

#[test]
#[ignore = "needs seL4"]
fn attestations_in_a_row_give_no_wrong_verdict() {
    let device = boot(&Variant::small().build().unwrap());
    let verifier = device.qemu.device().unwrap();
    let mut rng = fastrand::Rng::with_seed(0);
    let mut cursor = WriteCursor::default();
    let count = short_or_long(300, 10_000);
    let mut changed = None;
    let mut caught = 0;
    let start = Instant::now();
    for number in 0..count {
        if rng.u8(..10) == 0 {
            let address = changed.unwrap_or(CONFIG + rng.u64(8..4096));
            device.flip(address);
            changed = changed.xor(Some(address));
        }
        let mut query = whole_query(rng.choice(MACHINE.macs()).unwrap());
        query.lock = *rng.choice(Lock::ALL).unwrap();
        query.shuffle = rng.bool();
        // The debugger's writes are not tracked, so an incremental run must trust no old digest.
        query.incremental = rng.bool().then_some(0);
        query.incremental = query.incremental.filter(|_| query.check().is_ok());
        let verdict = verifier.attest(query, &mut cursor, TIMEOUT).unwrap().verdict();
        let expected = if changed.is_some() { Verdict::Compromised } else { Verdict::Trusted };
        assert_eq!(verdict, expected, "{number}: {query:?}");
        caught += usize::from(changed.is_some());
    }
    println!("{count} attestations in {:.1?}, {caught} of them of changed memory", start.elapsed());
    assert!(0 < caught && caught < count);
}
