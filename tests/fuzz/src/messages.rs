//! Datagrams to the real attester, and to the real verifier. Most are given a right tag, since
//! nothing else gets past it.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hydra_files::{OwnDigests, WriteCursor};
use hydra_manifest::Profile;
use hydra_protocol::{
    Algorithm, BootId, Datagram, DeviceKey, Hello, Inspect, Keys, Lock, Message, Nodes, Platform,
    Query, Refusal, Report, Request, Selection, Unlock, Unlocked, Welcome, checked_in,
};
use hydra_verifier_core::{
    Answer, Diagnosis, Error, Examiner, Session, Transport, exchange_id, greet,
};
use zerocopy::IntoBytes;

use crate::{patches, take};

const TABLES: u64 = 0x2000_0000;

/// More than one node of a tree holds.
const TABLE_PAGES: u64 = 17;

static KEY: LazyLock<DeviceKey> = LazyLock::new(|| DeviceKey::new([4; 32]));

static ENROLLED: LazyLock<hydra_verifier_core::Device> =
    LazyLock::new(|| hydra_verifier_core::Device {
        address: "unused".parse().expect("it is a name"),
        platform: Platform::Simulator,
        keys: Keys::new(&KEY),
        reference: Arc::new(hydra_sim::example_reference(TABLE_PAGES as usize)),
    });

fn boot() -> hydra_sim::Device {
    hydra_sim::Device::new(KEY.clone(), ENROLLED.reference.clone(), Profile::RESEARCH, [5; 16])
}

fn seal(message: impl Message) -> Datagram {
    ENROLLED.keys.seal(message).sealed().to_datagram()
}

/// A stranger gets no answer. A key holder always gets one, and a healthy device is never condemned.
pub fn requests(mut input: &[u8]) -> bool {
    let keys = &ENROLLED.keys;
    let mut device = boot();
    let mut now_ns = 0;
    let mut was_written = false;
    let mut measured = false;
    let mut last = [0; 32];
    for nonce in 0..8 {
        let Some(operation) = input.split_off_first() else { break };
        match operation % 6 {
            0 => {
                let welcome = device.handle(&seal(Hello::new([0; _])), now_ns);
                let welcome = keys
                    .open::<Welcome>(&welcome.expect("a hello is answered"))
                    .expect("with a welcome");
                let boot_id = welcome.boot_id;
                let timestamp_ns = welcome.now_ns;
                let request = keys.seal(Request {
                    boot_id,
                    timestamp_ns,
                    nonce: [nonce; _],
                    ..take(&mut input)
                });
                last = *request.sealed().tag();
                let reply = device
                    .handle(&request.sealed().to_datagram(), now_ns)
                    .expect("a request is answered");
                let Some(report) = keys.open::<Report>(&reply) else {
                    assert_eq!(
                        keys.open::<Refusal>(&reply).map(|refusal| refusal.request),
                        Some(last)
                    );
                    continue;
                };
                let session =
                    Session::new(keys, request.query().expect("it was understood"), || [0; _]);
                let finding =
                    ENROLLED.appraise(&session, &Answer::Report { request, report }).diagnosis;
                assert!(was_written || finding == Diagnosis::Matches, "{finding:?}");
                measured = true;
            }
            1 => {
                let region = take(&mut input);
                let level = take(&mut input);
                let parent = take(&mut input);
                let inspect = Inspect { region, level, parent, ..take(&mut &[][..]) };
                assert!(
                    device
                        .handle(&seal(inspect), now_ns)
                        .is_some_and(|reply| keys.open::<Nodes>(&reply).is_some())
                );
            }
            2 => {
                let reply = device.handle(&seal(Unlock { request: last, padding: [0; _] }), now_ns);
                let reply = reply.expect("an unlock is answered");
                assert!(
                    keys.open::<Unlocked>(&reply).is_some()
                        || keys.open::<Refusal>(&reply).is_some()
                );
            }
            3 => {
                let [page, after_pages]: [u8; 2] = take(&mut input);
                device.write(
                    "workload",
                    &[TABLES + u64::from(page) % TABLE_PAGES * 4096],
                    after_pages.into(),
                );
                was_written = true;
            }
            4 => now_ns += u64::from(take::<u32>(&mut input)) * 16,
            _ => {
                assert_eq!(device.handle(input, now_ns), None);
                let _ = (exchange_id(input), checked_in(input));
                break;
            }
        }
    }
    measured
}

