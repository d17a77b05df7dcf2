//! Tests that the device keeps the protocol's rules.

use hydra_attest::{Attester, Buffer, Machine, REMEMBERED, nodes_for};
use hydra_freshness::WINDOW_NS;
use hydra_locking::{Call, Page, Port, Reply, Source};
use hydra_manifest::{List, Profile, Region, Targets};
use hydra_protocol::*;
use hydra_tree::Node;
use zerocopy::FromZeros;

const START: u64 = 0x20_0000;
const PAGES: usize = 20;
const BOOT: BootId = BootId { count: zerocopy::U64::new(5), salt: [6; 16] };

/// A machine with one region that nothing can write, so that its locker has nothing to do.
struct Fake {
    now_ns: u64,
    memory: Vec<u8>,
    reads: usize,
}

impl Port for Fake {
    fn call(&mut self, call: Call) -> Reply {
        match call {
            Call::Finish => {
                Reply::Ended(Consistency { status: Status::Complete as u8, ..Default::default() })
            }
            _ => Reply::Done,
        }
    }

    fn read(&mut self, _: Source, first_page: usize, pages: &mut [Page]) {
        self.reads += 1;
        pages.copy_from_slice(&self.memory.as_chunks().0[first_page..][..pages.len()]);
    }
}

impl Machine for Fake {
    const PLATFORM: Platform = Platform::Simulator;

    fn now_ns(&self) -> u64 {
        self.now_ns
    }

    fn health(&mut self) -> Health {
        Health::default()
    }
}

struct Bench {
    attester: Attester<Targets, Vec<Node>>,
    machine: Fake,
    keys: Keys,
    nonces: u128,
}

impl Bench {
    fn new(profile: Profile, boot_id: Option<BootId>) -> Self {
        let size = (PAGES * PAGE) as u64;
        let frame_size = (PAGE as u32).into();
        let regions =
            [Region { start: START.into(), size: size.into(), frame_size, ..Region::new_zeroed() }];
        let targets = Targets {
            unlocked: 0.into(),
            stack_bottom: 0.into(),
            release: [3; 16],
            profile,
            regions: List::new(&regions).unwrap(),
            ..Targets::new_zeroed()
        };
        let key = DeviceKey::new([1; 32]);
        let memory = (0..size).map(|n| (n % 251) as u8).collect();
        let nodes = vec![Node::default(); nodes_for(&regions)];
        Self {
            attester: Attester::new(&key, boot_id, targets, nodes),
            machine: Fake { now_ns: 2 * WINDOW_NS, memory, reads: 0 },
            keys: Keys::new(&key),
            nonces: 0,
        }
    }

    fn research() -> Self {
        Self::new(Profile::RESEARCH, Some(BOOT))
    }

    /// Returns a fresh request for the whole region, sealed after `change` has edited it.
    fn request(&mut self, change: impl FnOnce(&mut Request)) -> Authentic<Request> {
        self.nonces += 1;
        self.machine.now_ns += 1;
        let selection = Selection::Regions(RegionSet(1));
        let query = Query::new(selection);
        let mut request = Request::new(query, BOOT, self.machine.now_ns, self.nonces.to_be_bytes());
        change(&mut request);
        self.keys.seal(request)
    }

    fn send<M: Message>(&mut self, message: &Authentic<M>) -> Option<Datagram> {
        self.attester
            .handle(&message.sealed().to_datagram(), &mut self.machine, &mut { Buffer::NEW })
    }

    fn ask<M: Message, Reply: Message>(&mut self, message: &Authentic<M>) -> Reply {
        let reply = self.send(message).expect("a reply");
        *self.keys.open::<Reply>(&reply).expect("a reply of this type")
    }

    fn report(&mut self, change: impl FnOnce(&mut Request)) -> Report {
        let request = self.request(change);
        self.ask(&request)
    }

    fn refusal(&mut self, change: impl FnOnce(&mut Request)) -> Option<RefusalCause> {
        let request = self.request(change);
        let refusal: Refusal = self.ask(&request);
        assert_eq!(&refusal.request, request.sealed().tag());
        RefusalCause::from_code(refusal.cause)
    }
}

fn range(start: u64, end: u64) -> impl FnOnce(&mut Request) {
    move |request| {
        request.scope = 2;
        request.selection = [start.into(), end.into()];
    }
}

