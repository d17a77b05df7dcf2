//! A simulated device at the end of a link on which waiting takes no time.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use hydra_files::Reference;
use hydra_manifest::Profile;
use hydra_protocol::{
    Datagram, DeviceKey, Keys, Platform, Response, Service, ShortResponse, Welcome,
};
use hydra_recovery::commands::{Opcode, Status};
pub use hydra_sim::Behaviour;
use hydra_sim::{Device, Faults, Link, example_offers, example_release};
pub use hydra_tests::opcode_of;
pub use hydra_tests::publisher::{OWNER, Published, noise};
use hydra_verifier::recovery::{CommandSession, OperationRun, Patch, Progress, Timeouts, Update};
pub use hydra_verifier::recovery::{Effect, Operation, Outcome};
use hydra_verifier::{Error, Examiner, PerDeviceDigests, Transport, Verdict, WriteCursor, greet};
pub use pollster::block_on;

pub const CODE: u64 = 0x20_1800;
pub const TABLES: u64 = 0x2000_0000;

const KEY: [u8; 32] = [7; _];

pub static KEYS: LazyLock<Keys> = LazyLock::new(|| Keys::new(&DeviceKey::new(KEY)));

/// Sees each datagram that reaches the device, and says whether the device gets it.
type Hook = Box<dyn FnMut(&mut Device, &[u8]) -> bool + Send>;

/// A simulated device together with the link to it, which is the verifier's [`Transport`].
pub struct Wire {
    pub device: Device,
    pub link: Link,
    pub hook: Hook,
    /// Changes each response before it is sealed, as a faulty device might.
    pub garble: fn(&mut Response),
    /// Whether the device knows only the messages and the opcodes of release 0.1.1.
    pub has_only_long_forms: bool,
    /// Takes the link down for this long after each command with this opcode that gets through.
    pub outage_after: Option<(Opcode, Duration)>,
    down_until: Duration,
    pub now: Duration,
    /// All that the verifier has sent.
    pub sent: Vec<Vec<u8>>,
    pub progress: Vec<Progress>,
    round_trip: Duration,
    replies: VecDeque<(Duration, Vec<u8>)>,
}

pub fn example(services: &[Service]) -> Reference {
    example_release(96, 0).with_offers(example_offers(services))
}

pub fn good(version: u64) -> Published {
    Published::example(version, Behaviour::Good)
}

/// Truncates a status to the fields that release 0.1.1 has. This also corrupts other responses,
/// which an update survives: it merely finds no block to reuse.
pub fn as_earlier_release(response: &mut Response) {
    response.result.payload[std::mem::offset_of!(Status, card)..].fill(0);
}

pub fn update_to(release: &Published) -> Operation {
    Operation::Update(Update {
        package: release.package.clone().into(),
        patch: None,
        data: None,
        expected: release.reference.clone().into(),
        attempt: fastrand::u64(1..),
        soak: Duration::from_secs(3),
    })
}

/// Returns an update with a patch from the image of `old`.
pub fn patch_to(old: &Published, new: &Published) -> Operation {
    let Operation::Update(update) = update_to(new) else { panic!() };
    let patch = Patch::new(&old.package.image, &new.package.image);
    Operation::Update(Update { patch: Some(patch.into()), ..update })
}

#[track_caller]
pub fn assert_ends(outcome: &Outcome, effect: Effect, reason: &str) {
    assert!(outcome.effect == effect && outcome.reason.contains(reason), "{outcome:?}");
}

impl Wire {
    pub fn new(reference: impl Into<Arc<Reference>>) -> Self {
        let key = DeviceKey::new(KEY);
        Self::to(Device::new(key, reference.into(), Profile::RESEARCH, [1; _]))
    }

    pub fn with_card(release: &Published) -> Self {
        let mut wire = Self::new(release.reference.clone());
        wire.device.insert(release.card());
        wire
    }

    pub fn to(device: Device) -> Self {
        Self {
            device,
            link: Link::new(Faults::default(), 0),
            hook: Box::new(|_, _| true),
            garble: |_| (),
            has_only_long_forms: false,
            outage_after: None,
            down_until: Duration::ZERO,
            now: Duration::from_millis(1),
            sent: Vec::new(),
            progress: Vec::new(),
            round_trip: Duration::from_millis(2),
            replies: VecDeque::new(),
        }
    }

    /// Makes the link lose, damage and replay a tenth of its datagrams, with a 200 ms round trip.
    pub fn make_lossy(&mut self, seed: u64) {
        self.link = Link::new(Faults { loss: 10, damage: 10, replay: 10 }, seed);
        self.round_trip = Duration::from_millis(200);
    }

    /// Drops each command with this opcode, until [`Self::restore`] is called.
    pub fn withhold(&mut self, opcode: Opcode) {
        self.hook = Box::new(move |_, datagram| opcode_of(datagram) != Some(opcode as u8));
    }

    pub fn restore(&mut self) {
        self.hook = Box::new(|_, _| true);
    }

