//! Updates a device: sends a release, boots it on trial, and confirms it only if it is trusted.
//!
//! The device keeps all the state. Each round starts by asking where things stand, so a silence, a
//! power cut, a reboot and a verifier that starts again are all handled alike.

use std::time::Duration;

use hydra_protocol::{Authentic, CommandError, Welcome};
use hydra_recovery::card::{FailedTrial, Failure};
use hydra_recovery::commands::{CardStatus, Opcode, Status};
use zerocopy::TryFromBytes;
use zerocopy::little_endian::U32;

use super::commands::CommandSession;
use super::operation::Update;
use super::outcome::{Effect, Outcome};
use super::slots::{TrialFailure, awaited_domains, damage};
use super::steps::{Halt, OperationRun, POLL, Step};
use super::stop::Stop;
use crate::{Attestation, Diagnosis, Pages, Transport};

/// The most reboots before giving up. An update takes one reboot, and a failed one two.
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

/// What an update remembers from one round to the next.
#[derive(Default)]
struct Attempt {
    /// The bytes of the image that are on the card.
    written: usize,
    /// Whether the patch has given an image that is not the signed one. The active slot is then
    /// damaged, although the release that was booted from it still runs.
    has_patch_failed: bool,
    /// Whether the device may be on trial, and so may fall silent until that has run out.
    may_be_on_trial: bool,
    /// Whether the device has been seen on trial.
    was_on_trial: bool,
    /// Why this verifier rejected the trial, or could not confirm it.
    fault: Option<(String, Vec<Pages>)>,
    /// The trial's own status. The old release may be unable to report it after a roll-back.
    seen: Option<FailedTrial>,
    /// The damage to the active slot that the device has reported.
    damage: Option<String>,
}

impl Attempt {
    /// Returns whether another round may get past the failure that has ended this one.
    fn can_retry(&self, halt: &Halt) -> bool {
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
        let described = match &self.seen {
            Some(record) => TrialFailure::new(failure, record, &update.expected.reference),
            None => TrialFailure::without_record(failure),
        };
        let fault = self.fault.take().filter(|_| described.crash.is_none());
        let (why, pages) = fault.unwrap_or((described.reason, Vec::new()));
        let reason = match update.data {
            Some(_) => format!("the trial failed, and its old release and bytes are back: {why}"),
            None => format!("the new release failed its trial, and the old one runs again: {why}"),
        };
        Outcome {
            crash: described.crash.map(Box::new),
            unhealthy: described.unhealthy,
            ..Outcome::new(Effect::RolledBack, reason).with_pages(pages)
        }
    }
}

