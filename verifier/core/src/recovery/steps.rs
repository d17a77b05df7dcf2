//! The steps that all operations share: greeting the device, measuring it and awaiting restarts.

use std::time::Duration;

use hydra_files::WriteCursor;
use hydra_protocol::{Authentic, BootId, Keys, Nonce, Platform, Welcome};
use hydra_recovery::commands::Status;

use super::commands::CommandSession;
use super::journal::Journal;
use super::meter::Meter;
use super::operation::{Expected, Progress, Timeouts};
use super::outcome::{Effect, Outcome, PriorState};
use super::stop::Stop;
use crate::backoff::Backoff;
use crate::policy::Settings;
use crate::transport::{greet_with, pause};
use crate::{Attestation, Diagnosis, Error, Transport, Verdict, explain};

/// A measurement of all memory may take this many times [`Timeouts::silence`].
const MEASUREMENT_TIMEOUTS: u32 = 10;

/// How often a device is asked whether it has finished a reboot.
pub(crate) const POLL: Duration = Duration::from_millis(250);

/// Why an operation ends early: a command has failed, or a step has already found the outcome.
pub(crate) enum Halt {
    Stopped(Stop),
    Ended(Box<Outcome>),
}

impl<S: Into<Stop>> From<S> for Halt {
    fn from(stop: S) -> Self {
        Self::Stopped(stop.into())
    }
}

impl From<Outcome> for Halt {
    fn from(outcome: Outcome) -> Self {
        Self::Ended(outcome.into())
    }
}

pub(crate) type Step<T> = Result<T, Halt>;

/// One run of an operation on one device, over any [`Transport`].
pub struct OperationRun<'a, T> {
    pub(crate) transport: Meter<'a, T>,
    pub(crate) keys: &'a Keys,
    pub(super) platform: Platform,
    pub(crate) timeouts: Timeouts,
    pub(crate) progress: &'a mut (dyn FnMut(Progress) + Send),
    /// The latest welcome from the device.
    pub(crate) welcome: Option<Authentic<Welcome>>,
    load_time: Duration,
    /// The writes before this cursor have been acknowledged, or are on record elsewhere.
    pub(super) cursor: WriteCursor,
    pub(super) journal: Option<&'a mut dyn Journal>,
    /// The boot to which an earlier run of this operation may have sent its command.
    pub(super) sent_in_boot: Option<String>,
    /// The stored session id for the first heal command or the erase, until that has been sent.
    pub(super) session: Option<Nonce>,
    /// What the device should hold before the operation changes it, if that is known.
    pub(super) running: Option<Expected>,
    pub(super) before: Option<PriorState>,
    /// The boot and the sequence number of the latest measurement.
    measured: Option<(BootId, u64)>,
}

impl<'a, T: Transport> OperationRun<'a, T> {
    /// Prepares a run for a device that is enrolled as `platform`. `transport` needs no time limit.
    pub fn new(
        transport: &'a mut T,
        keys: &'a Keys,
        platform: Platform,
        timeouts: Timeouts,
        progress: &'a mut (dyn FnMut(Progress) + Send),
    ) -> Self {
        Self {
            transport: Meter::new(transport),
            keys,
            platform,
            timeouts,
            progress,
            welcome: None,
            load_time: Settings::LOAD_TIME,
            cursor: WriteCursor::default(),
            journal: None,
            sent_in_boot: None,
            session: None,
            running: None,
            before: None,
            measured: None,
        }
    }

    /// Gives the device this long after a boot to load its self-loaded bytes.
    pub fn with_load_time(self, load_time: Duration) -> Self {
        Self { load_time, ..self }
    }

    /// Ignores the writes that `cursor` has been moved past.
    pub fn with_cursor(self, cursor: WriteCursor) -> Self {
        Self { cursor, ..self }
    }

    /// Has `journal` store the device's state before each command that destroys it.
    pub fn with_journal(self, journal: &'a mut dyn Journal) -> Self {
        Self { journal: Some(journal), ..self }
    }

    /// Resumes an operation whose command may already have been sent to the boot with this id. If
    /// the device has rebooted since, a reset sends no second command.
    pub fn resuming(self, sent_in_boot: Option<String>) -> Self {
        Self { sent_in_boot, ..self }
    }