#[test]
fn a_welcome_answers_its_hello_and_is_no_larger() {
    let mut bench = Bench::research();
    let hello = bench.keys.seal(Hello::new([9; 16]));
    let welcome: Welcome = bench.ask(&hello);
    assert_eq!((welcome.nonce, welcome.boot_id, welcome.cause), ([9; 16], BOOT, 0));
    assert_eq!((welcome.now_ns.get(), welcome.oldest_ns.get()), (2 * WINDOW_NS, WINDOW_NS));
    assert_eq!(bench.send(&hello).unwrap().len(), hello.sealed().to_datagram().len());
    assert_eq!(bench.ask::<_, Welcome>(&hello), welcome, "a replay changes nothing");
}

#[test]
fn a_range_is_measured_to_the_byte_wherever_it_lies() {
    let mut bench = Bench::research();
    let edges = [0, 1, PAGE - 1, PAGE, PAGE + 1, 16 * PAGE, 17 * PAGE + 7, PAGES * PAGE];
    for (start, end) in edges.iter().flat_map(|a| edges.map(|b| (*a, b))).filter(|(a, b)| a < b) {
        let request = bench.request(range(START + start as u64, START + end as u64));
        let report: Report = bench.ask(&request);
        let bytes = (end - start) as u64;
        let mut expected = bench.keys.measurement(&request, Algorithm::HmacSha256, bytes);
        expected.update(&bench.machine.memory[start..end]);
        assert_eq!((report.measurement, report.bytes.get()), (expected.finish(), bytes));
    }
}

#[test]
fn stale_future_and_wrong_boot_requests_get_silence() {
    let mut bench = Bench::research();
    let changes: [fn(&mut Request); 4] = [
        |request| request.timestamp_ns -= WINDOW_NS + 1,
        |request| request.timestamp_ns += 1,
        |request| request.boot_id.count += 1,
        |request| request.boot_id.salt[15] ^= 1,
    ];
    for change in changes {
        let request = bench.request(change);
        assert_eq!(bench.send(&request), None);
    }
    assert_eq!(bench.machine.reads, 0);
}

#[test]
fn forgeries_change_no_state() {
    let mut bench = Bench::new(Profile::PRODUCTION, Some(BOOT));
    let honest = bench.request(|_| ());
    for index in 0..size_of::<Sealed<Request>>() {
        let mut forged = bench.request(|_| ()).sealed().to_datagram();
        forged[index] ^= 1;
        assert_eq!(bench.attester.handle(&forged, &mut bench.machine, &mut { Buffer::NEW }), None);
    }
    assert_eq!(bench.ask::<_, Report>(&honest).attestation_number, 1);
}

#[test]
fn a_retransmission_gets_the_stored_reply_until_it_is_forgotten_and_then_nothing() {
    let mut bench = Bench::research();
    let first = bench.request(|_| ());
    let reply = bench.send(&first).unwrap();
    bench.machine.memory[0] ^= 1;
    for _ in 0..REMEMBERED {
        let reads = bench.machine.reads;
        assert_eq!(bench.send(&first).as_ref(), Some(&reply));
        assert_eq!(bench.machine.reads, reads);
        bench.report(|_| ());
    }
    assert_eq!(bench.send(&first), None);
}

#[test]
fn two_verifiers_may_overtake_each_other() {
    let mut bench = Bench::research();
    let early = bench.request(|_| ());
    let late = bench.request(|_| ());
    assert_eq!([late, early].map(|r| bench.ask::<_, Report>(&r).attestation_number.get()), [1, 2]);
}

#[test]
fn the_devices_own_replies_are_ignored() {
    let mut bench = Bench::research();
    let requests = [bench.request(|_| ()), bench.request(|request| request.mac = 0)];
    let hello = bench.keys.seal(Hello::new([0; 16]));
    for reply in [bench.send(&requests[0]), bench.send(&requests[1]), bench.send(&hello)] {
        let reply = reply.unwrap();
        assert_eq!(bench.attester.handle(&reply, &mut bench.machine, &mut { Buffer::NEW }), None);
    }
}