    pub fn run(&mut self, operation: &Operation) -> Outcome {
        self.resume(operation, None)
    }

    /// Resumes an operation whose command an earlier run may have sent to the boot `sent_to_boot`.
    pub fn resume(&mut self, operation: &Operation, sent_to_boot: Option<String>) -> Outcome {
        let running = Arc::new(self.device.reference().clone()).into();
        let mut said = Vec::new();
        let mut listen = |progress| said.push(progress);
        let timeouts = Timeouts::default();
        let run = OperationRun::new(self, &KEYS, Platform::Simulator, timeouts, &mut listen);
        let outcome = block_on(run.resuming(sent_to_boot).run(operation, Some(&running))).unwrap();
        self.progress = said;
        outcome
    }

    pub fn welcome(&mut self) -> Welcome {
        *block_on(greet(self, &KEYS)).unwrap().unwrap()
    }

    /// Starts a session of commands, and returns it with the device's status.
    pub fn open(&mut self) -> (CommandSession<'static>, Status) {
        let mut session = CommandSession::new(&KEYS, &self.welcome(), Duration::from_secs(10));
        let status = block_on(session.status(self)).unwrap();
        (session, status)
    }

    /// Returns whether the device says that it runs this release, and all its memory matches.
    pub fn is_trusted_as(&mut self, reference: &Reference) -> bool {
        let welcome = KEYS.seal(self.welcome());
        let mut cursor = WriteCursor::default();
        let own = &PerDeviceDigests::NONE;
        let examiner = Examiner { keys: &KEYS, platform: Platform::Simulator, reference, own };
        // The first attestation also reports earlier writes, so acknowledge those.
        let first = block_on(examiner.attest_incrementally(self, welcome, 0, &mut cursor));
        first.unwrap().acknowledge(&mut cursor);
        let second = block_on(examiner.attest_incrementally(self, welcome, 0, &mut cursor));
        second.unwrap().verdict() == Verdict::Trusted
    }

    /// Reboots the device, and asserts that it is then trusted as this release.
    #[track_caller]
    pub fn assert_reboots_into(&mut self, release: &Published) {
        self.device.reboot();
        assert!(self.is_trusted_as(&release.reference));
    }

    /// Replays every datagram sent so far, and waits long enough for any reboot that this causes.
    pub fn replay(&mut self) {
        for datagram in self.sent.clone() {
            self.send(&datagram);
        }
        self.wait(1);
    }

    /// Lets a pending trial start, run out and fall back, with no verifier to confirm it.
    pub fn outwait_trial(&mut self) {
        [1, 301, 1].into_iter().for_each(|seconds| self.wait(seconds));
    }

    fn alter(&self, reply: Datagram) -> Datagram {
        if let Some(welcome) = KEYS.open::<Welcome>(&reply).filter(|_| self.has_only_long_forms) {
            return KEYS.seal(Welcome { features: 0, ..*welcome }).sealed().to_datagram();
        }
        let Some(mut response) = hydra_tests::response_in(&reply) else { return reply };
        (self.garble)(&mut response);
        match KEYS.open::<ShortResponse>(&reply) {
            Some(short) => {
                let short = ShortResponse { is_cut: short.is_cut, ..ShortResponse::of(&response) };
                KEYS.seal(short).sealed().to_datagram()
            }
            None => KEYS.seal(response).sealed().to_datagram(),
        }
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        self.replies.clear();
        self.device.handle(&[], self.now.as_nanos() as u64);
    }
}

impl Transport for Wire {
    fn now(&self) -> Option<Duration> {
        assert!(self.now < Duration::from_hours(24), "the verifier never gives up");
        Some(self.now)
    }

    fn send(&mut self, datagram: &[u8]) {
        self.sent.push(datagram.into());
        if self.has_only_long_forms {
            assert!(datagram[3] <= 12 && opcode_of(datagram) < Some(Opcode::Poll as u8));
        }
        if self.now < self.down_until {
            return;
        }
        if let Some((opcode, outage)) = self.outage_after
            && opcode_of(datagram) == Some(opcode as u8)
        {
            self.down_until = self.now + outage;
        }
        for arrival in self.link.carry(datagram) {
            if (self.hook)(&mut self.device, &arrival)
                && let Some(reply) = self.device.handle(&arrival, self.now.as_nanos() as u64)
            {
                let reply = self.alter(reply);
                let due = self.now + self.round_trip;
                self.replies.extend(self.link.carry(&reply).into_iter().map(|reply| (due, reply)));
            }
        }
    }

    async fn receive(&mut self, until: Duration) -> Result<Option<Datagram>, Error> {
        let reply = self.replies.pop_front_if(|(due, _)| *due <= until);
        self.now = self.now.max(reply.as_ref().map_or(until, |(due, _)| *due));
        Ok(reply.and_then(|(_, bytes)| bytes[..].try_into().ok()))
    }

    fn send_error(&self) -> Option<String> {
        None
    }
}
