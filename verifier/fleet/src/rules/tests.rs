//! Tests of the rules alone, with no database, socket or clock.

use std::time::Duration;

use super::*;
use crate::model::*;
use hydra_verifier_core::{Pages, Platform, WriteCursor};

const RUN: Run = Run { id: 1, debounce: 2, clock_offset_ms: 0 };

/// One device, and a policy that lets it run the release `r1`.
struct World {
    device: DeviceState,
    policy: Policy,
    boot: u32,
}

impl World {
    fn new() -> Self {
        let release = Release { id: "r1".into(), name: "1.0".into(), ..Release::default() };
        let mut policy =
            Policy { releases: [(release.id.clone(), release)].into(), ..Policy::default() };
        policy.assign("r1", &Assignee::Group("pumps".into())).unwrap();
        let device = DeviceState::new("pump".into(), "pumps".into(), Platform::Sel4, 1);
        Self { device, policy, boot: 1 }
    }

    fn apply(&mut self, rule: impl FnOnce(&mut Transition, &Policy)) -> Transition {
        let mut transition = Transition::new(self.device.clone(), moment(Some(RUN.id), 0, 0));
        rule(&mut transition, &self.policy);
        self.device = transition.device.clone();
        transition
    }

    /// Records an attempt under the first key, which counts until the host's uptime is 1,000 ms.
    fn attest(&mut self, cause: Cause, differences: &[Pages]) -> Transition {
        let now = moment(None, 0, 0).now;
        let expiry = Duration::from_secs(1);
        let mut outcome = Outcome::begin(self.device.clone(), WriteCursor::default(), now, expiry);
        outcome.generation = 1;
        outcome.cut_short = differences.iter().any(|run| run.approximate);
        let release = Some("r1".into());
        let boot_id = Some(self.boot.to_string());
        let differences = differences.into();
        outcome.observations =
            Observations { cause, release, boot_id, differences, ..Observations::default() };
        self.apply(|transition, policy| transition.record(&outcome, policy, RUN))
    }

    fn cause_at(&self, run: Option<i64>, steady_ms: i64, calendar: i64) -> Cause {
        cause_at(&self.device, &self.policy, &moment(run, steady_ms, calendar))
    }

    fn cause(&self) -> Cause {
        self.cause_at(Some(RUN.id), 0, 0)
    }
}

fn moment(run: Option<i64>, steady_ms: i64, calendar: i64) -> Moment {
    let watchers = run.map(watcher).into_iter().collect();
    Moment { now: Now { calendar: Time(calendar), steady_ms }, watched_ms: 0, watchers }
}

fn watcher(run: i64) -> WatcherState {
    WatcherState { run, is_alive: true, is_vouching: true, ..WatcherState::default() }
}

fn among(runs: &[i64], steady_ms: i64) -> Moment {
    Moment { watchers: runs.iter().copied().map(watcher).collect(), ..moment(None, steady_ms, 0) }
}

