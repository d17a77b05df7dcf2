//! Decides what each attempt at a device does, what follows from its result, and when the next
//! attempt starts. The planner does no I/O and reads no clock: the poller gives it the time, does
//! what it asks for, and reports back.

use std::sync::Arc;
use std::time::Duration;

use hydra_protocol::BootId;
use hydra_verifier_core::WriteCursor;
use tokio::time::Instant;

use super::mailbox::Enrolment;
use super::settings::Timing;
use crate::model::{Cause, DeviceState, Now, Observations, Outcome, Time};
use crate::rules::FullPasses;

/// An attempt that ends this long after its timeout was interrupted, as by a pause of the host.
const LONGEST_OVERTIME: Duration = Duration::from_secs(2);

/// How many times `--timeout` slow work gets, such as the full pass of a recheck. The user chooses
/// that timeout for an incremental attestation, which is far quicker.
const SLOW_FACTOR: u32 = 10;

/// The share of a period from one attempt to the next. The remainder is for the attempt itself, so
/// that a change is seen within one period.
const JITTER: std::ops::Range<f64> = 0.8..0.95;

/// The least time between attempts that were asked for, because anyone can replay a check-in.
pub const MIN_GAP: Duration = Duration::from_millis(500);

/// What is kept of one device between attempts. A large fleet has many planners, so each is small.
pub struct Planner {
    pub enrolment: Arc<Enrolment>,
    /// The observations of the last attempt, which the store may not have yet.
    pub observations: Observations,
    cursor: WriteCursor,
    /// How many rechecks had been asked for when the last attempt began.
    rechecks: i64,
    recheck: Recheck,
    passes: FullPasses,
    is_first_attempt: bool,
    /// Whether the device's vault has been offered every secret in this boot.
    pub has_all_secrets: bool,
    /// The boot in which the device has said whether its active slot is damaged.
    pub slots_known_in: Option<BootId>,
}

/// The state of a full pass that cannot wait until the device's digests are old.
#[derive(Clone, Copy, PartialEq)]
enum Recheck {
    None,
    Wanted,
    /// The device was asked for the pass at this time, and has not reported it.
    Begun(Instant),
}

/// The attestation that the poller is to make.
#[derive(Debug, PartialEq)]
pub struct Measurement {
    /// The device hashes again each page whose digest is this old. Zero forces a full pass.
    pub max_age_s: u32,
    /// The time to allow from now, if the attempt's own timeout is too short.
    pub timeout: Option<Duration>,
}

/// What the poller is to do with an attempt's outcome.
#[derive(Debug, PartialEq)]
pub enum Ending {
    Record,
    /// Record the outcome once the roster has read the store again. If this watcher had hung,
    /// another may have taken the device over and reported the same writes long ago. The roster
    /// then stops the poller.
    RecordAfterRoster,
    /// The watcher itself was paused, so the silence says nothing about the device.
    Discard,
}

impl Planner {
    /// Continues from the `stored` state of a device, whichever watcher stored it.
    pub fn new(mut enrolment: Arc<Enrolment>, stored: DeviceState, cursor: WriteCursor) -> Self {
        // The stored observations belong to the stored address.
        if stored.address != enrolment.address {
            Arc::make_mut(&mut enrolment).address = stored.address;
        }
        Self {
            enrolment,
            observations: stored.observations,
            cursor,
            rechecks: stored.last_attempt.map_or(0, |attempt| attempt.rechecks),
            recheck: Recheck::None,
            passes: FullPasses::default(),
            is_first_attempt: true,
            has_all_secrets: false,
            slots_known_in: None,
        }
    }

    /// Takes in the device's latest enrolment, and returns the outcome for a new attempt to fill.
    pub fn begin(&mut self, enrolment: Arc<Enrolment>, now: Now, timing: &Timing) -> Outcome {
        if self.enrolment.address != enrolment.address {
            self.observations.reached_at = None;
        }
        self.has_all_secrets &= self.enrolment.edits == enrolment.edits;
        let is_recheck = self.rechecks != enrolment.rechecks;
        if is_recheck {
            self.recheck = Recheck::Wanted;
        }
        self.rechecks = enrolment.rechecks;
        self.enrolment = enrolment;

        let device = self.enrolment.device_state(self.observations.clone());
        let mut outcome = Outcome::begin(device, self.cursor.clone(), now, timing.expiry);
        // Someone is waiting for a first verdict or a recheck, so the recorder must not delay it.
        outcome.is_news = std::mem::take(&mut self.is_first_attempt) || is_recheck;
        outcome
    }

