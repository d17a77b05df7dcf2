//! Attests one device, again and again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use hydra_protocol::{Authentic, Keys, Welcome};
use hydra_verifier::{Attestation, Examiner, Finding, Looks, Transport, greet};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::health::{Health, READING};
use super::hub::{Hub, Line};
use super::library::{Basis, Library};
use super::options::Options;
use super::peers::Peers;
use super::roster::Post;
use crate::explain;
use crate::fleet::clock::{Time, millis, uptime_ms};
use crate::fleet::evidence::{Outcome, Seen};
use crate::fleet::standing::Cause;
use crate::fleet::word;
use crate::store::Enrolment;

/// The share of a period from one attempt to the next. The rest is for the attempt itself, so that
/// a change is reported within one period.
const JITTER: Range<f64> = 0.8..0.95;

/// The least time between attempts that are off the schedule, since anyone can replay a welcome.
const REST: Duration = Duration::from_millis(500);

pub struct Common {
    pub hub: Arc<Hub>,
    pub library: Library,
    /// Each outcome, and whether it is news.
    pub outcomes: mpsc::Sender<(Box<Outcome>, bool)>,
    pub health: Arc<Health>,
    pub options: Options,
}

struct Poller {
    common: Arc<Common>,
    post: Arc<Post>,
    device: Enrolment,
    peers: Peers,
    basis: Option<Basis>,
    seen: Seen,
    looks: Looks,
    /// The count of rechecks at the last full pass.
    rechecked: i64,
    /// The same at the last outcome, if this watcher has had one.
    reported: Option<i64>,
}

pub async fn poll(common: Arc<Common>, post: Arc<Post>, delay: Duration) {
    let (mut due, device) = (Instant::now() + delay, post.enrolment());
    let (record, looks) = loop {
        match common.health.note(READING, common.library.recall(device.number).await) {
            Some(recalled) => break recalled,
            None => sleep(common.options.period).await,
        }
    };
    let (seen, rechecked) = (record.seen, record.pulse.map_or(0, |pulse| pulse.rechecks));
    let (peers, basis, reported) = Default::default();
    let mut poller =
        Poller { common, post, device, peers, basis, seen, looks, rechecked, reported };
    loop {
        tokio::select! {
            () = sleep_until(due) => {}
            () = poller.post.wake.notified() => {}
        }
        let (start, share) =
            (Instant::now(), JITTER.start + (JITTER.end - JITTER.start) * fastrand::f64());
        due = start + poller.common.options.period.mul_f64(share);
        // Boxed, so that a device costs little while it waits.
        let attempted = Box::pin(poller.attempt()).await;
        if let Err(error) = attempted {
            poller.common.health.note::<()>(READING, Err(error));
        }
        sleep_until(due.min(start + REST)).await;
    }
}

impl Poller {
    /// An error is the watcher's own, and says nothing of the device.
    async fn attempt(&mut self) -> Result<()> {
        self.catch_up();
        let common = self.common.clone();
        let (options, start) = (&common.options, Instant::now());
        let mut outcome = Box::new(Outcome {
            device: self.device.number,
            generation: self.device.generation,
            seen: Seen { differences: Vec::new(), ..self.seen.clone() },
            written: Vec::new(),
            rough: false,
            looks: self.looks.clone(),
            began: Time::now(),
            expires_ms: uptime_ms().saturating_add(millis(options.expiry())),
            full_pass: None,
            rechecks: self.device.rechecks,
        });

        let lookup = self.peers.refresh(self.device.address.as_ref(), options.timeout).await;
        let peers = self.peers.all(self.seen.reached_at, self.post.take_hint());
        let (nowhere, keys) = (peers.is_empty(), Keys::new(&self.device.key));
        let mut line = common.hub.line(peers, options.timeout);
        match if nowhere { None } else { greet(&mut line, &keys).await? } {
            Some(welcome) => {
                Box::pin(self.examine(&mut line, &keys, welcome, &mut outcome)).await?
            }
            None => outcome.conclude(
                Cause::NoAnswer,
                match (lookup, line.send_error()) {
                    (Err(error), _) => error.to_string(),
                    (_, Some(error)) => format!("this host cannot send to it: {error}"),
                    _ if nowhere => "it has no address, and has not checked in".into(),
                    _ => "no authentic answer came in time".into(),
                },
            ),
        }
        outcome.seen.reached_at = line.reported_from.or(self.seen.reached_at);
        let silent = outcome.seen.cause == Cause::NoAnswer;
        self.post.set_reach(self.peers.settle(line.reported_from, silent));
        drop(line);

        common.health.attestations.with_label_values(&[word(outcome.seen.cause.verdict())]).inc();
        common.health.duration.observe(start.elapsed().as_secs_f64());
        let asked = self.reported.replace(outcome.rechecks) != Some(outcome.rechecks);
        let is_news = asked || outcome.seen != self.seen || !outcome.written.is_empty();
        (self.seen, self.looks) = (outcome.seen.clone(), outcome.looks.clone());
        common.outcomes.send((outcome, is_news)).await.ok().context("the recorder has stopped")
    }

