//! Opens findings and widens them. A page that is known to be affected is never dropped.

use super::transition::Transition;
use crate::model::{Cause, EventKind, OpenFinding, Outcome};
use hydra_verifier_core::Pages;

/// How many anomalies a finding lists. The history has each one that is dropped from the list.
const MOST_ANOMALIES: usize = 64;

impl Transition {
    /// Opens or widens the findings in an outcome. Returns whether that is worth an alert.
    ///
    /// Only an outcome that `is_latest` can narrow an approximate finding down.
    pub(super) fn record_findings(&mut self, outcome: &Outcome, is_latest: bool) -> bool {
        let Outcome { observations: observed, written, .. } = outcome;
        let found = |cause: Cause, pages: Vec<Pages>| {
            let approximate = pages.iter().any(|run| run.approximate);
            OpenFinding {
                cause,
                release: observed.release.clone().unwrap_or_default(),
                since: outcome.began,
                pages,
                approximate,
                approximate_in: observed.boot_id.clone().filter(|_| approximate),
            }
        };
        let has_changed = observed.cause == Cause::ChangedMemory;
        // A page that was put back must not hide behind another that still differs.
        let still_differs = |run: &&Pages| {
            let accounts_for = |differing: &Pages| match run.approximate {
                true => differing.overlaps(run),
                false => differing.contains(run),
            };
            has_changed && observed.differences.iter().any(accounts_for)
        };
        let restored: Vec<_> = written.iter().filter(|run| !still_differs(run)).cloned().collect();
        let all = [
            has_changed.then(|| found(Cause::ChangedMemory, observed.differences.clone())),
            (!restored.is_empty()).then(|| found(Cause::RestoredWrite, restored)),
        ];
        let searched_boot = observed.boot_id.as_ref().filter(|_| is_latest && !outcome.cut_short);
        let mut is_news = false;
        for finding in all.into_iter().flatten() {
            is_news |= self.add_finding(finding, searched_boot);
        }
        is_news
    }

    /// Opens a finding, or widens the one that is open for the same cause and release. Returns
    /// whether the finding is new, or has gained pages that are certainly affected.
    ///
    /// `searched_boot` is the boot in which the pages were found, if the hash-tree search finished.
    pub(super) fn add_finding(&mut self, new: OpenFinding, searched_boot: Option<&String>) -> bool {
        let findings = &mut self.device.findings;
        let open = findings.iter_mut().find(|f| (f.cause, &f.release) == (new.cause, &new.release));
        let (has_changed, is_news) = match open {
            None => {
                findings.push(new.clone());
                (true, true)
            }
            Some(open) => {
                let mut unknown = Vec::from_iter(&new.pages);
                for old in &open.pages {
                    unknown.retain(|run| old.approximate != run.approximate || !old.contains(run));
                }
                let changes = (!unknown.is_empty(), unknown.iter().any(|run| !run.approximate));
                widen(open, &new, searched_boot);
                changes
            }
        };
        if has_changed {
            let text = match new.cause {
                Cause::ChangedMemory if are_anomalies(&new.pages) => {
                    "a domain's live state has an anomaly"
                }
                Cause::ChangedMemory => "these pages differ from the release",
                _ => "these pages were written, though nothing should write them",
            };
            self.log_pages(EventKind::Finding, text.into(), new.pages);
        }
        is_news
    }
}

/// Returns whether a list of changes has anomalies, and no pages.
pub(super) fn are_anomalies(changes: &[Pages]) -> bool {
    !changes.is_empty() && changes.iter().all(|change| change.anomaly.is_some())
}

/// Merges the pages of `new` into `open`, and joins runs of pages that touch.
fn widen(open: &mut OpenFinding, new: &OpenFinding, searched_boot: Option<&String>) {
    // A search that is cut short leaves the write cursor where it was. The next complete search in
    // that boot therefore finds each affected page again, and the approximate pages can go.
    if searched_boot.is_some() && open.approximate_in.as_ref() == searched_boot {
        open.pages.retain(|run| !run.approximate);
        open.approximate = false;
        open.approximate_in = None;
    }
    if new.approximate {
        let is_one_boot = !open.approximate || open.approximate_in == new.approximate_in;
        open.approximate_in = new.approximate_in.clone().filter(|_| is_one_boot);
        open.approximate = true;
    }
    open.pages
        .retain(|old| old.anomaly.is_none() || !new.pages.iter().any(|run| run.contains(old)));
    open.pages.extend_from_slice(&new.pages);
    // A domain that is hijacked again after each restart must not make the finding grow for ever.
    let mut anomalies = open.pages.iter().filter(|run| run.anomaly.is_some()).count();
    open.pages.retain(|run| {
        let is_dropped = run.anomaly.is_some() && anomalies > MOST_ANOMALIES;
        anomalies -= usize::from(is_dropped);
        !is_dropped
    });
    open.pages
        .sort_by(|a, b| (a.approximate, &a.pd, a.start).cmp(&(b.approximate, &b.pd, b.start)));
    open.pages.dedup_by(|next, run| {
        let joins = (run.approximate, &run.pd, &run.region)
            == (next.approximate, &next.pd, &next.region)
            && next.start <= run.end
            && run.anomaly.is_none();
        if joins {
            run.end = run.end.max(next.end);
            next.symbols.retain(|symbol| !run.symbols.contains(symbol));
            run.symbols.append(&mut next.symbols);
        }
        joins
    });
}