    /// Returns the timeout for a quick pass, if one is due. `outcome` has the device's welcome.
    pub fn quick_pass(&mut self, outcome: &Outcome, timing: &Timing) -> Option<Duration> {
        if self.observations.boot_id != outcome.observations.boot_id {
            self.passes = FullPasses::default();
        }
        if !FullPasses::is_steady(&self.observations, &outcome.observations) {
            None
        } else if self.recheck == Recheck::Wanted {
            Some(timing.slow_timeout())
        } else {
            let is_due = self.passes.is_due(outcome.began_ms, timing.full_pass, timing.period);
            is_due.then_some(timing.timeout)
        }
    }

    /// Plans the attestation of the boot `boot_id`. `matched` is the result of any quick pass.
    pub fn measurement(
        &mut self,
        outcome: &Outcome,
        boot_id: &str,
        matched: Option<bool>,
        now: Instant,
        timing: &Timing,
    ) -> Measurement {
        if matched == Some(true) {
            self.passes.confirm(outcome.began_ms);
            self.recheck = Recheck::None;
        }
        // The first verdict of a boot reads all memory, because digests that the device made
        // earlier cannot show a change that bypassed the MMU.
        if self.recheck == Recheck::None && !self.cursor.is_of(boot_id) {
            self.recheck = Recheck::Wanted;
        }
        if matched == Some(false) || self.recheck == Recheck::Wanted {
            self.recheck = Recheck::Begun(now);
            self.passes = FullPasses::default();
            return Measurement { max_age_s: 0, timeout: Some(timing.slow_timeout()) };
        }
        let mut max_age = self.passes.max_age(outcome.began_ms, timing.full_pass);
        // The device may have finished the full pass after we timed out. Accept that result: a new
        // pass would time out again.
        if let Recheck::Begun(start) = self.recheck {
            max_age = max_age.min(now - start + Duration::from_secs(1));
        }
        Measurement { max_age_s: max_age.as_secs().try_into().unwrap_or(u32::MAX), timeout: None }
    }

    /// Takes the attestation's result. The outcome's last full pass becomes the later of the
    /// device's own and the last quick pass that matched.
    pub fn note_measurement(&mut self, is_measured: bool, outcome: &mut Outcome) {
        if is_measured {
            self.recheck = Recheck::None;
        }
        if let Some(Time(oldest_digest)) = outcome.full_pass {
            let steady_to_calendar = outcome.began.0 - outcome.began_ms;
            self.passes.note_digests(oldest_digest - steady_to_calendar);
            outcome.full_pass = self.passes.latest_ms().map(|ms| Time(ms + steady_to_calendar));
        }
    }

    /// Returns whether to ask about a damaged slot, which is done once in each boot. The verdict
    /// does not show such damage, because U-Boot may fall back to a release that is still assigned.
    pub fn is_slot_check_due(&self, outcome: &Outcome, boot_id: BootId) -> bool {
        self.slots_known_in != Some(boot_id) && outcome.observations.cause != Cause::NoAnswer
    }

    /// Keeps what the next attempt needs of an outcome that is about to be recorded.
    pub fn finish(&mut self, outcome: &mut Outcome) {
        self.has_all_secrets &= self.observations.boot_id == outcome.observations.boot_id;
        outcome.finish(&mut self.observations);
        self.cursor = outcome.cursor.clone();
    }

    /// Returns whether to look for secrets to deliver, after an attempt has finished.
    pub fn are_secrets_due(&mut self, has_vault_clients: bool) -> bool {
        if self.observations.cause != Cause::Matches || self.observations.boot_id.is_none() {
            return false;
        }
        // A device that has no vault to enrol, and never had a secret, needs no query.
        self.has_all_secrets |= self.enrolment.edits == 0 && !has_vault_clients;
        !self.has_all_secrets
    }
}

impl Timing {
    pub(super) fn slow_timeout(&self) -> Duration {
        self.timeout * SLOW_FACTOR
    }
}

/// Decides about an attempt that ended with `cause`, `overtime` after its timeout.
pub fn ending(cause: Cause, overtime: Duration) -> Ending {
    match cause {
        Cause::NoAnswer if overtime > LONGEST_OVERTIME => Ending::Discard,
        Cause::RestoredWrite => Ending::RecordAfterRoster,
        _ => Ending::Record,
    }
}

