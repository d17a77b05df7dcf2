//! Moves a device to another release: sends it, has it tried, and confirms it only if it is trusted.
//!
//! The device keeps all the state. Each round starts by asking where things stand, so a cut, a
//! reboot and a verifier that starts again are all the same to it.

use std::time::Duration;

use hydra_protocol::{Authentic, Objection, Welcome};
use hydra_recovery::card::Failure;
use hydra_recovery::orders::{BLOCK, Begin, Fingerprint, SURVEYED, Status, Verb, pack, unpack};
use zerocopy::TryFromBytes;
use zerocopy::little_endian::U32;

use super::delta::Delta;
use super::errand::{Errand, Halt, POLL, Step};
use super::orders::{Orders, Stop};
use super::outcome::{Effect, Outcome};
use super::task::{Progress, Update};
use crate::{Finding, Pages, Transport};

/// An update takes one reboot, and a failed one two.
const MOST_REBOOTS: usize = 12;

/// Surveys on their way at once. Each keeps attest from other verifiers while the card is read.
const SURVEY_WINDOW: usize = 4;

/// How a round has ended.
enum Round {
    Ended(Outcome),
    /// The device is about to reboot.
    Rebooting,
}

/// What is kept from round to round.
#[derive(Default)]
struct Trial {
    /// Whether the device may be on trial, and so may fall silent until that has run out.
    may_have_begun: bool,
    /// What was wrong with it, if this verifier rejected it.
    fault: Option<(String, Vec<Pages>)>,
}

impl Trial {
    fn explains(&self, stop: &Stop) -> bool {
        self.may_have_begun && matches!(stop, Stop::Silent)
    }
}

impl<T: Transport> Errand<'_, T> {
    pub(super) async fn update(
        &mut self,
        update: &Update,
        mut welcome: Authentic<Welcome>,
    ) -> Step<Outcome> {
        let trial_time = Duration::from_secs(update.expected.reference.offers().trial_s.into());
        let (mut trial, longest) = (Trial::default(), trial_time + self.patience.boot * 2);
        let (mut reboots, mut stuck_since) = (0, None);
        while reboots < MOST_REBOOTS {
            let old = match self.round(update, &welcome, &mut trial).await {
                Ok(Round::Ended(outcome)) => return Ok(outcome),
                Ok(Round::Rebooting) | Err(Halt::Stopped(Stop::Rebooted)) => Some(welcome.boot_id),
                // If its confirmation cannot get through, a trial ends by itself, and that is the outcome.
                Err(Halt::Stopped(stop)) if stop.is(Objection::Busy) || trial.explains(&stop) => {
                    let now = self.transport.elapsed();
                    if now - *stuck_since.get_or_insert(now) > longest {
                        return Err(stop.into());
                    }
                    self.pause(POLL).await.map(|()| None)?
                }
                Err(halt) => return Err(halt),
            };
            let last = std::mem::replace(&mut welcome, self.meet(old, longest).await?);
            if welcome.boot_id != last.boot_id {
                (reboots, stuck_since) = (reboots + 1, None);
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
        trial: &mut Trial,
    ) -> Step<Round> {
        let (mut orders, status) = self.open(welcome).await?;
        let failure = Failure::try_read_from_bytes(&[status.failure]).ok();
        if status.is_resetting != 0 {
            Ok(Round::Rebooting)
        } else if welcome.release == update.package.signed.manifest.release {
            self.judge(update, &mut orders, &status, trial).await
        } else if let Some(failure) = failure.filter(|_| status.attempt == update.attempt) {
            let (fault, pages) = trial.fault.take().unwrap_or((failure.text().into(), Vec::new()));
            let reason =
                format!("the new release failed its trial, and the old one runs again: {fault}");
            Ok(Round::Ended(Outcome::new(Effect::RolledBack, reason).with_pages(pages)))
        } else {
            if let Some(failure) = failure {
                self.say(format!("its last trial failed: {}", failure.text()));
            }
            self.transfer(update, &mut orders).await?;
            self.say("checking the slot");
            trial.may_have_begun = true;
            while status_of(&orders.command(self.link(), &[], Verb::Activate, &()).await?)
                .is_resetting
                == 0
            {}
            self.say("waiting for it to boot the new release on trial");
            Ok(Round::Rebooting)
        }
    }

    /// Fills the idle slot, from wherever an earlier try has left off.
    async fn transfer(&mut self, update: &Update, orders: &mut Orders<'_>) -> Step<()> {
        let (signed, image) = (update.package.signed, &update.package.image);
        let begin =
            Begin { signed, length: (image.len() as u64).into(), attempt: update.attempt.into() };
        let mut status = status_of(&orders.command(self.link(), &[], Verb::Begin, &begin).await?);
        let written = |status: &Status| status.received.get() as usize;
        (self.progress)(Progress::Written(written(&status) as u64, image.len() as u64));
        if written(&status) >= image.len() {
            return Ok(());
        }
        let delta =
            Delta::new(image, &self.survey(orders, status.size.get() as usize / BLOCK).await?);
        while written(&status) < image.len() {
            let (write, staged) = delta.batch(written(&status));
            status = status_of(&orders.command(self.link(), &staged, Verb::Write, &write).await?);
            (self.progress)(Progress::Written(written(&status) as u64, image.len() as u64));
        }
        Ok(())
    }

    async fn survey(&mut self, orders: &mut Orders<'_>, blocks: usize) -> Step<Vec<Fingerprint>> {
        let firsts: Vec<_> =
            (0..blocks as u32).step_by(SURVEYED).map(|first| pack(&U32::new(first))).collect();
        let answers = orders.give_all(self.link(), Verb::Survey, &firsts, SURVEY_WINDOW).await?;
        let all =
            answers.iter().flat_map(|answer| unpack::<[Fingerprint; SURVEYED], _>(&answer.payload));
        Ok(all.take(blocks).collect())
    }

    /// Attests a device that runs the new release, and ends any trial accordingly.
    async fn judge(
        &mut self,
        update: &Update,
        orders: &mut Orders<'_>,
        status: &Status,
        trial: &mut Trial,
    ) -> Step<Round> {
        let is_trial = status.is_trial != 0;
        if is_trial {
            trial.may_have_begun = true;
            self.say("it is on trial; attesting it");
            self.pause(update.soak).await?;
        }
        let attestation = self.measure_new_boot(&update.expected).await?;
        if attestation.welcome.is_some_and(|welcome| welcome.boot_id != orders.boot_id) {
            return Err(Stop::Rebooted.into());
        }
        let is_trusted = attestation.finding == Finding::Matches;
        if is_trial && !is_trusted {
            let Outcome { reason, pages, .. } = self.distrust("it booted", attestation);
            trial.fault = Some((reason, pages));
            self.say("it is not trusted; waiting for it to fall back");
            orders.command(self.link(), &[], Verb::Reject, &()).await?;
            return Ok(Round::Rebooting);
        } else if !is_trusted {
            return Ok(Round::Ended(self.distrust("it runs that release", attestation)));
        }
        let status = match is_trial {
            true => status_of(&orders.command(self.link(), &[], Verb::Confirm, &()).await?),
            false => *status,
        };
        let verb = if trial.may_have_begun { "keeps" } else { "already runs" };
        let reason =
            format!("it {verb} version {}, and its memory is what was shipped", status.version);
        Ok(Round::Ended(Outcome::new(Effect::Shown, reason)))
    }
}

fn status_of(answer: &hydra_protocol::Answer) -> Status {
    unpack(&answer.payload)
}
