//! Measures regions for the vault, which compares the result with the release before it uses a
//! client's key or signs evidence.

use core::borrow::Borrow;

use hydra_locking::{Mechanism, Run};
use hydra_mac::Sha256;
use hydra_manifest::Targets;
use hydra_manifest::vault::{CheckRequest, CheckResult, ExcludedBytes};
use hydra_protocol::{Query, RegionSet, Selection, Status};
use hydra_tree::{Digest, Node};
use sha2::Digest as _;

use crate::forest::Progress;
use crate::{Attester, Buffer, Machine, all_faults};

impl<T: Borrow<Targets>, N: AsMut<[Node]>> Attester<T, N> {
    /// Measures the regions that the vault asks for. Returns `None` if the request is invalid,
    /// locks are being held, the rate limit is reached, or the run does not complete.
    pub fn check_regions(
        &mut self,
        request: &CheckRequest,
        excluded: &ExcludedBytes,
        machine: &mut impl Machine,
        Buffer(buffer): &mut Buffer,
    ) -> Option<CheckResult> {
        let targets = self.targets.borrow();
        let now_ns = machine.now_ns();
        let regions = targets.regions.items();
        let holes = targets.holes.items();
        let query = Query::new(Selection::Regions(RegionSet(request.regions.get())));
        let extents = query.selection.extents(regions).ok()?;
        if request.is_paced != 0 && !self.rate.admit(now_ns) {
            return None;
        }
        let anomalous = machine.inspect(request.regions.get());
        let mut run =
            Run::begin(machine, regions, buffer, Mechanism::of(query.lock), &query).ok()?;
        self.holder = None;

        // Record the writes under the next attestation's number, so that no verifier misses them.
        let mut progress = Progress::new(self.attestations + 1, now_ns);
        self.forest.note_writes(regions, &mut run, progress.attestation_number);
        let mut digests = Sha256::new();
        let mut written = 0;
        for extent in extents {
            let number = extent.region;
            let bit = 1 << extent.region;
            let digest: Digest = if excluded.whole.get() & bit != 0 {
                Digest::default()
            } else if excluded.regions.get() & bit != 0 {
                let mut hash = Sha256::new();
                run = run.leaving_out(excluded.spans.items());
                run.read(&extent, |bytes| hash.update(bytes));
                hash.finalize().into()
            } else {
                let is_tracked = targets.unlocked.get() & bit == 0;
                let max_age_s = if is_tracked { request.max_age_s.get() } else { 0 };
                run = run.leaving_out(holes);
                self.forest.update(regions, number, &mut run, max_age_s, &mut progress)
            };
            // A program with an anomaly counts as changed until the next boot. So the vault refuses
            // its keys, and no appraiser finds the expected measurement in signed evidence.
            digests.update(if anomalous & bit == 0 { digest } else { [0xff; _] });
            if let Some(mut tree) = self.forest.tree(regions, number) {
                // The vault found a change that tracking missed. The vault cannot tell which page
                // changed, so mark them all as written.
                if request.changed.get() & !anomalous & bit != 0 && tree.root().written == 0 {
                    tree.invalidate(0..tree.shape.pages, progress.attestation_number);
                }
                if tree.root().written != 0 {
                    written |= bit & excluded.never_written.get();
                }
            }
        }
        if run.finish().status != Status::Complete as u8 {
            return None;
        }
        let repaired =
            all_faults(machine).fold(0, |set, faults| set | faults.changed_regions.get());
        let written = (written | repaired & request.regions.get()).into();
        Some(CheckResult { digest: digests.finalize().into(), written })
    }
}
