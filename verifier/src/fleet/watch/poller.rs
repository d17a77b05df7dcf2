//! Attests one device, again and again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_protocol::{Authentic, Keys, Welcome};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::mailbox::{Enrolment, Mailbox};
use super::peers::Peers;
use super::references::{ExpectedMemory, ReferenceCache};
use super::settings::Settings;
use super::sockets::{SharedTransport, Sockets};
use crate::fleet::clock;
use crate::fleet::health::{Health, READING};
use crate::fleet::model::{Cause, Evidence, Outcome, millis};
use crate::{Examiner, Finding, Transport, WriteCursor, greet};

/// The share of a period from one attempt to the next. The rest is for the attempt itself, so that
/// a change is rechecks_sent within one period.
const JITTER: Range<f64> = 0.8..0.95;

/// The least time between attempts that are off the schedule, since anyone can replay a welcome.
const REST: Duration = Duration::from_millis(500);

/// What all pollers share.
pub struct PollerContext {
    pub sockets: Arc<Sockets>,
    pub references: ReferenceCache,
    /// Each outcome, and whether it is news.
    pub outcomes: mpsc::Sender<(Box<Outcome>, bool)>,
    pub health: Arc<Health>,
    pub settings: Settings,
}

struct Poller {
    context: Arc<PollerContext>,
    mailbox: Arc<Mailbox>,
    device: Enrolment,
    peers: Peers,
    expected: Option<ExpectedMemory>,
    evidence: Evidence,
    cursor: WriteCursor,
    /// How many rechecks had been asked for when the device was last measured. If more have been
    /// by now, the next attempt is a full pass.
    rechecks_measured: i64,
    /// How many had been when the last outcome was sent, if any was. An outcome that answers a new
    /// one is recorded at once, because an operator is waiting for it.
    rechecks_sent: Option<i64>,
}

pub async fn poll(context: Arc<PollerContext>, mailbox: Arc<Mailbox>, delay: Duration) {
    let (mut due, device) = (Instant::now() + delay, mailbox.enrolment());
    let (state, cursor) = loop {
        match context.health.note(READING, context.references.recall(device.number).await) {
            Some(recalled) => break recalled,
            None => sleep(context.settings.period).await,
        }
    };
    let (evidence, rechecks_measured) =
        (state.evidence, state.last_attempt.map_or(0, |attempt| attempt.rechecks));
    let (peers, expected, rechecks_sent) = Default::default();
    let mut poller = Poller {
        context,
        mailbox,
        device,
        peers,
        expected,
        evidence,
        cursor,
        rechecks_measured,
        rechecks_sent,
    };
    loop {
        tokio::select! {
            () = sleep_until(due) => {}
            () = poller.mailbox.wake.notified() => {}
        }
        let (start, share) =
            (Instant::now(), JITTER.start + (JITTER.end - JITTER.start) * fastrand::f64());
        due = start + poller.context.settings.period.mul_f64(share);
        // Boxed, so that a device costs little while it waits.
        let attempted = Box::pin(poller.attempt()).await;
        if let Err(error) = attempted {
            poller.context.health.note::<()>(READING, Err(error));
        }
        sleep_until(due.min(start + REST)).await;
    }
}

