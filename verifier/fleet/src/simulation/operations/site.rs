//! Simulated devices with cards and vaults, their releases, and the links to them.

use std::collections::VecDeque;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use fastrand::Rng;
use hydra_files::{Offers, Package, PerDeviceDigests, Reference};
use hydra_manifest::Profile;
use hydra_protocol::{Datagram, DeviceKey, Keys, Service};
use hydra_sim::{Behaviour, Publisher, example_offers, example_release, example_vault};
use pollster::block_on;

use super::time;
use crate::SignedRelease;
use hydra_verifier_core::{Diagnosis, Error, Examiner, Platform, Transport, WriteCursor, greet};

const TABLE: u64 = 0x2000_0000;

/// How long an attestation may take.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Release {
    pub id: String,
    pub reference: Arc<Reference>,
    pub signed: SignedRelease,
    pub conduct: Behaviour,
    package: Package,
}

static PUBLISHER: LazyLock<Publisher> = LazyLock::new(Publisher::with_new_key);

/// The releases, in the order of their versions. Every fourth one crashes.
pub static RELEASES: LazyLock<Vec<Release>> = LazyLock::new(|| (0..10).map(publish).collect());

fn publish(version: u64) -> Release {
    let services = [Service::Reset, Service::Heal, Service::Erase, Service::Update];
    let reference = example_release(2, version)
        .with_offers(Offers { trial_s: 30, ..example_offers(&services) })
        .with_vault(Some(example_vault(&["workload"])));
    let conduct = if version % 4 == 2 { Behaviour::Crashes } else { Behaviour::Good };
    let package = PUBLISHER.package(&reference, &[], conduct, version);
    let folder = tempfile::tempdir().unwrap();
    hydra_sim::write_release(folder.path(), &reference, &package).unwrap();
    let signed = SignedRelease::load(folder.path()).unwrap();
    let id = hex::encode(reference.release());
    Release { id, reference: reference.into(), signed, conduct, package }
}

#[derive(Clone)]
pub struct Device {
    pub id: String,
    pub key: DeviceKey,
    pub generation: u32,
    pub hardware: hydra_sim::Device,
}

/// What becomes of a link after its last datagram.
#[derive(Clone, Copy, PartialEq)]
pub enum End {
    /// The link is down.
    Silence,
    /// The watcher is killed, so its work never goes on.
    Kill,
}

impl Device {
    pub fn new(number: u8, rng: &mut Rng) -> Self {
        let key = new_key(rng);
        let first = RELEASES[0].reference.clone();
        let hardware = hydra_sim::Device::new(key.clone(), first, Profile::RESEARCH, [number; 16]);
        let mut device = Self { id: format!("d{number}"), key, generation: 1, hardware };
        device.insert_first_card();
        device
    }

    pub fn insert_first_card(&mut self) {
        self.hardware.insert(PUBLISHER.card(&RELEASES[0].package));
    }

    pub fn rekey(&mut self, rng: &mut Rng) {
        self.key = new_key(rng);
        self.generation += 1;
        self.hardware.rekey(self.key.clone());
    }

    /// Changes a byte that nothing should write, or puts it back.
    pub fn write(&mut self) {
        self.hardware.write("workload", &[TABLE], 0).unwrap();
    }

    /// Makes a few of the card's coming reads and writes fail.
    pub fn wear_card(&mut self, rng: &mut Rng) {
        let card = self.hardware.card().unwrap();
        let first = card.operations + rng.usize(..200);
        card.failing = first..first + rng.usize(1..4);
    }

    /// Lets any deadline that has passed take effect.
    pub fn catch_up(&mut self) {
        self.hardware.handle(&[], true_ns());
    }

