//! Moves a device to another release: sends it, has it tried, and confirms it only if it is trusted.
//!
//! The device keeps all the state. Each round starts by asking where things stand, so a silence, a
//! power cut, a reboot and a verifier that starts again are all handled alike.

use std::time::Duration;

use hydra_protocol::{Authentic, CommandError, Welcome};
use hydra_recovery::card::{FailedTrial, Failure};
use hydra_recovery::commands::{CardStatus, Opcode, Status};
use zerocopy::TryFromBytes;
use zerocopy::little_endian::U32;

use super::commands::{CommandSession, Stop};
use super::operation::Update;
use super::outcome::{Effect, Outcome};
use super::slots::{TrialFailure, awaited_domains, damage};
use super::steps::{Halt, OperationRun, POLL, Step};
use crate::{Attestation, Diagnosis, Pages, Transport};

/// An update takes one reboot, and a failed one two.
const MOST_REBOOTS: usize = 12;

/// How often a trial is asked whether it has crashed, or has reported its health.
const TRIAL_POLL: Duration = Duration::from_secs(1);

/// How a round has ended.
enum Round {
    Ended(Box<Outcome>),
    /// The device is about to reboot.
    Rebooting,
}

impl From<Outcome> for Round {
    fn from(outcome: Outcome) -> Self {
        Self::Ended(outcome.into())
    }
}

/// What is kept from round to round.
#[derive(Default)]
struct Attempt {
    /// The bytes of the image that are on the card.
    written: usize,
    /// Whether the device may be on trial, and so may fall silent until that has run out.
    may_be_on_trial: bool,
    /// Whether the device has been seen on trial.
    was_on_trial: bool,
    /// Why this verifier rejected the trial, or could not confirm it.
    fault: Option<(String, Vec<Pages>)>,
    /// What the trial said of itself. The release that comes back may be too old to repeat that.
    seen: Option<FailedTrial>,
    /// The damage to the kept slot that the device has reported.
    damage: Option<String>,
}

impl Attempt {
    /// Whether another round may get past what has ended this one.
    fn can_outlast(&self, halt: &Halt) -> bool {
        match halt {
            Halt::Ended(outcome) => outcome.effect == Effect::Unreachable,
            Halt::Stopped(stop) => {
                // A trial that cannot be confirmed ends by itself, and that is then the outcome.
                let holds_up_trial =
                    stop.is(CommandError::DiskFailed) || stop.is(CommandError::NotHealthy);
                matches!(stop, Stop::Silent)
                    || stop.is(CommandError::Busy)
                    || (self.was_on_trial && holds_up_trial)
            }
        }
    }

    /// Notes what a status of the new release says of its trial.
    fn observe(&mut self, update: &Update, status: &Status) {
        let release = update.package.signed.manifest.release;
        if status.is_trial != 0 {
            self.seen = Some(FailedTrial { release, awaited: status.awaited, ..status.failed });
        } else if status.failed.release == release && status.attempt == update.attempt {
            self.seen = Some(status.failed);
        }
    }

    fn rolled_back(&mut self, update: &Update, failure: Failure) -> Outcome {
        let mut described = match &self.seen {
            Some(record) => TrialFailure::new(failure, record, &update.expected.reference),
            None => TrialFailure::without_record(failure),
        };
        let mut pages = Vec::new();
        if let Some(fault) = self.fault.take().filter(|_| described.crash.is_none()) {
            (described.reason, pages) = fault;
        }
        let reason = format!(
            "the new release failed its trial, and the old one runs again: {}",
            described.reason
        );
        Outcome {
            crash: described.crash.map(Box::new),
            unhealthy: described.unhealthy,
            ..Outcome::new(Effect::RolledBack, reason).with_pages(pages)
        }
    }
}

