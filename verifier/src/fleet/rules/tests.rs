//! The rules alone: no database, no socket and no clock.

use super::*;
use crate::fleet::model::*;
use crate::{Pages, Platform, WriteCursor};

const RUN: Run = Run { id: 1, debounce: 2 };

/// One device, and a policy that lets it run the release `r1`.
struct World {
    device: DeviceState,
    policy: Policy,
}

impl World {
    fn new() -> Self {
        let (id, name) = ("r1".into(), "1.0".into());
        let release =
            Release { id, name, bytes: 0, added: Time(0), retired: None, unmeasured_code: vec![] };
        let mut policy = Policy { releases: vec![release], ..Policy::default() };
        policy.assign("r1", &Assignee::Group("pumps".into())).unwrap();
        let device = DeviceState {
            number: 1,
            id: "pump".into(),
            group: "pumps".into(),
            platform: Platform::Sel4,
            address: None,
            generation: 1,
            revoked: false,
            edits: 0,
            rechecks: 0,
            evidence: Evidence::default(),
            last_attempt: None,
            findings: vec![],
            logged: None,
            announced: None,
        };
        Self { device, policy }
    }

    fn apply(&mut self, rule: impl FnOnce(&mut Transition, &Policy)) -> Transition {
        let mut transition = Transition::new(self.device.clone(), Time(0));
        rule(&mut transition, &self.policy);
        self.device = transition.device.clone();
        transition
    }

    /// Records an attempt under the first key, which counts until the host's uptime is 1,000 ms.
    fn attest(&mut self, cause: Cause, differences: &[Pages]) -> Transition {
        let (release, differences) = (Some("r1".into()), differences.into());
        let outcome = Outcome {
            device: 1,
            generation: 1,
            evidence: Evidence { cause, release, differences, ..Evidence::default() },
            written: vec![],
            approximate: false,
            cursor: WriteCursor::default(),
            began: Time(0),
            expires_ms: 1000,
            full_pass: None,
            rechecks: 0,
        };
        self.apply(|transition, policy| transition.record(&outcome, policy, RUN))
    }

    fn cause_at(&self, run: Option<i64>, uptime_ms: i64, calendar: i64) -> Cause {
        let now = Now { calendar: Time(calendar), uptime_ms };
        device_status(self.device.clone(), &self.policy, run, now).cause
    }

    fn cause(&self) -> Cause {
        self.cause_at(Some(RUN.id), 0, 0)
    }
}

fn page(start: u64) -> Pages {
    let (pd, region) = ("pump".into(), "code".into());
    Pages { pd, region, start, end: start + 4096, symbols: vec![], changed: Default::default() }
}

fn alerts(transition: &Transition) -> Vec<(Option<Cause>, Cause)> {
    transition.alerts.iter().map(|alert| (alert.previous, alert.device.cause)).collect()
}

#[test]
fn trust_needs_fresh_evidence_from_the_running_watcher_whatever_the_calendar_says() {
    let mut world = World::new();
    assert_eq!(world.cause(), Cause::NotYetAttested);
    assert_eq!(alerts(&world.attest(Cause::Matches, &[])), []);
    assert_eq!(world.cause_at(Some(1), 999, i64::MAX), Cause::Matches);
    for (run, uptime_ms) in [(Some(1), 1000), (Some(2), 0), (None, 0)] {
        assert_eq!(world.cause_at(run, uptime_ms, 0), Cause::Expired);
    }
}

#[test]
fn an_attestation_that_changes_nothing_stores_nothing_new() {
    let mut world = World::new();
    world.attest(Cause::ChangedMemory, &[page(0)]);
    let again = world.attest(Cause::ChangedMemory, &[page(0)]);
    assert!(again.events.is_empty() && again.alerts.is_empty() && again.cursor.is_none());
}

#[test]
fn a_finding_widens_and_holds_until_it_is_acknowledged() {
    let mut world = World::new();
    world.attest(Cause::Matches, &[]);
    let found = world.attest(Cause::ChangedMemory, &[page(0)]);
    assert_eq!(alerts(&found), [(Some(Cause::Matches), Cause::ChangedMemory)]);
    world.attest(Cause::ChangedMemory, &[page(4096)]);
    assert_eq!(world.device.findings[0].pages, [Pages { end: 8192, ..page(0) }]);

    assert_eq!(alerts(&world.attest(Cause::Matches, &[])), []);
    assert_eq!(world.cause(), Cause::ChangedMemory);
    let acknowledged = world.apply(|transition, policy| {
        transition.acknowledge("reflashed").unwrap();
        transition.review(policy);
    });
    assert_eq!(alerts(&acknowledged), [(Some(Cause::ChangedMemory), Cause::Matches)]);
}

#[test]
fn an_outage_shows_at_once_and_is_announced_once_confirmed() {
    let mut world = World::new();
    world.attest(Cause::Matches, &[]);
    assert_eq!(alerts(&world.attest(Cause::NoAnswer, &[])), []);
    assert_eq!(world.cause(), Cause::NoAnswer);
    let confirmed = world.attest(Cause::NoAnswer, &[]);
    assert_eq!(alerts(&confirmed), [(Some(Cause::Matches), Cause::NoAnswer)]);
    assert_eq!(alerts(&world.attest(Cause::NoAnswer, &[])), []);
}

#[test]
fn an_answer_under_a_key_that_was_replaced_or_revoked_counts_for_nothing() {
    let mut world = World::new();
    world.apply(|transition, _| transition.revoke(None));
    assert!(world.attest(Cause::Matches, &[]).events.is_empty());
    assert_eq!(world.cause(), Cause::Revoked);
    world.apply(|transition, _| transition.rekey(2).unwrap());
    world.attest(Cause::Matches, &[]);
    assert_eq!(world.cause(), Cause::NotYetAttested);
}

#[test]
fn a_change_of_policy_changes_the_verdict_without_new_evidence() {
    let mut world = World::new();
    world.attest(Cause::Matches, &[]);
    world.policy.retire("r1", Time(0)).unwrap();
    assert_eq!(world.cause(), Cause::RetiredRelease);
    world.policy.reinstate("r1").unwrap();
    assert_eq!(world.cause(), Cause::UnassignedRelease);
    world.policy.assign("r1", &Assignee::Device(1)).unwrap();
    assert_eq!(world.cause(), Cause::Matches);
}