    /// Takes in what commands have changed.
    fn catch_up(&mut self) {
        let old = std::mem::replace(&mut self.device, self.post.enrolment());
        if old.address != self.device.address {
            (self.peers, self.seen.reached_at) = Default::default();
        }
        if old.edited != self.device.edited {
            self.basis = None;
        }
    }

    /// Measures the device against the release that it says it has booted.
    async fn examine(
        &mut self,
        line: &mut Line<'_>,
        keys: &Keys,
        welcome: Authentic<Welcome>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        outcome.identify(&welcome);
        if self.basis.as_ref().is_none_or(|basis| basis.reference.release() != welcome.release) {
            self.basis = self.common.library.basis(self.device.number, welcome.release).await?;
        }
        let (reference, own) = match &self.basis {
            Some(Basis { reference, own: Some(own) }) => (reference, own),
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

        let full_pass = self.common.options.full_pass.as_secs().try_into().unwrap_or(u32::MAX);
        let max_age_s = if self.rechecked < self.device.rechecks { 0 } else { full_pass };
        let examiner = Examiner { keys, platform: self.device.platform, reference, own };
        let attestation = examiner.look(line, welcome, max_age_s, &mut outcome.looks).await?;
        let latest = attestation.welcome.unwrap_or(welcome);
        outcome.identify(&latest);

        // Where some writes are expected, only the search can tell that these were not.
        let unsure = attestation.cut_short && reference.regions().iter().any(|r| r.writes_expected);
        if latest.release != welcome.release {
            outcome.conclude(Cause::NoAnswer, "it was updated during the attestation".into());
        } else if attestation.finding == Finding::Restored && unsure {
            outcome.conclude(Cause::NoAnswer, "it fell silent during the attestation".into());
        } else if outcome.take(attestation, &self.device) {
            self.rechecked = self.device.rechecks;
        }
        Ok(())
    }
}

impl Outcome {
    fn conclude(&mut self, cause: Cause, reason: String) {
        (self.seen.cause, self.seen.reason) = (cause, reason);
    }

    fn identify(&mut self, welcome: &Welcome) {
        let seen = &mut self.seen;
        seen.release = Some(hex::encode(welcome.release));
        let boot_id = Some(welcome.boot_id.to_string());
        if welcome.cause == 0 && seen.boot_id != boot_id {
            (seen.boot_id, seen.crashes) = (boot_id, 0);
            seen.boot_count = Some(welcome.boot_id.count.get()).filter(|count| *count > 0);
        }
    }

    /// Returns whether the attestation measured the device.
    fn take(&mut self, attestation: Attestation, device: &Enrolment) -> bool {
        let cause = match attestation.finding {
            Finding::Matches => Cause::Matches,
            Finding::Differs => Cause::ChangedMemory,
            Finding::Restored => Cause::RestoredWrite,
            Finding::WrongPlatform(_) => Cause::WrongPlatform,
            Finding::Silent { .. } | Finding::Unfinished => Cause::NoAnswer,
            _ => Cause::NotMeasured,
        };
        self.conclude(cause, explain::reason(device.platform, &attestation.finding));
        let measured =
            matches!(cause, Cause::Matches | Cause::ChangedMemory | Cause::RestoredWrite);
        if let Some(report) = attestation.report.filter(|_| measured) {
            self.seen.crashes = report.health.crashes.get();
            let age = Duration::from_nanos(report.digest_age_ns.get());
            self.full_pass = Some(Time(self.began.0 - millis(age)));
            (self.seen.differences, self.written) = (attestation.differences, attestation.written);
            self.rough = attestation.cut_short;
        }
        measured
    }
}