/// Returns when the attempt is due that follows one which `began` then. `random` is from 0 to 1.
pub fn next_attempt(began: Instant, period: Duration, random: f64) -> Instant {
    began + period.mul_f64(JITTER.start + (JITTER.end - JITTER.start) * random)
}

#[cfg(test)]
mod tests {
    use hydra_protocol::DeviceKey;
    use hydra_verifier_core::Platform;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const TIMING: Timing = Timing {
        period: Duration::from_mins(1),
        full_pass: Duration::from_hours(1),
        timeout: SECOND,
        expiry: Duration::from_mins(3),
    };
    const FULL_PASS: Measurement =
        Measurement { max_age_s: 0, timeout: Some(Duration::from_secs(10)) };

    fn planner() -> Planner {
        let device = DeviceState::new("a".into(), String::new(), Platform::Simulator, 0);
        let enrolment = Enrolment::new(device.clone(), DeviceKey::new([7; 32]));
        Planner::new(enrolment.into(), device, WriteCursor::default())
    }

    /// Begins an attempt `minutes` after the start, in which the device matches in `boot_id`.
    fn begin(planner: &mut Planner, minutes: i64, boot_id: &str) -> Outcome {
        let now = Now { calendar: Time(minutes * 60_000), steady_ms: minutes * 60_000 };
        let mut outcome = planner.begin(planner.enrolment.clone(), now, &TIMING);
        outcome.observations.boot_id = Some(boot_id.into());
        outcome.conclude(Cause::Matches, String::new());
        outcome
    }

    /// Returns a planner whose device made a full pass at the start, and matched.
    fn steady_planner() -> Planner {
        let mut planner = planner();
        let mut outcome = begin(&mut planner, 0, "boot");
        outcome.full_pass = Some(Time(0));
        planner.note_measurement(true, &mut outcome);
        planner.finish(&mut outcome);
        planner
    }

    #[test]
    fn a_new_boot_gets_a_full_pass_which_is_not_begun_again_after_a_timeout() {
        let mut planner = planner();
        let start = Instant::now();
        let mut outcome = begin(&mut planner, 0, "boot");
        assert_eq!(planner.quick_pass(&outcome, &TIMING), None);
        assert_eq!(planner.measurement(&outcome, "boot", None, start, &TIMING), FULL_PASS);
        planner.note_measurement(false, &mut outcome);
        let later = start + 60 * SECOND;
        let retry = planner.measurement(&outcome, "boot", None, later, &TIMING);
        assert_eq!(retry, Measurement { max_age_s: 61, timeout: None });
        assert_eq!(planner.measurement(&outcome, "boot", Some(false), later, &TIMING), FULL_PASS);
    }

    #[test]
    fn a_quick_pass_is_due_in_the_same_boot_near_the_limit_or_for_a_recheck() {
        for (minutes, boot_id, rechecks, timeout) in [
            (55, "boot", 0, None),
            (56, "boot", 0, Some(SECOND)),
            (1, "boot", 1, Some(10 * SECOND)),
            (56, "other", 1, None),
        ] {
            let mut planner = steady_planner();
            Arc::make_mut(&mut planner.enrolment).rechecks = rechecks;
            let outcome = begin(&mut planner, minutes, boot_id);
            assert_eq!(outcome.is_news, rechecks > 0);
            assert_eq!(planner.quick_pass(&outcome, &TIMING), timeout, "after {minutes} minutes");
        }
    }

    #[test]
    fn secrets_are_due_once_in_each_boot_and_only_after_a_match() {
        assert!(!planner().are_secrets_due(true));
        assert!(!steady_planner().are_secrets_due(false));
        let mut planner = steady_planner();
        assert!(planner.are_secrets_due(true));
        planner.has_all_secrets = true;
        for (boot_id, is_due) in [("boot", false), ("other", true)] {
            let mut outcome = begin(&mut planner, 1, boot_id);
            planner.finish(&mut outcome);
            assert_eq!(planner.are_secrets_due(true), is_due);
        }
    }

    #[test]
    fn only_silence_during_a_pause_of_the_host_is_discarded() {
        assert_eq!(ending(Cause::NoAnswer, 2 * SECOND), Ending::Record);
        assert_eq!(ending(Cause::NoAnswer, 3 * SECOND), Ending::Discard);
        assert_eq!(ending(Cause::ChangedMemory, 3 * SECOND), Ending::Record);
        assert_eq!(ending(Cause::RestoredWrite, 3 * SECOND), Ending::RecordAfterRoster);
    }
}