impl Poller {
    /// An error is the watcher's own, and says nothing of the device.
    async fn attempt(&mut self) -> Result<()> {
        self.catch_up();
        let context = self.context.clone();
        let (settings, start, now) = (&context.settings, Instant::now(), clock::now());
        let mut outcome = Box::new(Outcome {
            device: self.device.number,
            generation: self.device.generation,
            evidence: Evidence { differences: Vec::new(), ..self.evidence.clone() },
            written: Vec::new(),
            approximate: false,
            cursor: self.cursor.clone(),
            began: now.calendar,
            expires_ms: now.uptime_ms.saturating_add(millis(settings.expiry)),
            full_pass: None,
            rechecks: self.device.rechecks,
        });

        let lookup = self.peers.refresh(self.device.address.as_ref(), settings.timeout).await;
        let peers = self.peers.all(self.evidence.reached_at, self.mailbox.take_hint());
        let (nowhere, keys) = (peers.is_empty(), Keys::new(&self.device.key));
        let mut transport = context.sockets.transport(peers, settings.timeout);
        match if nowhere { None } else { greet(&mut transport, &keys).await? } {
            Some(welcome) => {
                Box::pin(self.examine(&mut transport, &keys, welcome, &mut outcome)).await?
            }
            None => outcome.conclude(
                Cause::NoAnswer,
                match (lookup, transport.send_error()) {
                    (Err(error), _) => error.to_string(),
                    (_, Some(error)) => format!("this host cannot send to it: {error}"),
                    _ if nowhere => "it has no address, and has not checked in".into(),
                    _ => "no authentic answer came in time".into(),
                },
            ),
        }
        outcome.evidence.reached_at = transport.reported_from.or(self.evidence.reached_at);
        let silent = outcome.evidence.cause == Cause::NoAnswer;
        self.mailbox.set_reach(self.peers.settle(transport.reported_from, silent));
        drop(transport);

        context
            .health
            .attestations
            .with_label_values(&[outcome.evidence.cause.verdict().name()])
            .inc();
        context.health.duration.observe(start.elapsed().as_secs_f64());
        let asked = self.rechecks_sent.replace(outcome.rechecks) != Some(outcome.rechecks);
        let is_news = asked || outcome.evidence != self.evidence || !outcome.written.is_empty();
        (self.evidence, self.cursor) = (outcome.evidence.clone(), outcome.cursor.clone());
        context.outcomes.send((outcome, is_news)).await.ok().context("the recorder has stopped")
    }

    /// Takes in what commands have changed.
    fn catch_up(&mut self) {
        let old = std::mem::replace(&mut self.device, self.mailbox.enrolment());
        if old.address != self.device.address {
            (self.peers, self.evidence.reached_at) = Default::default();
        }
        if old.edits != self.device.edits {
            self.expected = None;
        }
    }

    /// Measures the device against the release that it says it has booted.
    async fn examine(
        &mut self,
        transport: &mut SharedTransport<'_>,
        keys: &Keys,
        welcome: Authentic<Welcome>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        outcome.take_welcome(&welcome);
        if self
            .expected
            .as_ref()
            .is_none_or(|expected| expected.reference.release() != welcome.release)
        {
            self.expected =
                self.context.references.expected(self.device.number, welcome.release).await?;
        }
        let (reference, own) = match &self.expected {
            Some(ExpectedMemory { reference, own: Some(own) }) => (reference, own),
            Some(_) => {
                let reason = "its release has per-device bytes that were not given; import its device file again";
                outcome.conclude(Cause::MissingData, reason.into());
                return Ok(());
            }
            None => {
                outcome.conclude(Cause::UnknownRelease, String::new());
                return Ok(());
            }
        };

        let full_pass = self.context.settings.full_pass.as_secs().try_into().unwrap_or(u32::MAX);
        let max_age_s = if self.rechecks_measured < self.device.rechecks { 0 } else { full_pass };
        let examiner = Examiner { keys, platform: self.device.platform, reference, own };
        let attestation = examiner.look(transport, welcome, max_age_s, &mut outcome.cursor).await?;
        let latest = attestation.welcome.unwrap_or(welcome);
        outcome.take_welcome(&latest);

        // Where some writes are expected, only the search can tell that these were not.
        let unsure = attestation.cut_short && reference.regions().iter().any(|r| r.writes_expected);
        if latest.release != welcome.release {
            outcome.conclude(Cause::NoAnswer, "it was updated during the attestation".into());
        } else if attestation.finding == Finding::Restored && unsure {
            outcome.conclude(Cause::NoAnswer, "it fell silent during the attestation".into());
        } else if outcome.take_attestation(attestation, self.device.platform) {
            self.rechecks_measured = self.device.rechecks;
        }
        Ok(())
    }
}
