//! The steps that every task is made of: meeting the device, measuring it, and waiting for its reboot.

use std::time::Duration;

use hydra_files::{OwnDigests, WriteCursor};
use hydra_protocol::{Authentic, BootId, Keys, Nonce, Platform, Welcome};
use hydra_recovery::commands::Status;

use super::commands::{CommandSession, Stop};
use super::journal::Journal;
use super::meter::Meter;
use super::operation::{Expected, Progress, Timeouts};
use super::outcome::{Before, Effect, Outcome};
use crate::policy::Settings;
use crate::transport::pause;
use crate::{Attestation, Diagnosis, Error, Examiner, Transport, Verdict, explain, greet};

/// How many silences a measurement of all memory may take.
const MEASUREMENT_TIMEOUTS: u32 = 10;

/// How often a device is asked whether it has come back, has restarted a domain or has loaded its bytes.
pub(crate) const POLL: Duration = Duration::from_millis(250);

/// Ends a task before its end.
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

/// One task at one device.
pub struct OperationRun<'a, T> {
    pub(crate) transport: Meter<'a, T>,
    pub(crate) keys: &'a Keys,
    pub(super) platform: Platform,
    pub(crate) patience: Timeouts,
    pub(crate) progress: &'a mut (dyn FnMut(Progress) + Send),
    /// The latest.
    pub(crate) welcome: Option<Authentic<Welcome>>,
    load_time: Duration,
    /// The writes before this cursor have been acknowledged, or are on record elsewhere.
    pub(super) cursor: WriteCursor,
    pub(super) journal: Option<&'a mut dyn Journal>,
    /// The boot to which an earlier run of this task may have sent its order.
    pub(super) ordered_in: Option<String>,
    /// The stored session for the task's first heal or its erase, until that has been sent.
    pub(super) session: Option<Nonce>,
    /// What the device should hold before the task changes it, if that is known.
    pub(super) running: Option<Expected>,
    pub(super) before: Option<Before>,
    /// The boot and the sequence number of the latest measurement.
    measured: Option<(BootId, u64)>,
}

impl<'a, T: Transport> OperationRun<'a, T> {
    /// For a device that is enrolled as `platform`. The transport needs no time limit.
    pub fn new(
        transport: &'a mut T,
        keys: &'a Keys,
        platform: Platform,
        patience: Timeouts,
        progress: &'a mut (dyn FnMut(Progress) + Send),
    ) -> Self {
        Self {
            transport: Meter::new(transport),
            keys,
            platform,
            patience,
            progress,
            welcome: None,
            load_time: Settings::LOAD_TIME,
            cursor: WriteCursor::default(),
            journal: None,
            ordered_in: None,
            session: None,
            running: None,
            before: None,
            measured: None,
        }
    }

    /// Gives the device this long after a boot to load its own bytes.
    pub fn with_load_time(self, load_time: Duration) -> Self {
        Self { load_time, ..self }
    }

    /// Leaves aside the writes that `cursor` has been moved past.
    pub fn with_cursor(self, cursor: WriteCursor) -> Self {
        Self { cursor, ..self }
    }

    /// Has `journal` keep the device's state before each order that destroys it.
    pub fn with_journal(self, journal: &'a mut dyn Journal) -> Self {
        Self { journal: Some(journal), ..self }
    }

    /// Takes up a task whose order may have been sent already, to the boot with this id. If the
    /// device has rebooted since, a reset sends no second order.
    pub fn resuming(self, ordered_in: Option<String>) -> Self {
        Self { ordered_in, ..self }
    }

    /// Whether an earlier run of this task may have sent its order, to another boot than this one.
    pub(super) fn has_rebooted_since_order(&self, welcome: &Welcome) -> bool {
        self.ordered_in.as_ref().is_some_and(|boot_id| *boot_id != welcome.boot_id.to_string())
    }

    /// Names the task. A heal or an erase that a run with the same name has sent is not done again.
    pub fn with_session(self, session: Nonce) -> Self {
        Self { session: Some(session), ..self }
    }

    pub(crate) fn say(&mut self, step: impl Into<String>) {
        (self.progress)(Progress::Step(step.into()));
    }