    pub fn release(&self) -> &'static Release {
        let id = self.hardware.reference().release();
        RELEASES.iter().find(|release| release.reference.release() == id).unwrap()
    }

    /// Returns the release in the active slot, which differs from the running one during a trial.
    pub fn active_release(&self) -> &'static Release {
        let mut after_power_cut = self.clone();
        after_power_cut.hardware.card().unwrap().failing = 0..0;
        after_power_cut.hardware.reboot();
        after_power_cut.release()
    }

    /// Returns the id of the present boot, or `None` if the device is off.
    pub fn boot_id(&mut self) -> Option<String> {
        let keys = Keys::new(&self.key);
        let welcome = block_on(greet(&mut self.private_link(), &keys)).unwrap();
        welcome.map(|welcome| welcome.boot_id.to_string())
    }

    /// Returns what `attest` would say now. This asks a copy, so the device is left untouched.
    pub fn attest(&self, mut cursor: WriteCursor) -> Option<Diagnosis> {
        let keys = &Keys::new(&self.key);
        let mut copy = self.clone();
        let mut link = copy.private_link();
        let welcome = block_on(greet(&mut link, keys)).unwrap()?;
        let reference = &self.release().reference;
        let own = &PerDeviceDigests::NONE;
        let examiner = Examiner { keys, platform: Platform::Simulator, reference, own };
        let attestation = examiner.attest_incrementally(&mut link, welcome, 0, &mut cursor);
        Some(block_on(attestation).unwrap().diagnosis)
    }

    /// Returns a perfect link for the checks, on which waiting takes no simulated time.
    fn private_link(&mut self) -> Link<'_> {
        Link { takes_time: false, ..self.link(usize::MAX, End::Silence) }
    }

    /// Returns a link for one attestation, which carries this many datagrams to the device.
    pub fn link(&mut self, datagrams: usize, end: End) -> Link<'_> {
        Link {
            hardware: &mut self.hardware,
            datagrams,
            end,
            limit: TIMEOUT,
            outsider: None,
            releases: Vec::new(),
            takes_time: true,
            waited: Duration::ZERO,
            replies: VecDeque::new(),
        }
    }
}

fn new_key(rng: &mut Rng) -> DeviceKey {
    DeviceKey::new(std::array::from_fn(|_| rng.u8(..)))
}

fn true_ns() -> u64 {
    time::true_ms() as u64 * 1_000_000
}

pub struct Link<'a> {
    hardware: &'a mut hydra_sim::Device,
    datagrams: usize,
    end: End,
    pub limit: Duration,
    /// Someone without the key, who repeats and alters datagrams in both directions.
    pub outsider: Option<Rng>,
    /// The release that the device ran before each datagram and after the last, without repeats.
    pub releases: Vec<[u8; 16]>,
    takes_time: bool,
    waited: Duration,
    replies: VecDeque<Datagram>,
}

impl Link<'_> {
    fn forge(&mut self, datagram: &[u8]) -> Option<Vec<u8>> {
        let rng = self.outsider.as_mut()?;
        let mut forged = datagram.to_vec();
        if rng.bool() {
            forged[rng.usize(..datagram.len())] ^= 1 << rng.u8(..8);
        }
        Some(forged)
    }

    fn deliver(&mut self, datagram: &[u8]) {
        self.releases.push(self.hardware.reference().release());
        if let Some(reply) = self.hardware.handle(datagram, true_ns()) {
            let forged = self.forge(&reply);
            self.replies.extend(forged.map(|forged| Datagram::try_from(&forged[..]).unwrap()));
            self.replies.push_back(reply);
        }
        self.releases.push(self.hardware.reference().release());
        self.releases.dedup();
    }
}

impl Transport for Link<'_> {
    fn now(&self) -> Option<Duration> {
        Some(self.waited).filter(|waited| *waited < self.limit)
    }

    fn send(&mut self, datagram: &[u8]) {
        if let Some(left) = self.datagrams.checked_sub(1) {
            self.datagrams = left;
            self.deliver(datagram);
            if let Some(forged) = self.forge(datagram) {
                self.deliver(&forged);
            }
        }
    }

    async fn receive(&mut self, until: Duration) -> Result<Option<Datagram>, Error> {
        if self.datagrams == 0 && self.end == End::Kill {
            return std::future::pending().await;
        }
        if self.replies.is_empty() {
            let wait_ms = until.min(self.limit).saturating_sub(self.waited).as_millis() as u64 + 1;
            self.waited += Duration::from_millis(wait_ms);
            if self.takes_time {
                time::pass(wait_ms as i64);
            }
        }
        Ok(self.replies.pop_front())
    }

    fn send_error(&self) -> Option<String> {
        None
    }
}
