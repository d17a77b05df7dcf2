//! Fuzz targets that send datagrams to the real attester and the real verifier. Most datagrams get
//! a valid tag, because the code behind the tag check would otherwise never run.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hydra_files::{PerDeviceDigests, WriteCursor};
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

/// More pages than one node of a hash tree covers, so that the tree has two levels.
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

/// Checks that a sender without the key gets no answer, that a key holder always gets one, and that
/// a healthy device is never found compromised.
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
                let reply = device.handle(&seal(Hello::new([0; _])), now_ns);
                let welcome = reply.and_then(|reply| keys.open::<Welcome>(&reply));
                let Welcome { boot_id, now_ns: timestamp_ns, .. } = *welcome.expect("a welcome");
                let request =
                    Request { boot_id, timestamp_ns, nonce: [nonce; _], ..take(&mut input) };
                let request = keys.seal(request);
                last = *request.sealed().tag();
                let reply = device.handle(&request.sealed().to_datagram(), now_ns);
                let reply = reply.expect("a request is answered");
                let Some(report) = keys.open::<Report>(&reply) else {
                    let refusal = keys.open::<Refusal>(&reply);
                    assert_eq!(refusal.map(|refusal| refusal.request), Some(last));
                    continue;
                };
                let session =
                    Session::new(keys, request.query().expect("it was understood"), || [0; _]);
                let diagnosis =
                    ENROLLED.appraise(&session, &Answer::Report { request, report }).diagnosis;
                assert!(was_written || diagnosis == Diagnosis::Matches, "{diagnosis:?}");
                measured = true;
            }
            1 => {
                let region = take(&mut input);
                let level = take(&mut input);
                let parent = take(&mut input);
                let inspect = Inspect { region, level, parent, ..take(&mut &[][..]) };
                let reply = device.handle(&seal(inspect), now_ns);
                assert!(reply.is_some_and(|reply| keys.open::<Nodes>(&reply).is_some()));
            }
            2 => {
                let reply = device.handle(&seal(Unlock { request: last, padding: [0; _] }), now_ns);
                let reply = reply.expect("an unlock is answered");
                let is_unlocked = keys.open::<Unlocked>(&reply).is_some();
                assert!(is_unlocked || keys.open::<Refusal>(&reply).is_some());
            }
            3 => {
                let [page, after_pages]: [u8; 2] = take(&mut input);
                let address = TABLES + u64::from(page) % TABLE_PAGES * 4096;
                device.write("workload", &[address], after_pages.into());
                was_written = true;
            }
            4 => now_ns += u64::from(take::<u32>(&mut input)) * 16,
            _ => {
                assert_eq!(device.handle(input, now_ns), None);
                let _ = exchange_id(input);
                let _ = checked_in(input);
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
            // Each step starts with the byte that selects its case in `requests`.
            let request = &[&[0], request.as_bytes()].concat()[..];
            let unlock = &[2];
            let write = &[3, 1, 2];
            let inspect = &[1, 2, 0, 0, 0, 0, 0];
            let wait = &[4, 0, 0, 0, 1];
            let junk = b"\x05HY\x01\x0a";
            seeds.push([request, unlock, write, request, inspect, wait, junk].concat());
        }
    }
    seeds
}

/// A device that changes its replies before it seals them.
struct LyingDevice<'a> {
    device: hydra_sim::Device,
    input: &'a [u8],
    /// Bytes of replies so far.
    sent: usize,
    arrivals: VecDeque<Datagram>,
    waits: u32,
}

impl LyingDevice<'_> {
    fn patch<M: Message>(&mut self, reply: &[u8]) -> Option<Datagram> {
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

impl Transport for LyingDevice<'_> {
    fn now(&self) -> Option<Duration> {
        (self.waits < 40).then(|| Duration::from_secs(self.waits.into()))
    }

    fn send(&mut self, datagram: &[u8]) {
        let Some(reply) = self.device.handle(datagram, 0) else { return };
        let patched = self.patch::<Welcome>(&reply).or_else(|| self.patch::<Report>(&reply));
        let patched = patched
            .or_else(|| self.patch::<Nodes>(&reply))
            .or_else(|| self.patch::<Refusal>(&reply));
        self.arrivals.extend(patched);
    }

    async fn receive(&mut self, _: Duration) -> Result<Option<Datagram>, Error> {
        self.waits += 1;
        Ok(self.arrivals.pop_front())
    }

    fn send_error(&self) -> Option<String> {
        None
    }
}

/// Checks that no change to a reply makes changed memory match, or names pages outside a region.
pub fn replies(input: &[u8]) -> bool {
    let mut lying =
        LyingDevice { device: boot(), input, sent: 0, arrivals: VecDeque::new(), waits: 0 };
    lying.device.write("workload", &[TABLES, TABLES + 16 * 4096], 0);
    let hydra_verifier_core::Device { keys, platform, reference, .. } = &*ENROLLED;
    let examiner = Examiner { keys, platform: *platform, reference, own: &PerDeviceDigests::NONE };
    let attestation = pollster::block_on(async {
        let welcome = greet(&mut lying, keys).await.ok()??;
        examiner
            .attest_incrementally(&mut lying, welcome, 9, &mut WriteCursor::default())
            .await
            .ok()
    });
    let Some(attestation) = attestation else { return false };
    assert!(!matches!(attestation.diagnosis, Diagnosis::Matches | Diagnosis::Restored));
    for pages in attestation.differences.iter().chain(&attestation.written) {
        let mut regions = reference.regions().iter();
        assert!(regions.any(|region| region.start <= pages.start && pages.end <= region.end));
    }
    !attestation.differences.is_empty()
}