    /// The transport, for orders. They keep their own time.
    pub(crate) fn link(&mut self) -> &mut Meter<'a, T> {
        self.transport.within(Duration::MAX)
    }

    pub(crate) async fn pause(&mut self, time: Duration) -> Result<(), Error> {
        pause(self.link(), time).await.map(drop)
    }

    /// Waits up to `limit` for a welcome from any boot but `old`.
    pub(crate) async fn meet(
        &mut self,
        old: Option<BootId>,
        limit: Duration,
    ) -> Step<Authentic<Welcome>> {
        let until = self.transport.elapsed().saturating_add(limit);
        while let Some(left) =
            until.checked_sub(self.transport.elapsed()).filter(|left| !left.is_zero())
        {
            // Each greeting's tries thin out, so a long wait is made of several.
            let greeting = greet(self.transport.within(left.min(POLL * 8)), self.keys).await?;
            let Some(welcome) = greeting else { continue };
            self.welcome = Some(welcome);
            if welcome.platform != self.platform as u8 {
                return Err(self.doubt(&Diagnosis::WrongPlatform(welcome.platform)).into());
            } else if welcome.cause != 0 {
                return Err(self.doubt(&Diagnosis::Refused(welcome.cause)).into());
            } else if Some(welcome.boot_id) != old {
                return Ok(welcome);
            }
            self.pause(POLL).await?;
        }
        Err(Stop::Silent.into())
    }

    /// Starts a run of orders to the boot that gave `welcome`.
    pub(crate) async fn open(
        &mut self,
        welcome: &Welcome,
    ) -> Result<(CommandSession<'a>, Status), Stop> {
        let mut orders = CommandSession::new(self.keys, welcome, self.patience.silence);
        let status = orders.status(self.link()).await?;
        Ok((orders, status))
    }

    /// Waits until every domain that was stopped runs again.
    pub(crate) async fn wait_for_restarts(&mut self, orders: &mut CommandSession<'_>) -> Step<()> {
        // The network's own domain may be among them, and need a new lease.
        let until = self.transport.elapsed() + self.patience.boot;
        loop {
            match orders.status(self.link()).await {
                Ok(status) if status.is_restarting == 0 => return Ok(()),
                Ok(_) | Err(Stop::Silent) if self.transport.elapsed() < until => {
                    self.pause(POLL / 10).await?
                }
                Ok(_) => {
                    return Err(
                        Outcome::new(Effect::Inconclusive, "a domain keeps restarting").into()
                    );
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
        let welcome = self.meet(None, self.patience.silence).await?;
        let choices: Vec<_> = expected.own.iter().collect();
        let transport =
            self.transport.within(self.patience.silence.saturating_mul(MEASUREMENT_TIMEOUTS));
        let examiner = examiner(self.keys, self.platform, expected);
        let (mut attestation, _) =
            examiner.gather_among(transport, welcome, 0, cursor, &choices).await?;
        let settings = Settings::new(self.platform).with_load_time(self.load_time);
        examiner.decide(transport, &mut attestation, &settings).await?;
        let report = attestation.welcome.zip(attestation.report);
        self.measured = report.map(|(welcome, report)| (welcome.boot_id, report.sequence.get()));
        self.welcome = attestation.welcome.or(self.welcome);
        match attestation.verdict() {
            Verdict::Unreachable => Err(Stop::Silent.into()),
            _ => Ok(attestation),
        }
    }

    /// The same for a device that has just booted, and may still be loading bytes of its own.
    pub(crate) async fn measure_new_boot(&mut self, expected: &Expected) -> Step<Attestation> {
        self.measure_once_loaded(expected, &mut self.cursor.clone()).await
    }

    /// Measures again and again while the device is loading bytes of its own.
    pub(super) async fn measure_once_loaded(
        &mut self,
        expected: &Expected,
        cursor: &mut WriteCursor,
    ) -> Step<Attestation> {
        // The policy counts from the boot, so only a device that keeps rebooting reaches this limit.
        let until = self.transport.elapsed().saturating_add(self.load_time);
        let mut has_said = false;
        loop {
            let is_last = self.transport.elapsed() >= until;
            let attestation = self.measure(expected, cursor).await?;
            if attestation.diagnosis != Diagnosis::Loading || is_last {
                return Ok(attestation);
            }
            if !std::mem::replace(&mut has_said, true) {
                self.say("waiting for it to load its own bytes");
            }
            self.pause(POLL * 4).await?;
        }
    }

    /// The outcome of a task after which a measurement was to be trusted, and was not.
    pub(crate) fn distrust(&self, what_was_done: &str, attestation: Attestation) -> Outcome {
        let reason = format!(
            "{what_was_done}, but {}",
            explain::reason(self.platform, &attestation.diagnosis)
        );
        match attestation.verdict() {
            Verdict::Compromised => {
                Outcome::new(Effect::Compromised, reason).with_pages(attestation.differences)
            }
            _ => Outcome::new(Effect::Inconclusive, reason).with_pages(attestation.written),
        }
    }

    pub(crate) fn doubt(&self, diagnosis: &Diagnosis) -> Outcome {
        Outcome::new(Effect::Inconclusive, explain::reason(self.platform, diagnosis))
    }

    /// Turns whatever has ended a task into its outcome.
    pub(crate) fn conclude(&self, ending: Step<Outcome>) -> Result<Outcome, Error> {
        let outcome = match ending {
            Ok(outcome) => outcome,
            Err(Halt::Ended(outcome)) => *outcome,
            Err(Halt::Stopped(Stop::Failed(error))) => return Err(error),
            Err(Halt::Stopped(stop @ Stop::Rebooted)) => {
                Outcome::new(Effect::Inconclusive, stop.to_string())
            }
            Err(Halt::Stopped(stop @ (Stop::Objected(_) | Stop::Declined(_)))) => {
                Outcome::new(Effect::Refused, stop.to_string())
            }
            Err(Halt::Stopped(Stop::Silent)) => match self.welcome {
                Some(_) => Outcome::new(Effect::Unreachable, Stop::Silent.to_string()),
                None => {
                    let silence = Diagnosis::Silent { send_error: self.transport.send_error() };
                    Outcome { effect: Effect::Unreachable, ..self.doubt(&silence) }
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

pub(super) fn examiner<'a>(
    keys: &'a Keys,
    platform: Platform,
    expected: &'a Expected,
) -> Examiner<'a> {
    static NONE: OwnDigests = OwnDigests::NONE;
    Examiner {
        keys,
        platform,
        reference: &expected.reference,
        own: expected.own.first().unwrap_or(&NONE),
    }
}