fn page(start: u64) -> Pages {
    Pages {
        anomaly: None,
        pd: "pump".into(),
        region: "code".into(),
        start,
        end: start + 4096,
        symbols: Vec::new(),
        changed: Default::default(),
        approximate: false,
    }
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
    for (run, steady_ms) in [(Some(1), 1000), (Some(2), 0), (None, 0)] {
        assert_eq!(world.cause_at(run, steady_ms, 0), Cause::Expired);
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
        transition.acknowledge("reflashed");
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
    world.apply(|transition, policy| transition.revoke(policy, None));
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
    world.policy.assign("r1", &Assignee::Device(0)).unwrap();
    assert_eq!(world.cause(), Cause::Matches);
}

#[test]
fn a_search_that_is_cut_short_neither_loses_pages_nor_hides_new_ones() {
    let somewhere = |start| Pages { end: start + 0x10000, approximate: true, ..page(start) };
    let mut world = World::new();
    world.attest(Cause::ChangedMemory, &[page(0)]);
    world.attest(Cause::ChangedMemory, &[somewhere(0x10000)]);
    assert_eq!(world.device.findings[0].pages, [page(0), somewhere(0x10000)]);
    let narrowed = world.attest(Cause::ChangedMemory, &[page(0x12000)]);
    assert_eq!(world.device.findings[0].pages, [page(0), page(0x12000)]);
    assert!(narrowed.alerts.len() == 1 && !world.device.findings[0].approximate);

    // No search in a later boot can tell which of those pages it was.
    world.attest(Cause::ChangedMemory, &[somewhere(0x20000)]);
    world.boot += 1;
    world.attest(Cause::ChangedMemory, &[page(0)]);
    assert_eq!(world.device.findings[0].pages, [page(0), page(0x12000), somewhere(0x20000)]);
}

#[test]
fn a_finding_counts_though_the_key_was_revoked_before_it_was_recorded() {
    let mut world = World::new();
    world.apply(|transition, policy| transition.revoke(policy, None));
    let found = world.attest(Cause::ChangedMemory, &[page(0)]);
    assert_eq!(alerts(&found), [(Some(Cause::Revoked), Cause::ChangedMemory)]);
}

#[test]
fn a_dead_device_stays_unreachable_for_as_long_as_any_watcher_runs() {
    let mut world = World::new();
    world.attest(Cause::NoAnswer, &[]);
    let causes = [Some(1), Some(2), None].map(|run| world.cause_at(run, 5000, 0));
    assert_eq!(causes, [Cause::NoAnswer, Cause::NoAnswer, Cause::Expired]);
}

#[test]
fn loading_is_announced_only_if_boot_after_boot_gets_no_further() {
    let mut world = World::new();
    world.attest(Cause::Matches, &[]);
    world.boot += 1;
    let kinds = |transition: &Transition| Vec::from_iter(transition.alerts.iter().map(|a| a.kind));
    assert_eq!(kinds(&world.attest(Cause::Loading, &[page(0)])), [AlertKind::Reboot]);
    assert!((0..5).all(|_| world.attest(Cause::Loading, &[page(0)]).alerts.is_empty()));
    world.boot += 1;
    let stuck = world.attest(Cause::Loading, &[page(0)]);
    assert_eq!(kinds(&stuck), [AlertKind::Verdict, AlertKind::Reboot]);
    assert_eq!(alerts(&stuck)[0], (Some(Cause::Matches), Cause::Loading));
}

#[test]
fn times_are_read_as_people_write_them() {
    let now = Time::parse("2026-03-01T12:00:00Z", Time(0)).unwrap();
    for (typed, meant) in [
        ("2026-03-01", "2026-03-01T00:00:00Z"),
        (" 2026-03-01 14:30 ", "2026-03-01T14:30:00Z"),
        ("2026-03-01T14:30:05+01:00", "2026-03-01T13:30:05Z"),
        ("2h", "2026-03-01T10:00:00Z"),
        ("1 day ago", "2026-02-28T12:00:00Z"),
    ] {
        assert_eq!(Time::parse(typed, now).unwrap().to_string(), meant);
    }
    assert!(["01/03/2026", "2026-02-30", "5"].iter().all(|typed| Time::parse(typed, now).is_err()));
}

#[test]
fn watchers_get_even_shares_and_only_a_leavers_devices_move() {
    let owners = |runs: &[i64]| {
        let moment = among(runs, 0);
        Vec::from_iter((1..=30_000).map(|device| moment.owner(device, None).unwrap().run))
    };
    let three = owners(&[7, 8, 1 << 46]);
    let two = owners(&[7, 8]);
    for run in [7, 8, 1 << 46] {
        let share = three.iter().filter(|owner| **owner == run).count();
        assert!((9_700..10_300).contains(&share), "{share}");
    }
    assert!(three.iter().zip(&two).all(|(before, after)| before == after || *before == 1 << 46));
    // Watchers of other releases must choose the same owners.
    assert_eq!(two[..8], [8, 8, 7, 7, 7, 8, 8, 8]);
}

#[test]
fn a_watcher_that_wakes_late_overwrites_nothing_and_loses_no_finding() {
    // Another watcher owns the device now, or has tried it since and given it back.
    for runs in [&[2][..], &[1]] {
        let mut world = World::new();
        world.attest(Cause::Matches, &[]);
        let validity = Validity { run: 2, began_ms: 500, expires_ms: 9000 };
        world.device.last_attempt.as_mut().unwrap().validity = validity;
        let now = moment(None, 100, 0).now;
        let expiry = Duration::from_secs(60);
        let mut outcome = Outcome::begin(world.device.clone(), WriteCursor::default(), now, expiry);
        outcome.observations.cause = Cause::NoAnswer;
        outcome.written = vec![page(0)];

        let mut late = Transition::new(world.device.clone(), among(runs, 600));
        late.record(&outcome, &world.policy, RUN);
        assert_eq!(late.device.observations, world.device.observations);
        assert_eq!(late.device.last_attempt, world.device.last_attempt);
        assert_eq!(alerts(&late), [(Some(Cause::Matches), Cause::RestoredWrite)]);
        assert!(late.cursor.is_none());
    }
}

#[test]
fn trust_needs_both_the_evidences_watcher_and_the_devices_to_be_recording() {
    let mut world = World::new();
    world.attest(Cause::Matches, &[]);
    world.device.claimed_by = Some(2);
    let cause = |watchers: [WatcherState; 2], steady_ms| {
        let moment = Moment { watchers: watchers.into(), ..moment(None, steady_ms, 0) };
        cause_at(&world.device, &world.policy, &moment)
    };
    assert_eq!(cause([watcher(1), watcher(2)], 0), Cause::Matches);
    assert_eq!(cause([watcher(1), watcher(2)], -1), Cause::Expired);
    for (index, is_alive) in [(0, false), (0, true), (1, false), (1, true)] {
        let mut watchers = [watcher(1), watcher(2)];
        watchers[index].is_alive = is_alive;
        watchers[index].is_vouching = !is_alive;
        assert_eq!(cause(watchers, 0), Cause::Expired);
    }
}

#[test]
fn a_check_in_moves_only_a_device_that_its_watcher_does_not_reach() {
    for (cause, owner) in [(Cause::Matches, 1), (Cause::NoAnswer, 2)] {
        let mut world = World::new();
        world.attest(cause, &[]);
        world.device.claimed_by = Some(1);
        let mut transition = Transition::new(world.device, among(&[1, 2], 0));
        transition.claim(2);
        assert_eq!(transition.device.claimed_by, Some(owner));
    }
}

#[test]
fn a_device_is_spared_its_rehash_only_while_a_quick_pass_is_younger_than_the_limit() {
    let limit = Duration::from_secs(100);
    let period = Duration::from_secs(5);
    let mut passes = FullPasses::default();
    passes.note_digests(0);
    assert_eq!([79_999, 80_000].map(|now| passes.is_due(now, limit, period)), [false, true]);
    assert_eq!(passes.max_age(80_000, limit), limit);
    passes.confirm(80_000);
    assert_eq!([159_999, 160_000].map(|now| passes.is_due(now, limit, period)), [false, true]);
    assert_eq!([179_999, 180_000].map(|now| passes.max_age(now, limit)), [Duration::MAX, limit]);
}