#[test]
fn each_refusal_names_its_cause() {
    let mut bench = Bench::new(Profile::PRODUCTION, Some(BOOT));
    assert_eq!(bench.refusal(|r| r.mac = 99), Some(RefusalCause::Unsupported));
    assert_eq!(bench.refusal(|r| r.lock = 99), Some(RefusalCause::Unsupported));
    assert_eq!(bench.refusal(|r| r.scope = 99), Some(RefusalCause::Unsupported));
    assert_eq!(bench.refusal(|r| r.reserved[0] = 1), Some(RefusalCause::Unsupported));
    assert_eq!(bench.refusal(|r| r.mac = Algorithm::Speck as u8), Some(RefusalCause::MacForbidden));
    assert_eq!(bench.refusal(|r| r.options = 4), Some(RefusalCause::Unsupported));
    assert_eq!(bench.refusal(|r| r.hold_ms = 1.into()), Some(RefusalCause::Unsupported));
    assert_eq!(bench.refusal(|r| r.lock = Lock::Atomic as u8), Some(RefusalCause::LockForbidden));
    assert_eq!(bench.refusal(|r| r.selection[1] = 3.into()), Some(RefusalCause::UnknownRegion));
    assert_eq!(bench.refusal(range(START, START)), Some(RefusalCause::BadRange));
    assert_eq!(bench.refusal(range(START, u64::MAX)), Some(RefusalCause::BadRange));
    assert_eq!(bench.machine.reads, 0);
}

#[test]
fn a_rate_limited_request_stays_refused_when_replayed_later() {
    let mut bench = Bench::new(Profile::PRODUCTION, Some(BOOT));
    for _ in 0..Profile::PRODUCTION.burst.get() {
        bench.report(|_| ());
    }
    let excess = bench.request(|_| ());
    assert_eq!(bench.ask::<_, Refusal>(&excess).cause, RefusalCause::RateLimited as u8);
    bench.machine.now_ns += Profile::PRODUCTION.interval_ns.get();
    assert_eq!(bench.ask::<_, Refusal>(&excess).cause, RefusalCause::RateLimited as u8);
    bench.report(|_| ());
}

#[test]
fn without_a_boot_id_it_says_so_and_measures_nothing() {
    let mut bench = Bench::new(Profile::RESEARCH, None);
    let welcome: Welcome = bench.ask(&bench.keys.seal(Hello::new([0; 16])));
    assert_eq!(welcome.cause, RefusalCause::NoBootId as u8);
    let request = bench.request(|request| request.boot_id = welcome.boot_id);
    assert_eq!(bench.send(&request), None);
}

#[test]
fn a_digest_is_used_until_it_is_as_old_as_the_request_allows() {
    let mut bench = Bench::research();
    let mut attest_after = |after_s: u64| {
        bench.machine.now_ns += after_s * 1_000_000_000;
        let report = bench.report(|request| {
            request.options = 2;
            request.max_age_s = 60.into();
        });
        (report.bytes.get() as usize / PAGE, report.digest_age_ns.get() / 1_000_000_000)
    };
    let expected = [(PAGES, 0), (0, 30), (0, 59), (PAGES, 0), (0, 5)];
    assert_eq!([0, 30, 29, 1, 5].map(&mut attest_after), expected);
}

#[test]
fn nodes_show_no_digest_and_no_two_replies_can_be_compared() {
    let mut bench = Bench::research();
    bench.report(|request| request.options = 2);
    bench.machine.memory.fill(0);
    bench.report(|request| request.options = 2);

    // All pages are now equal and the inspect is replayed, yet no fingerprint may repeat.
    let inspect = bench.keys.seal(Inspect::new_zeroed());
    let mut seen = std::collections::HashSet::new();
    for _ in 0..2 {
        bench.machine.now_ns += 1;
        let nodes: Nodes = bench.ask(&inspect);
        assert!(nodes.nodes.iter().all(|node| seen.insert(node.fingerprint)));
    }
    assert_eq!(bench.send(&inspect).unwrap().len(), inspect.sealed().to_datagram().len());

    for (region, level, parent) in [(1, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, u32::MAX)] {
        let inspect = Inspect { region, level, parent: parent.into(), ..Inspect::new_zeroed() };
        let outside = bench.keys.seal(inspect);
        assert_eq!(bench.ask::<_, Nodes>(&outside).nodes, [NodeSummary::default(); ARITY]);
    }
}
