//! The device's side of the protocol: a datagram goes in, and at most one comes out.
//!
//! Requests are served one at a time. Whatever arrives during a measurement waits in the caller's
//! queue, so a retransmission gets nothing while its request runs, and the stored reply after.
#![no_std]

mod measure;

use core::borrow::Borrow;

use hydra_freshness::History;
use hydra_manifest::Targets;
use hydra_protocol::{
    Authentic, BootId, Cause, Datagram, DeviceKey, Health, Hello, Keys, PAGE, Platform, Refusal,
    Report, Request, Sealed, Tag, Welcome,
};
use hydra_rate::RateLimit;

/// How many requests are remembered, and so how many verifiers can have one in flight without
/// making another's go stale.
pub const REMEMBERED: usize = 32;

/// A private copy of one page.
pub type Page = [u8; PAGE];

/// What the attester needs from the machine that it runs on.
pub trait Machine {
    /// Goes into every reply.
    const PLATFORM: Platform;

    /// A clock that never goes back within a boot.
    fn now_ns(&self) -> u64;

    /// Copies consecutive pages of an attestable region, all of which exist.
    fn read(&mut self, region: usize, first_page: usize, pages: &mut [Page]);

    /// The crashes so far.
    fn health(&mut self) -> Health;
}

/// The holder of the key. `T` owns or borrows the [`Targets`].
pub struct Attester<T> {
    keys: Keys,
    boot_id: Option<BootId>,
    targets: T,
    history: History<Tag, Datagram, REMEMBERED>,
    rate: RateLimit,
    measurements: u64,
}

impl<T: Borrow<Targets>> Attester<T> {
    /// An attester for one boot. Without a boot id it answers hellos only, to say so.
    pub fn new(key: &DeviceKey, boot_id: Option<BootId>, targets: T) -> Self {
        let profile = targets.borrow().profile;
        Self {
            keys: Keys::new(key),
            boot_id,
            targets,
            history: History::default(),
            rate: RateLimit::new(profile.interval_ns.get(), profile.burst.get()),
            measurements: 0,
        }
    }

    /// Takes a datagram from anyone, and returns the reply if it deserves one.
    pub fn handle(&mut self, datagram: &[u8], machine: &mut impl Machine) -> Option<Datagram> {
        let now_ns = machine.now_ns();
        let Some(sealed) = Sealed::<Request>::parse(datagram) else {
            return Some(self.welcome(&self.keys.open(datagram)?, machine));
        };
        let claimed = sealed.unverified();
        if Some(claimed.boot_id) != self.boot_id
            || !self.history.is_fresh(claimed.timestamp_ns.get(), now_ns)
        {
            return None;
        }
        let request = self.keys.verify(sealed)?;
        Some(self.answer(&request, now_ns, machine))
    }

    fn welcome<M: Machine>(&self, hello: &Authentic<Hello>, machine: &M) -> Datagram {
        let now_ns = machine.now_ns();
        let welcome = Welcome {
            platform: M::PLATFORM as u8,
            cause: self.boot_id.map_or(Cause::NoBootId as u8, |_| 0),
            reserved: [0; _],
            nonce: hello.nonce,
            boot_id: self.boot_id.unwrap_or_default(),
            now_ns: now_ns.into(),
            oldest_ns: self.history.oldest(now_ns).into(),
            release: self.targets.borrow().release,
        };
        self.keys.seal(welcome).sealed().to_datagram()
    }

    fn answer<M: Machine>(
        &mut self,
        request: &Authentic<Request>,
        taken_ns: u64,
        machine: &mut M,
    ) -> Datagram {
        let name = *request.sealed().tag();
        if let Some(reply) = self.history.reply_to(&name) {
            return reply.clone();
        }
        let reply = match self.serve(request, taken_ns, machine) {
            Ok(report) => self.keys.seal(report).sealed().to_datagram(),
            Err(cause) => {
                let (platform, cause) = (M::PLATFORM as u8, cause as u8);
                let refusal = Refusal { platform, cause, reserved: [0; _], request: name };
                self.keys.seal(refusal).sealed().to_datagram()
            }
        };
        // Refusals are remembered too, or a rate-limited request could be replayed with success.
        self.history.remember(request.timestamp_ns.get(), name, reply.clone());
        reply
    }

    fn serve<M: Machine>(
        &mut self,
        request: &Authentic<Request>,
        taken_ns: u64,
        machine: &mut M,
    ) -> Result<Report, Cause> {
        let query = request.query().ok_or(Cause::Unsupported)?;
        let targets = self.targets.borrow();
        targets.profile.permits(&query)?;
        let extents = query.selection.extents(targets.regions.items())?;
        if !self.rate.admit(taken_ns) {
            return Err(Cause::RateLimited);
        }

        let bytes = extents.clone().map(|extent| extent.offsets.len() as u64).sum();
        let mut mac = self.keys.measurement(request, query.mac, bytes);
        measure::absorb(&mut mac, extents, machine);
        self.measurements += 1;
        Ok(Report {
            platform: M::PLATFORM as u8,
            mac: request.mac,
            lock: request.lock,
            reserved: 0,
            request: *request.sealed().tag(),
            measurement: mac.finish(),
            sequence: self.measurements.into(),
            bytes: bytes.into(),
            health: machine.health(),
            device_time_ns: machine.now_ns().saturating_sub(taken_ns).into(),
        })
    }
}
