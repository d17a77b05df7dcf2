//! Measures for the vault, which has no verifier to ask and only the release to compare with.

use core::borrow::Borrow;

use hydra_locking::{Mechanism, Run};
use hydra_mac::Sha256;
use hydra_manifest::Targets;
use hydra_manifest::vault::{CheckRequest, CheckResult, OwnBytes};
use hydra_protocol::{Query, RegionSet, Selection, Status};
use hydra_tree::{Digest, Node};
use sha2::Digest as _;

use crate::forest::IncrementalAttestation;
use crate::{Attester, Buffer, Machine, all_faults};

impl<T: Borrow<Targets>, N: AsMut<[Node]>> Attester<T, N> {
    /// `None` while locks are held, or if the profile's rate is used up.
    pub fn check_regions(
        &mut self,
        check_request: &CheckRequest,
        own: &OwnBytes,
        machine: &mut impl Machine,
        Buffer(buffer): &mut Buffer,
    ) -> Option<CheckResult> {
        let targets = self.targets.borrow();
        let now_ns = machine.now_ns();
        let regions = targets.regions.items();
        let holes = targets.holes.items();
        let query = Query::new(Selection::Regions(RegionSet(check_request.regions.get())));
        let extents = query.selection.extents(regions).ok()?;
        (check_request.is_paced == 0 || self.rate.admit(now_ns)).then_some(())?;
        let mut run =
            Run::begin(machine, regions, buffer, Mechanism::of(query.lock), &query).ok()?;
        self.holder = None;

        // The writes that it finds are laid to the verifiers' next look, so none misses them.
        let mut look = IncrementalAttestation::new(self.measurements + 1, now_ns);
        self.forest.note_writes(regions, &mut run, look.number);
        let mut digests = Sha256::new();
        let mut written = 0;
        for extent in extents {
            let number = extent.region;
            let bit = 1 << extent.region;
            let digest: Digest = if own.whole.get() & bit != 0 {
                Digest::default()
            } else if own.regions.get() & bit != 0 {
                let mut common = Sha256::new();
                run = run.leaving_out(own.spans.items());
                run.read(&extent, |bytes| common.update(bytes));
                common.finalize().into()
            } else {
                let is_tracked = targets.unlocked.get() & bit == 0;
                let max_age_s = if is_tracked { check_request.max_age_s.get() } else { 0 };
                run = run.leaving_out(holes);
                self.forest.update(regions, number, &mut run, max_age_s, &mut look)
            };
            digests.update(digest);
            if let Some(mut tree) = self.forest.tree(regions, number) {
                // Tracking missed that change, and the vault cannot tell which page had it.
                if check_request.changed.get() & bit != 0 && tree.root().written == 0 {
                    tree.invalidate(0..tree.shape.pages, look.number);
                }
                if tree.root().written != 0 {
                    written |= bit & own.never_written.get();
                }
            }
        }
        (run.finish().status == Status::Complete as u8).then_some(())?;
        let repaired =
            all_faults(machine).fold(0, |set, faults| set | faults.changed_regions.get());
        let written = (written | repaired & check_request.regions.get()).into();
        Some(CheckResult { digest: digests.finalize().into(), written })
    }
}