pub fn request_seeds() -> Vec<Vec<u8>> {
    let selections = [
        Selection::Regions((0..3).collect()),
        Selection::Range { region: 2, start: TABLES + 5, end: TABLES + 9000 },
    ];
    let mut seeds = Vec::new();
    for (number, lock) in Lock::ALL.iter().enumerate() {
        for selection in selections {
            let mut query = Query::new(selection);
            query.lock = *lock;
            query.mac = Algorithm::ALL[number % Algorithm::ALL.len()];
            query.incremental = Some(9);
            if query.check().is_err() {
                query.incremental = None;
                query.shuffle = number % 2 == 0;
            }
            query.hold_ms = if *lock == Lock::CopyWriteback { 5 } else { 0 };
            let request = Request::new(query, BootId::default(), 0, [0; _]);
            let [request, write, inspect] =
                [&[&[0], request.as_bytes()].concat()[..], &[3, 1, 2], &[1, 2, 0, 0, 0, 0, 0]]
                    .map(<[u8]>::to_vec);
            seeds.push(
                [
                    &request[..],
                    &[2],
                    &write,
                    &request,
                    &inspect,
                    &[4, 0, 0, 0, 1, 5],
                    b"HY\x01\x0a",
                ]
                .concat(),
            );
        }
    }
    seeds
}

/// A device that changes its replies before it seals them.
struct Liar<'a> {
    device: hydra_sim::Device,
    input: &'a [u8],
    /// Bytes of replies so far.
    sent: usize,
    arrivals: VecDeque<Datagram>,
    waits: u32,
}

impl Liar<'_> {
    fn spoil<M: Message>(&mut self, reply: &[u8]) -> Option<Datagram> {
        let mut body = *ENROLLED.keys.open::<M>(reply)?;
        for (offset, bits) in patches(self.input, 2048) {
            let byte = offset
                .checked_sub(self.sent)
                .and_then(|offset| body.as_mut_bytes().get_mut(offset));
            byte.into_iter().for_each(|byte| *byte ^= bits);
        }
        self.sent += size_of::<M>();
        Some(seal(body))
    }
}

impl Transport for Liar<'_> {
    fn now(&self) -> Option<Duration> {
        (self.waits < 40).then(|| Duration::from_secs(self.waits.into()))
    }

    fn send(&mut self, datagram: &[u8]) {
        let Some(reply) = self.device.handle(datagram, 0) else { return };
        let spoilt = self.spoil::<Welcome>(&reply).or_else(|| self.spoil::<Report>(&reply));
        let spoilt = spoilt
            .or_else(|| self.spoil::<Nodes>(&reply))
            .or_else(|| self.spoil::<Refusal>(&reply));
        self.arrivals.extend(spoilt);
    }

    async fn receive(&mut self, _: Duration) -> Result<Option<Datagram>, Error> {
        self.waits += 1;
        Ok(self.arrivals.pop_front())
    }

    fn send_error(&self) -> Option<String> {
        None
    }
}

/// No change to a reply makes changed memory match, or names pages outside its region.
pub fn replies(input: &[u8]) -> bool {
    let mut liar = Liar { device: boot(), input, sent: 0, arrivals: VecDeque::new(), waits: 0 };
    liar.device.write("workload", &[TABLES, TABLES + 16 * 4096], 0);
    let hydra_verifier_core::Device { keys, platform, reference, .. } = &*ENROLLED;
    let examiner = Examiner { keys, platform: *platform, reference, own: &OwnDigests::NONE };
    let attestation = pollster::block_on(async {
        let welcome = greet(&mut liar, keys).await.ok()??;
        examiner.look(&mut liar, welcome, 9, &mut WriteCursor::default()).await.ok()
    });
    let Some(attestation) = attestation else { return false };
    assert!(!matches!(attestation.diagnosis, Diagnosis::Matches | Diagnosis::Restored));
    for pages in attestation.differences.iter().chain(&attestation.written) {
        assert!(
            reference
                .regions()
                .iter()
                .any(|region| region.start <= pages.start && pages.end <= region.end)
        );
    }
    !attestation.differences.is_empty()
}