impl<T: Transport> OperationRun<'_, T> {
    /// Runs rounds until the update has an outcome. After `Unreachable` it can be resumed later.
    pub(super) async fn update(
        &mut self,
        update: &Update,
        mut welcome: Authentic<Welcome>,
    ) -> Step<Outcome> {
        let trial_time = Duration::from_secs(update.expected.reference.offers().trial_s.into());
        let trial_timeout = trial_time + self.timeouts.boot * 2;
        let mut attempt = Attempt::default();
        let mut reboots = 0;
        let mut stuck_since = None;
        while reboots < MOST_REBOOTS {
            let written_before = attempt.written;
            let round = self.round(update, &welcome, &mut attempt).await;
            if attempt.written > written_before {
                stuck_since = None;
            }
            let timeout = if attempt.may_be_on_trial { trial_timeout } else { self.timeouts.boot };
            let old_boot = match round {
                Ok(Round::Ended(mut outcome)) => {
                    if let Some(damage) = attempt.damage {
                        let is_repaired = outcome.effect == Effect::Done;
                        let link = if is_repaired { "; before this update," } else { "; also," };
                        outcome.reason += &format!("{link} it reported that {damage}");
                    }
                    return Ok(*outcome);
                }
                Ok(Round::Rebooting) | Err(Halt::Stopped(Stop::Rebooted)) => Some(welcome.boot_id),
                Err(halt) if attempt.can_retry(&halt) => {
                    let now = self.transport.elapsed();
                    if now - *stuck_since.get_or_insert(now) > timeout {
                        return Err(halt);
                    }
                    self.pause(POLL).await?;
                    None
                }
                Err(halt) => return Err(halt),
            };
            let last =
                std::mem::replace(&mut welcome, self.await_welcome(old_boot, timeout).await?);
            if welcome.boot_id != last.boot_id {
                reboots += 1;
                stuck_since = None;
            }
        }
        let reason = "it keeps rebooting; what it has been sent is kept for the next try";
        Ok(Outcome::new(Effect::Inconclusive, reason))
    }

    /// Asks for the device's status, and takes the update as far as it can go in this boot.
    async fn round(
        &mut self,
        update: &Update,
        welcome: &Welcome,
        attempt: &mut Attempt,
    ) -> Step<Round> {
        let (mut commands, mut status) = self.open(welcome).await?;
        let runs_release = welcome.release == update.package.signed.manifest.release;
        if runs_release && attempt.may_be_on_trial {
            status = self.wait_for_card(&mut commands, status).await?;
        }
        let runs_it = self.has_data_of(update, &mut commands).await? && runs_release;
        self.note_damage(&status, welcome, attempt);
        if runs_it || status.is_trial == 0 {
            attempt.observe(update, &status);
        }
        let failure = Failure::try_read_from_bytes(&[status.failure]).ok();
        if status.is_resetting != 0 {
            return Ok(Round::Rebooting);
        } else if runs_it && status.is_trial != 0 {
            return self.judge_trial(update, &mut commands, status, attempt).await;
        } else if let Some(failure) = failure.filter(|_| status.attempt == update.attempt) {
            return Ok(attempt.rolled_back(update, failure).into());
        } else if runs_it && self.check_active_slot(&mut commands, &status).await? {
            let attestation = self.attest_new_release(update, &commands).await?;
            return Ok(match attestation.diagnosis {
                Diagnosis::Matches => success(update, &status, attempt).into(),
                _ => self.untrusted("it runs that release", attestation).into(),
            });
        } else if runs_it {
            // The check has found the active slot damaged, so the release is sent again.
            let status = commands.status(self.link()).await?;
            self.note_damage(&status, welcome, attempt);
        }

        if let Some(failure) = failure {
            let described = TrialFailure::new(failure, &status.failed, &update.expected.reference);
            self.announce(format!("its last trial failed: {}", described.reason));
        }
        loop {
            let patch = update.patch.as_deref().filter(|_| !attempt.has_patch_failed);
            self.transfer(update, patch, &mut commands, &mut attempt.written).await?;
            self.record_state().await?;
            self.announce("checking the slot");
            attempt.may_be_on_trial = true;
            match self.activate(&mut commands).await {
                Err(stop) if stop.is(CommandError::Damaged) && patch.is_some() => {
                    self.announce("the patch gave a damaged image; sending the release without it");
                    attempt.has_patch_failed = true;
                }
                activated => break activated?,
            }
        }
        self.announce("waiting for it to boot the new release on trial");
        Ok(Round::Rebooting)
    }

    /// The device checks part of the slot for each command, and resets after the last part.
    async fn activate(&mut self, commands: &mut CommandSession<'_>) -> Result<(), Stop> {
        while self.command_for_status(commands, &[], Opcode::Activate, &()).await?.is_resetting == 0
        {
        }
        Ok(())
    }

    fn note_damage(&mut self, status: &Status, welcome: &Welcome, attempt: &mut Attempt) {
        if attempt.damage.is_none() {
            attempt.damage = damage(status, &welcome.release);
            attempt.damage.iter().for_each(|damage| self.announce(damage));
        }
    }

    /// Gives a device that could not read its card at boot the time to try again.
    async fn wait_for_card(
        &mut self,
        commands: &mut CommandSession<'_>,
        mut status: Status,
    ) -> Step<Status> {
        let until = self.transport.elapsed() + self.timeouts.boot;
        let is_trying = |status: &Status| {
            status.card == CardStatus::Unreadable as u8 || status.card == CardStatus::Absent as u8
        };
        while is_trying(&status) && self.transport.elapsed() < until {
            self.pause(TRIAL_POLL).await?;
            status = commands.status(self.link()).await?;
        }
        Ok(status)
    }

    /// Waits until a trial has soaked and reported its health, and then confirms or rejects it.
    async fn judge_trial(
        &mut self,
        update: &Update,
        commands: &mut CommandSession<'_>,
        mut status: Status,
        attempt: &mut Attempt,
    ) -> Step<Round> {
        attempt.may_be_on_trial = true;
        attempt.was_on_trial = true;
        if status.awaited != 0 {
            let names = awaited_domains(status.awaited.get(), &update.expected.reference);
            let names = names.join(", ");
            self.announce(format!("it is on trial; waiting for {names} to report healthy"));
        }
        self.announce("it is on trial; attesting it");
        let soaked = self.transport.elapsed() + update.soak;
        // The device's own deadline ends this wait, if a domain never reports.
        while status.is_trial != 0 && (status.awaited != 0 || self.transport.elapsed() < soaked) {
            let left = soaked.saturating_sub(self.transport.elapsed());
            self.pause(if left.is_zero() { TRIAL_POLL } else { left.min(TRIAL_POLL) }).await?;
            status = commands.status(self.link()).await?;
            attempt.observe(update, &status);
        }
        if status.is_resetting != 0 {
            return Ok(Round::Rebooting);
        }

        let attestation = self.attest_new_release(update, commands).await?;
        if attestation.diagnosis != Diagnosis::Matches {
            let distrusted = self.untrusted("it booted", attestation);
            attempt.fault = Some((distrusted.reason, distrusted.pages));
            self.announce("it is not trusted; waiting for it to fall back");
            self.command_for_status(commands, &[], Opcode::Reject, &()).await?;
            return Ok(Round::Rebooting);
        }
        let status = match self.command_for_status(commands, &[], Opcode::Confirm, &()).await {
            Err(stop) if stop.is(CommandError::DiskFailed) => {
                attempt.fault = Some((format!("it could not be confirmed: {stop}"), Vec::new()));
                return Err(stop.into());
            }
            // Another verifier has confirmed the trial. The check below does not rely on that.
            Err(stop) if stop.is(CommandError::NotOnTrial) => commands.status(self.link()).await?,
            other => other?,
        };
        if !self.check_active_slot(commands, &status).await? {
            let reason =
                "it passed its trial, but its slot is now damaged; `update` again repairs it";
            return Ok(Outcome::new(Effect::Inconclusive, reason).into());
        }
        Ok(success(update, &status, attempt).into())
    }

    async fn attest_new_release(
        &mut self,
        update: &Update,
        commands: &CommandSession<'_>,
    ) -> Step<Attestation> {
        let attestation = self.measure_new_boot(&update.expected).await?;
        if attestation.welcome.is_some_and(|welcome| welcome.boot_id != commands.boot_id) {
            return Err(Stop::Rebooted.into());
        }
        Ok(attestation)
    }

    /// Has a device that is not on trial show that its card would start the running release again.
    ///
    /// Returns false if the active slot is damaged, and ends the update if nothing can be shown.
    async fn check_active_slot(
        &mut self,
        commands: &mut CommandSession<'_>,
        status: &Status,
    ) -> Step<bool> {
        let not_shown = |why: &str| {
            let reason = format!(
                "it runs that release, but {why}, so a reboot may bring back another; \
                 `reset` it, and `update` again"
            );
            Err(Outcome::new(Effect::Inconclusive, reason).into())
        };
        match CardStatus::try_read_from_bytes(&[status.card]) {
            Ok(CardStatus::Ready) => {}
            // A release that reports no card status gives a size only if its card keeps it.
            Ok(CardStatus::NotReported) if status.size != 0 => return Ok(true),
            Ok(CardStatus::Unreadable) => return not_shown("it cannot read its card"),
            _ => return not_shown("it has found no card that keeps it"),
        }
        let mut offset = U32::ZERO;
        loop {
            match self.command_for_status(commands, &[], Opcode::Check, &offset).await {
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

fn success(update: &Update, status: &Status, attempt: &Attempt) -> Outcome {
    let verb = if attempt.may_be_on_trial { "keeps" } else { "already runs" };
    let version = status.version;
    let data = update.data.as_ref().map_or(String::new(), |data| {
        format!(" with per-device bytes of version {}", data.signed.manifest.version)
    });
    let reason = format!("it {verb} version {version}{data}, and its memory is what was shipped");
    Outcome::new(Effect::Done, reason)
}