impl<T: Transport> OperationRun<'_, T> {
    /// Ends as unreachable only if the device fell silent, and then the same update can go on later.
    pub(super) async fn update(
        &mut self,
        update: &Update,
        mut welcome: Authentic<Welcome>,
    ) -> Step<Outcome> {
        let trial_time = Duration::from_secs(update.expected.reference.offers().trial_s.into());
        let trial_patience = trial_time + self.patience.boot * 2;
        let mut attempt = Attempt::default();
        let mut reboots = 0;
        let mut stuck_since = None;
        while reboots < MOST_REBOOTS {
            let written_before = attempt.written;
            let round = self.round(update, &welcome, &mut attempt).await;
            if attempt.written > written_before {
                stuck_since = None;
            }
            let patience =
                if attempt.may_be_on_trial { trial_patience } else { self.patience.boot };
            let old_boot = match round {
                Ok(Round::Ended(mut outcome)) => {
                    if let Some(damage) = attempt.damage {
                        let is_repaired = outcome.effect == Effect::Shown;
                        let link = if is_repaired { "; before this update," } else { "; also," };
                        outcome.reason += &format!("{link} it reported that {damage}");
                    }
                    return Ok(*outcome);
                }
                Ok(Round::Rebooting) | Err(Halt::Stopped(Stop::Rebooted)) => Some(welcome.boot_id),
                Err(halt) if attempt.can_outlast(&halt) => {
                    let now = self.transport.elapsed();
                    if now - *stuck_since.get_or_insert(now) > patience {
                        return Err(halt);
                    }
                    self.pause(POLL).await?;
                    None
                }
                Err(halt) => return Err(halt),
            };
            let last = std::mem::replace(&mut welcome, self.meet(old_boot, patience).await?);
            if welcome.boot_id != last.boot_id {
                reboots += 1;
                stuck_since = None;
            }
        }
        Ok(Outcome::new(
            Effect::Inconclusive,
            "it keeps rebooting; what it has been sent is kept for the next try",
        ))
    }

    async fn round(
        &mut self,
        update: &Update,
        welcome: &Welcome,
        attempt: &mut Attempt,
    ) -> Step<Round> {
        let (mut orders, mut status) = self.open(welcome).await?;
        let runs_it = welcome.release == update.package.signed.manifest.release;
        if runs_it && attempt.may_be_on_trial {
            status = self.wait_for_card(&mut orders, status).await?;
        }
        self.note_damage(&status, welcome, attempt);
        if runs_it || status.is_trial == 0 {
            attempt.observe(update, &status);
        }
        let failure = Failure::try_read_from_bytes(&[status.failure]).ok();
        if status.is_resetting != 0 {
            return Ok(Round::Rebooting);
        } else if runs_it && status.is_trial != 0 {
            return self.judge_trial(update, &mut orders, status, attempt).await;
        } else if let Some(failure) = failure.filter(|_| status.attempt == update.attempt) {
            return Ok(attempt.rolled_back(update, failure).into());
        } else if runs_it && self.is_kept(&mut orders, &status).await? {
            let attestation = self.attest_new_release(update, &orders).await?;
            return Ok(match attestation.diagnosis {
                Diagnosis::Matches => kept(&status, attempt).into(),
                _ => self.distrust("it runs that release", attestation).into(),
            });
        } else if runs_it {
            // The check has found the kept slot damaged, so the release is sent again.
            let status = orders.status(self.link()).await?;
            self.note_damage(&status, welcome, attempt);
        }

        if let Some(failure) = failure {
            let described = TrialFailure::new(failure, &status.failed, &update.expected.reference);
            self.say(format!("its last trial failed: {}", described.reason));
        }
        self.transfer(update, &mut orders, &mut attempt.written).await?;
        self.record_state().await?;
        self.say("checking the slot");
        attempt.may_be_on_trial = true;
        while self.command_for_status(&mut orders, &[], Opcode::Activate, &()).await?.is_resetting
            == 0
        {}
        self.say("waiting for it to boot the new release on trial");
        Ok(Round::Rebooting)
    }

    fn note_damage(&mut self, status: &Status, welcome: &Welcome, attempt: &mut Attempt) {
        if attempt.damage.is_none() {
            attempt.damage = damage(status, &welcome.release);
            attempt.damage.iter().for_each(|damage| self.say(damage));
        }
    }

    /// Gives a device that could not read its card at boot the time to try again.
    async fn wait_for_card(
        &mut self,
        orders: &mut CommandSession<'_>,
        mut status: Status,
    ) -> Step<Status> {
        let until = self.transport.elapsed() + self.patience.boot;
        let is_trying = |status: &Status| {
            status.card == CardStatus::Unreadable as u8 || status.card == CardStatus::Absent as u8
        };
        while is_trying(&status) && self.transport.elapsed() < until {
            self.pause(TRIAL_POLL).await?;
            status = orders.status(self.link()).await?;
        }
        Ok(status)
    }

    /// Lets a trial run until it has soaked and reported its health, attests it, and ends it accordingly.
    async fn judge_trial(
        &mut self,
        update: &Update,
        orders: &mut CommandSession<'_>,
        mut status: Status,
        attempt: &mut Attempt,
    ) -> Step<Round> {
        attempt.may_be_on_trial = true;
        attempt.was_on_trial = true;
        if status.awaited != 0 {
            let names = awaited_domains(status.awaited.get(), &update.expected.reference);
            self.say(format!("it is on trial; waiting for {} to report healthy", names.join(", ")));
        }
        self.say("it is on trial; attesting it");
        let soaked = self.transport.elapsed() + update.soak;
        // The device's own deadline ends this wait, if a domain never reports.
        while status.is_trial != 0 && (status.awaited != 0 || self.transport.elapsed() < soaked) {
            let left = soaked.saturating_sub(self.transport.elapsed());
            self.pause(if left.is_zero() { TRIAL_POLL } else { left.min(TRIAL_POLL) }).await?;
            status = orders.status(self.link()).await?;
            attempt.observe(update, &status);
        }
        if status.is_resetting != 0 {
            return Ok(Round::Rebooting);
        }

        let attestation = self.attest_new_release(update, orders).await?;
        if attestation.diagnosis != Diagnosis::Matches {
            let distrusted = self.distrust("it booted", attestation);
            attempt.fault = Some((distrusted.reason, distrusted.pages));
            self.say("it is not trusted; waiting for it to fall back");
            self.command_for_status(orders, &[], Opcode::Reject, &()).await?;
            return Ok(Round::Rebooting);
        }
        let status = match self.command_for_status(orders, &[], Opcode::Confirm, &()).await {
            Err(stop) if stop.is(CommandError::DiskFailed) => {
                attempt.fault = Some((format!("it could not be confirmed: {stop}"), Vec::new()));
                return Err(stop.into());
            }
            // Another verifier has confirmed it. The check below does not rely on that.
            Err(stop) if stop.is(CommandError::NotOnTrial) => orders.status(self.link()).await?,
            other => other?,
        };
        if !self.is_kept(orders, &status).await? {
            let reason =
                "it passed its trial, but its slot is now damaged; `update` again repairs it";
            return Ok(Outcome::new(Effect::Inconclusive, reason).into());
        }
        Ok(kept(&status, attempt).into())
    }

    async fn attest_new_release(
        &mut self,
        update: &Update,
        orders: &CommandSession<'_>,
    ) -> Step<Attestation> {
        let attestation = self.measure_new_boot(&update.expected).await?;
        if attestation.welcome.is_some_and(|welcome| welcome.boot_id != orders.boot_id) {
            return Err(Stop::Rebooted.into());
        }
        Ok(attestation)
    }

    /// Has a device that is not on trial show that its card would start the running release again.
    ///
    /// Returns false if the kept slot is damaged, and ends the update if nothing can be shown.
    async fn is_kept(&mut self, orders: &mut CommandSession<'_>, status: &Status) -> Step<bool> {
        let not_shown = |why: &str| {
            let reason = format!(
                "it runs that release, but {why}, so a reboot may bring back another; \
                 `reset` it, and `update` again"
            );
            Err(Outcome::new(Effect::Inconclusive, reason).into())
        };
        match CardStatus::try_read_from_bytes(&[status.card]) {
            Ok(CardStatus::Ready) => {}
            // Such a release gives a size only if it has read or written a state that keeps it.
            Ok(CardStatus::NotReported) if status.size != 0 => return Ok(true),
            Ok(CardStatus::Unreadable) => return not_shown("it cannot read its card"),
            _ => return not_shown("it has found no card that keeps it"),
        }
        let mut offset = U32::ZERO;
        loop {
            match self.command_for_status(orders, &[], Opcode::Check, &offset).await {
                Ok(checked) if checked.checked == checked.size => return Ok(true),
                Ok(checked) => offset = checked.checked,
                Err(stop) if stop.is(CommandError::Damaged) => return Ok(false),
                Err(stop) if stop.is(CommandError::DiskFailed) => {
                    return not_shown(&stop.to_string());
                }
                Err(stop) => return Err(stop.into()),
            }
        }
    }
}

fn kept(status: &Status, attempt: &Attempt) -> Outcome {
    let opcode = if attempt.may_be_on_trial { "keeps" } else { "already runs" };
    let reason =
        format!("it {opcode} version {}, and its memory is what was shipped", status.version);
    Outcome::new(Effect::Shown, reason)
}