    /// Returns whether an earlier run may have sent its command to another boot than this one.
    pub(super) fn has_rebooted_since_command(&self, welcome: &Welcome) -> bool {
        self.sent_in_boot.as_ref().is_some_and(|boot_id| *boot_id != welcome.boot_id.to_string())
    }

    /// Sets the session id. A heal or an erase that was sent under the same id is not done again.
    pub fn with_session(self, session: Nonce) -> Self {
        Self { session: Some(session), ..self }
    }

    pub(crate) fn announce(&mut self, step: impl Into<String>) {
        (self.progress)(Progress::Step(step.into()));
    }

    /// Returns the transport with no time limit, for commands, which have their own timeout.
    pub(crate) fn link(&mut self) -> &mut Meter<'a, T> {
        self.transport.within(Duration::MAX)
    }

    pub(crate) async fn pause(&mut self, time: Duration) -> Result<(), Error> {
        pause(self.link(), time).await.map(drop)
    }

    /// Waits up to `limit` for a welcome from any boot but `old`.
    pub(crate) async fn await_welcome(
        &mut self,
        old: Option<BootId>,
        limit: Duration,
    ) -> Step<Authentic<Welcome>> {
        let until = self.transport.elapsed().saturating_add(limit);
        let mut is_booting = false;
        while let Some(left) =
            until.checked_sub(self.transport.elapsed()).filter(|left| !left.is_zero())
        {
            // A greeting's retries become ever rarer, so a long wait uses several greetings.
            // A boot may take a minute, and quick retries would then cost more than a small patch.
            let backoff = if is_booting { Backoff::every(POLL * 4) } else { Backoff::unbounded() };
            let transport = self.transport.within(left.min(POLL * 8));
            let greeting = greet_with(transport, self.keys, backoff).await?;
            is_booting = old.is_some() && greeting.is_none();
            let Some(welcome) = greeting else { continue };
            self.welcome = Some(welcome);
            if welcome.platform != self.platform as u8 {
                return Err(self.inconclusive(&Diagnosis::WrongPlatform(welcome.platform)).into());
            } else if welcome.cause != 0 {
                return Err(self.inconclusive(&Diagnosis::Refused(welcome.cause)).into());
            } else if Some(welcome.boot_id) != old {
                return Ok(welcome);
            }
            self.pause(POLL).await?;
        }
        Err(Stop::Silent.into())
    }

    /// Starts a session of commands to the boot that gave `welcome`.
    pub(crate) async fn open(
        &mut self,
        welcome: &Welcome,
    ) -> Result<(CommandSession<'a>, Status), Stop> {
        let mut commands = CommandSession::new(self.keys, welcome, self.timeouts.silence);
        let status = commands.status(self.link()).await?;
        Ok((commands, status))
    }

    /// Waits until every domain that was stopped runs again.
    pub(crate) async fn wait_for_restarts(
        &mut self,
        commands: &mut CommandSession<'_>,
    ) -> Step<()> {
        // The net domain may be among them, and may need the time to get a new DHCP lease.
        let until = self.transport.elapsed() + self.timeouts.boot;
        loop {
            match commands.status(self.link()).await {
                Ok(status) if status.is_restarting == 0 => return Ok(()),
                Ok(_) | Err(Stop::Silent) if self.transport.elapsed() < until => {
                    self.pause(POLL / 10).await?
                }
                Ok(_) => {
                    let reason = "a domain keeps restarting";
                    return Err(Outcome::new(Effect::Inconclusive, reason).into());
                }
                Err(stop) => return Err(stop.into()),
            }
        }
    }

    /// Has the device hash all its memory afresh, and finds the pages that differ or were written
    /// since `cursor`.
    pub(crate) async fn measure(
        &mut self,
        expected: &Expected,
        cursor: &mut WriteCursor,
    ) -> Step<Attestation> {
        let welcome = self.await_welcome(None, self.timeouts.silence).await?;
        let choices: Vec<_> = expected.own.iter().collect();
        let transport =
            self.transport.within(self.timeouts.silence.saturating_mul(MEASUREMENT_TIMEOUTS));
        let examiner = expected.examiner(self.keys, self.platform);
        let (mut attestation, _) =
            examiner.gather_evidence(transport, welcome, 0, cursor, &choices).await?;
        let settings = Settings::new(self.platform).with_load_time(self.load_time);
        examiner.decide(transport, &mut attestation, &settings).await?;
        let report = attestation.welcome.zip(attestation.report);
        self.measured =
            report.map(|(welcome, report)| (welcome.boot_id, report.attestation_number.get()));
        self.welcome = attestation.welcome.or(self.welcome);
        match attestation.verdict() {
            Verdict::Unreachable => Err(Stop::Silent.into()),
            _ => Ok(attestation),
        }
    }

    /// Measures a device that has just booted, and may still be loading its self-loaded bytes.
    pub(crate) async fn measure_new_boot(&mut self, expected: &Expected) -> Step<Attestation> {
        self.measure_once_loaded(expected, &mut self.cursor.clone()).await
    }

    /// Repeats the measurement for as long as the device is loading its self-loaded bytes.
    pub(super) async fn measure_once_loaded(
        &mut self,
        expected: &Expected,
        cursor: &mut WriteCursor,
    ) -> Step<Attestation> {
        // The load time counts from the boot, so only a device that keeps rebooting gets this far.
        let until = self.transport.elapsed().saturating_add(self.load_time);
        let mut has_said = false;
        loop {
            let is_last = self.transport.elapsed() >= until;
            let attestation = self.measure(expected, cursor).await?;
            if attestation.diagnosis != Diagnosis::Loading || is_last {
                return Ok(attestation);
            }
            if !has_said {
                self.announce("waiting for it to load its per-device bytes");
                has_said = true;
            }
            self.pause(POLL * 4).await?;
        }
    }

    /// Returns the outcome for a measurement that should have been trusted, and was not.
    pub(crate) fn untrusted(&self, what_was_done: &str, attestation: Attestation) -> Outcome {
        let cause = explain::reason(self.platform, &attestation.diagnosis);
        let reason = format!("{what_was_done}, but {cause}");
        match attestation.verdict() {
            Verdict::Compromised => {
                Outcome::new(Effect::Compromised, reason).with_pages(attestation.changes())
            }
            _ => Outcome::new(Effect::Inconclusive, reason).with_pages(attestation.written),
        }
    }

    pub(crate) fn inconclusive(&self, diagnosis: &Diagnosis) -> Outcome {
        Outcome::new(Effect::Inconclusive, explain::reason(self.platform, diagnosis))
    }

    /// Turns whatever has ended the run into its outcome, and adds what is known of the device.
    pub(crate) fn conclude(&self, ending: Step<Outcome>) -> Result<Outcome, Error> {
        let outcome = match ending {
            Ok(outcome) => outcome,
            Err(Halt::Ended(outcome)) => *outcome,
            Err(Halt::Stopped(Stop::Failed(error))) => return Err(error),
            Err(Halt::Stopped(stop @ Stop::Rebooted)) => {
                Outcome::new(Effect::Inconclusive, stop.to_string())
            }
            Err(Halt::Stopped(stop @ (Stop::CommandError(_) | Stop::VaultError(_)))) => {
                Outcome::new(Effect::Refused, stop.to_string())
            }
            Err(Halt::Stopped(Stop::Silent)) => match self.welcome {
                Some(_) => Outcome::new(Effect::Unreachable, Stop::Silent.to_string()),
                None => {
                    let silence = Diagnosis::Silent { send_error: self.transport.send_error() };
                    Outcome { effect: Effect::Unreachable, ..self.inconclusive(&silence) }
                }
            },
        };
        let boot_id = self.welcome.map(|welcome| welcome.boot_id);
        let measured = self.measured.filter(|(boot, _)| Some(*boot) == boot_id);
        Ok(Outcome {
            before: self.before.clone().map(Box::new),
            sequence: measured.map(|(_, sequence)| sequence),
            boot_id: self.welcome.map(|welcome| welcome.boot_id.to_string()),
            release: self.welcome.map(|welcome| hex::encode(welcome.release)),
            bytes: self.transport.bytes,
            elapsed_ms: self.transport.elapsed().as_millis() as u64,
            ..outcome
        })
    }
}
