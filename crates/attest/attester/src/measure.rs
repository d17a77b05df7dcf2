//! Measures the memory that an authentic, fresh request names, and makes the report.

use core::borrow::Borrow;

use hydra_locking::{BATCH, Mechanism, Page, Run};
use hydra_manifest::Targets;
use hydra_protocol::{
    Authentic, Extent, Output, PAGE, RefusalCause, Report, Request, Selection, Shuffle, Status,
};
use hydra_tree::{Digest, Node};

use crate::forest::Progress;
use crate::{Attester, Machine, all_faults};

/// Room for attest's private copy of the pages that are being measured.
#[repr(align(64))]
pub struct Buffer(pub(crate) [Page; BATCH]);

impl Buffer {
    pub const NEW: Self = Self([[0; PAGE]; BATCH]);
}

impl<T: Borrow<Targets>, N: AsMut<[Node]>> Attester<T, N> {
    pub(crate) fn measure<M: Machine>(
        &mut self,
        request: &Authentic<Request>,
        taken_ns: u64,
        machine: &mut M,
        Buffer(buffer): &mut Buffer,
    ) -> Result<Report, RefusalCause> {
        let query = request.query().filter(|query| query.mac.is_offered());
        let query = query.ok_or(RefusalCause::Unsupported)?;
        let targets = self.targets.borrow();
        targets.profile.permits(&query)?;
        let regions = targets.regions.items();
        let extents = query.selection.extents(regions)?;
        if !self.rate.admit(taken_ns) {
            return Err(RefusalCause::RateLimited);
        }

        let mechanism = Mechanism::of(query.lock);
        let mut run = Run::begin(machine, regions, buffer, mechanism, &query)?
            .leaving_out(targets.holes.items());
        self.attestations += 1;
        if mechanism.is_some() {
            self.holder = (query.hold_ms > 0).then_some(*request.sealed().tag());
        }

        let mut progress = Progress::new(self.attestations, taken_ns);
        let length = |extent: Extent| match query.incremental {
            Some(_) => size_of::<Digest>() as u64,
            None => extent.offsets.len() as u64,
        };
        let length = extents.clone().map(length).sum();
        let mut mac = self.keys.measurement(request, query.mac, length);
        if let Some(max_age_s) = query.incremental {
            self.forest.note_writes(regions, &mut run, progress.attestation_number);
            for number in extents.map(|extent| extent.region) {
                // Writes to an unlocked region are not tracked, so it always needs a full pass.
                let max_age_s =
                    if targets.unlocked.get() >> number & 1 == 1 { 0 } else { max_age_s };
                let root = self.forest.update(regions, number, &mut run, max_age_s, &mut progress);
                mac.update(&root);
            }
        } else {
            progress.bytes = length;
            let shuffle = query.shuffle.then(|| self.keys.shuffle(request));
            for extent in Shuffle::order(shuffle.as_ref(), extents, regions) {
                run.read(&extent, |bytes| mac.update(bytes));
            }
        }

        let consistency = run.finish();
        let complete = consistency.status == Status::Complete as u8;
        // A verifier sends many requests for ranges as it narrows a change down, so those get only
        // the earlier findings.
        if let Selection::Regions(regions) = query.selection {
            machine.inspect(regions.0);
        }
        let ended_ns = machine.now_ns();
        let health = machine.health();
        Ok(Report {
            platform: M::PLATFORM as u8,
            mac: request.mac,
            lock: request.lock,
            live_state: machine.live_summary(),
            request: *request.sealed().tag(),
            // Hide the MAC of an incomplete run. CBC-MAC is secure only if the message has the
            // length that its first block announced.
            measurement: if complete { mac.finish() } else { Output::default() },
            attestation_number: self.attestations.into(),
            bytes: progress.bytes.into(),
            health: all_faults(machine).fold(health, |health, faults| health.adding(&faults)),
            consistency,
            digest_age_ns: progress.digest_age_ns.into(),
            last_written: progress.last_written.into(),
            device_time_ns: ended_ns.saturating_sub(taken_ns).into(),
        })
    }
}
