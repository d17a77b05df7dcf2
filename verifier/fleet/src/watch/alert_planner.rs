//! Decides which alerts of one lane are posted together, and when a post that failed is tried
//! again. The planner does no I/O, and is given the time.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use crate::model::{AlertKind, StoredAlert};
use crate::rules::RebootBatch;
use crate::rules::outbox::Lane;

/// An alert's wait after a failure doubles from `FIRST_RETRY` to the longest for its lane.
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_FOR_FINDINGS: Duration = Duration::from_secs(60);
const LONGEST_RETRY: Duration = Duration::from_secs(300);

/// The lane waits after a failure too, so that a receiver that is down is not offered a thousand
/// alerts in a row. The lane's wait stays short, because it holds up every device's alerts.
const FIRST_WAIT: Duration = Duration::from_millis(250);
const LONGEST_WAIT_FOR_FINDINGS: Duration = Duration::from_secs(2);
pub const LONGEST_WAIT: Duration = Duration::from_secs(15);

/// The most devices in one grouped alert, which keeps its body near a megabyte.
const LARGEST_GROUP: usize = 10_000;

/// One request to the webhook. A post is known by the number of its first alert.
pub struct Post {
    pub alerts: Vec<StoredAlert>,
    pub is_grouped: bool,
}

/// The failures in a row of a post or of a lane, and when the next try is allowed.
#[derive(Clone, Copy, Default)]
struct Retry {
    failures: u32,
    due: Option<Instant>,
}

impl Retry {
    fn fail(&mut self, first: Duration, longest: Duration, now: Instant) {
        self.failures = self.failures.saturating_add(1);
        self.due = Some(now + backoff(self.failures, first, longest));
    }

    fn is_due(&self, now: Instant) -> bool {
        self.due.is_none_or(|due| now >= due)
    }
}

/// Returns the wait after so many failures in a row, which doubles from `first` up to `longest`.
/// A random part of up to a half is taken off, so that many retries do not come together.
pub fn backoff(failures: u32, first: Duration, longest: Duration) -> Duration {
    let full = first.saturating_mul(2_u32.saturating_pow(failures.saturating_sub(1))).min(longest);
    full.mul_f64(1.0 - fastrand::f64() / 2.0)
}

pub struct AlertPlanner {
    lane: Lane,
    /// The waiting posts that have failed, by their numbers.
    retries: HashMap<i64, Retry>,
    lane_retry: Retry,
    /// Since when outages or recoveries have been waiting for others to join them.
    outages_since: Option<Instant>,
    reboots: RebootBatch,
    started: Instant,
}

impl AlertPlanner {
    pub fn new(lane: Lane, period: Duration, now: Instant) -> Self {
        Self {
            lane,
            retries: HashMap::new(),
            lane_retry: Retry::default(),
            outages_since: None,
            reboots: RebootBatch::new(period),
            started: now,
        }
    }

    pub fn has_failures(&self) -> bool {
        !self.retries.is_empty()
    }

    /// Turns the alerts that are `due` into posts. The posts that have failed least come first, so
    /// that an alert which is always refused holds up only its own device.
    pub fn plan(
        &mut self,
        mut due: Vec<StoredAlert>,
        group_outages: Option<Duration>,
        now: Instant,
    ) -> Vec<Post> {
        let retry = |alert: &StoredAlert| Some((alert.number, *self.retries.get(&alert.number)?));
        self.retries = due.iter().filter_map(retry).collect();
        let has_failed = |alert: &StoredAlert| self.retries.contains_key(&alert.number);
        let mut take = |kind| Vec::from_iter(due.extract_if(.., |alert| alert.kind == kind));

        let mut groups = Vec::new();
        let reboots = take(AlertKind::Reboot);
        let newest = reboots.last().map(|alert| alert.number);
        if self.reboots.is_over(newest, now - self.started) || reboots.iter().any(has_failed) {
            groups.push(reboots);
        }
        if let Some(window) = group_outages {
            let outages = [AlertKind::Outage, AlertKind::Recovery].map(take);
            let is_any = outages.iter().any(|group| !group.is_empty());
            self.outages_since = self.outages_since.or(Some(now)).filter(|_| is_any);
            let is_retry = outages.iter().flatten().any(has_failed);
            if self.outages_since.take_if(|since| now - *since >= window || is_retry).is_some() {
                groups.extend(outages);
            }
        }
        let chunks = groups.iter().flat_map(|group| group.chunks(LARGEST_GROUP));
        let mut posts =
            Vec::from_iter(chunks.map(|alerts| Post { alerts: alerts.into(), is_grouped: true }));
        posts.extend(due.into_iter().map(|alert| Post { alerts: vec![alert], is_grouped: false }));
        posts.sort_by_key(|post| self.retries.get(&post.alerts[0].number).map(|r| r.failures));
        posts
    }

    /// Returns whether the lane must wait before this post. A finding's first try never waits.
    pub fn is_lane_waiting(&self, number: i64, now: Instant) -> bool {
        let is_urgent = self.lane == Lane::Findings && !self.retries.contains_key(&number);
        !is_urgent && !self.lane_retry.is_due(now)
    }

    /// Returns whether this post has waited long enough since it last failed.
    pub fn is_due(&self, number: i64, now: Instant) -> bool {
        self.retries.get(&number).is_none_or(|retry| retry.is_due(now))
    }

    pub fn note_result(&mut self, number: i64, is_delivered: bool, now: Instant) {
        if is_delivered {
            self.retries.remove(&number);
            self.lane_retry = Retry::default();
            return;
        }
        let (longest_retry, longest_wait) = match self.lane {
            Lane::Findings => (LONGEST_RETRY_FOR_FINDINGS, LONGEST_WAIT_FOR_FINDINGS),
            Lane::Others => (LONGEST_RETRY, LONGEST_WAIT),
        };
        self.retries.entry(number).or_default().fail(FIRST_RETRY, longest_retry, now);
        self.lane_retry.fail(FIRST_WAIT, longest_wait, now);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_holds_up_its_lane_except_for_a_new_finding() {
        for lane in [Lane::Findings, Lane::Others] {
            let now = Instant::now();
            let mut planner = AlertPlanner::new(lane, Duration::ZERO, now);
            planner.note_result(1, false, now);
            assert!(planner.is_lane_waiting(1, now) && !planner.is_due(1, now));
            assert_eq!(planner.is_lane_waiting(2, now), lane == Lane::Others);
            assert!(!planner.is_lane_waiting(1, now + FIRST_WAIT));
            assert!(planner.is_due(1, now + FIRST_RETRY));
        }
    }
}
