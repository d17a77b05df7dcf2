//! A simulated device that runs the real attester, and the truth about it.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use hydra_files::{PerDeviceBytes, PerDeviceRange, Reference, Region};
use hydra_manifest::Profile;
use hydra_protocol::{Datagram, DeviceKey, PAGE, Remedy};

use hydra_verifier_core::{Error, Transport};

pub const TABLE_PAGES: u64 = 40;
const TABLES: u64 = 0x2000_0000;
const CODE: u64 = 0x20_0000;
/// The address of a per-device byte that the loader places.
const CALIBRATION: u64 = 0x1000_0040;
/// The address of a per-device byte that the application loads.
const TRIM: u64 = 0x3000_0010;
/// The address of a variable that nothing measures.
const VARIABLE: u64 = 0x30_0004;

/// An honest application has loaded its trim by this time after its boot.
const LOADED_BY_MS: i64 = 20_000;

pub fn release(version: u64) -> Arc<Reference> {
    let part = |name: &str, start, placed| PerDeviceRange {
        name: name.into(),
        start,
        end: start + 1,
        padded: false,
        placed,
    };
    let mut regions = hydra_sim::example_release(TABLE_PAGES as usize, version).regions().to_vec();
    regions.push(Region {
        name: "trim".into(),
        start: TRIM & !0xfff,
        end: (TRIM & !0xfff) + PAGE as u64,
        writes_expected: true,
        per_device: vec![part("trim", TRIM, false)],
        ..regions[1].clone()
    });
    regions[1].per_device.push(part("calibration", CALIBRATION, true));
    Arc::new(hydra_sim::example_replicas(Reference::new(Default::default(), regions)))
}

pub fn per_device_bytes(calibration: u8, trim: u8) -> PerDeviceBytes {
    [("calibration".into(), vec![calibration]), ("trim".into(), vec![trim])].into()
}

pub struct Device {
    hardware: hydra_sim::Device,
    pub key: DeviceKey,
    pub release: usize,
    pub calibration: u8,
    pub boots: u32,
    booted_ms: i64,
    has_loaded: bool,
    /// The table's pages that malware has changed.
    changed: BTreeSet<u64>,
    /// When a bit of the device's code flipped. Write tracking cannot see that.
    flipped_ms: Option<i64>,
}

impl Device {
    pub fn new(number: u8, reference: &Arc<Reference>) -> Self {
        let key = DeviceKey::new([number + 1; 32]);
        let hardware =
            hydra_sim::Device::new(key.clone(), reference.clone(), Profile::RESEARCH, [number; 16]);
        let mut device = Self {
            hardware,
            key,
            release: 0,
            calibration: 0,
            boots: 0,
            booted_ms: 0,
            has_loaded: false,
            changed: BTreeSet::new(),
            flipped_ms: None,
        };
        device.boot(reference, 0);
        device
    }

    pub fn boot(&mut self, reference: &Reference, now_ms: i64) {
        let image = reference.personalised(&per_device_bytes(self.calibration, 0)).unwrap();
        self.hardware.update(Arc::new(image).into());
        self.boots += 1;
        self.booted_ms = now_ms;
        self.has_loaded = false;
        self.changed.clear();
        self.flipped_ms = None;
    }

    pub fn switch_off(&mut self) {
        self.hardware.switch_off();
    }

    pub fn advance_to(&mut self, now_ms: i64) {
        if now_ms - self.booted_ms >= LOADED_BY_MS && !self.has_loaded {
            self.has_loaded = true;
            self.hardware.write("workload", &[TRIM], 0).unwrap();
        }
    }

    /// Changes a page, or puts it back. Returns the page's address.
    pub fn write(&mut self, page: u64) -> u64 {
        let address = TABLES + page * PAGE as u64;
        self.hardware.write("workload", &[address], 0).unwrap();
        self.changed = &self.changed ^ &BTreeSet::from([page]);
        address
    }

    pub fn flip(&mut self, now_ms: i64) {
        if self.flipped_ms.is_none() {
            self.flipped_ms = self.hardware.flip("workload", CODE).map(|()| now_ms);
        }
    }

    /// Has the voter repair a copy, which must not count against the device.
    pub fn diverge(&mut self) {
        self.hardware.diverge(VARIABLE, Remedy::Repaired).unwrap();
    }

    /// Returns whether an attestation with digests younger than `max_age_ms` may pass the device.
    pub fn may_pass(&self, now_ms: i64, max_age_ms: i64) -> bool {
        self.has_loaded
            && self.changed.is_empty()
            && self.flipped_ms.is_none_or(|at| now_ms - at < max_age_ms)
    }

    /// Returns a link to the device that goes dead after this many datagrams.
    pub fn link(&mut self, now_ms: i64, datagrams: usize) -> Link<'_> {
        let now_ns = (now_ms - self.booted_ms) as u64 * 1_000_000;
        Link {
            hardware: &mut self.hardware,
            now_ns,
            datagrams,
            replies: VecDeque::new(),
            waited: Duration::ZERO,
        }
    }
}

pub struct Link<'a> {
    hardware: &'a mut hydra_sim::Device,
    now_ns: u64,
    datagrams: usize,
    replies: VecDeque<Datagram>,
    waited: Duration,
}

impl Transport for Link<'_> {
    fn now(&self) -> Option<Duration> {
        Some(self.waited).filter(|waited| *waited < Duration::from_secs(1))
    }

    fn send(&mut self, datagram: &[u8]) {
        if let Some(left) = self.datagrams.checked_sub(1) {
            self.datagrams = left;
            self.replies.extend(self.hardware.handle(datagram, self.now_ns));
        }
    }

    async fn receive(&mut self, until: Duration) -> Result<Option<Datagram>, Error> {
        if self.replies.is_empty() {
            self.waited = until;
        }
        Ok(self.replies.pop_front())
    }

    fn send_error(&self) -> Option<String> {
        None
    }
}
