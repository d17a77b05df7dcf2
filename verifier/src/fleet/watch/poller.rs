//! Attests one device, again and again.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hydra_protocol::{Authentic, Keys, Welcome};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::mailbox::{Enrolment, Mailbox};
use super::peers::Peers;
use super::quick_pass::QuickPasses;
use super::recorder::Inbox;
use super::references::ReferenceCache;
use super::settings::Settings;
use super::sockets::{SharedTransport, Sockets};
use crate::fleet::clock;
use crate::fleet::examine::{Examination, ExpectedMemory};
use crate::fleet::health::{Health, READING};
use crate::fleet::model::{Cause, DeviceState, Outcome, Time};
use crate::fleet::rules::FullPasses;
use crate::{Transport, WriteCursor, greet};

/// The share of a period from one attempt to the next. The rest is for the attempt itself, so that
/// a change is seen within one period.
const JITTER: Range<f64> = 0.8..0.95;

/// The least time between attempts that are off the schedule, since anyone can replay a welcome.
const REST: Duration = Duration::from_millis(500);

/// An attempt that ends this long after its timeout was interrupted, as by a pause of the host.
const PAUSED: Duration = Duration::from_secs(2);

/// The longest that a finding waits for the roster, which may itself be waiting for the store.
const ROSTER_PATIENCE: Duration = Duration::from_secs(5);

/// How many timeouts a recheck's full pass gets. A timeout is chosen for a look, which is far quicker.
const RECHECK_PATIENCE: u32 = 10;

/// What all pollers share.
pub struct PollerContext {
    pub sockets: Arc<Sockets>,
    pub references: ReferenceCache,
    pub passes: QuickPasses,
    pub inbox: Arc<Inbox>,
    pub health: Arc<Health>,
    pub settings: Settings,
    /// When the roster began its latest look at the store, of those that it has acted on.
    pub roster_looked: watch::Sender<Instant>,
}

struct Poller {
    context: Arc<PollerContext>,
    mailbox: Arc<Mailbox>,
    /// With the evidence of its last attempt, which the store may not have yet.
    device: DeviceState,
    cursor: WriteCursor,
    peers: Peers,
    expected: Option<ExpectedMemory>,
    /// A recheck that has yet to measure the device.
    recheck: Option<Recheck>,
    passes: FullPasses,
    is_first: bool,
}

#[derive(Clone, Copy)]
enum Recheck {
    Asked,
    /// The device was first asked for the pass at this time, and has not reported it.
    Begun(Instant),
}

/// Its state is boxed, and so is each step, so that a device costs little while it waits.
pub async fn poll(context: Arc<PollerContext>, mailbox: Arc<Mailbox>, delay: Duration) {
    mailbox.wait(Instant::now() + delay).await;
    let mut poller = Box::pin(Poller::resume(context, mailbox)).await;
    loop {
        poller.context.sockets.admit().await;
        let (rested, due) = (Instant::now() + REST, Box::pin(poller.take_turn()).await);
        sleep_until(due.min(rested)).await;
        poller.mailbox.wait(due).await;
    }
}

impl Poller {
    /// Goes on from what is stored, whichever watcher stored it.
    async fn resume(context: Arc<PollerContext>, mailbox: Arc<Mailbox>) -> Box<Self> {
        let number = mailbox.enrolment().number;
        let (mut device, cursor) = loop {
            match context.health.note(READING, context.references.recall(number).await) {
                Some(recalled) => break recalled,
                None => sleep(context.settings.period).await,
            }
        };
        // Any that were asked for since are still to be made.
        device.rechecks = device.last_attempt.map_or(0, |attempt| attempt.rechecks);
        device.findings = Vec::new();
        let (peers, expected, recheck, passes) = Default::default();
        Box::new(Self {
            context,
            mailbox,
            device,
            cursor,
            peers,
            expected,
            recheck,
            passes,
            is_first: true,
        })
    }

    /// Makes an attempt, and returns when the next is due.
    async fn take_turn(&mut self) -> Instant {
        let (start, share) =
            (Instant::now(), JITTER.start + (JITTER.end - JITTER.start) * fastrand::f64());
        if let Err(error) = self.attempt().await {
            self.context.health.note::<()>(READING, Err(error));
        }
        start + self.context.settings.period.mul_f64(share)
    }

    /// An error is the watcher's own, and says nothing of the device.
    async fn attempt(&mut self) -> Result<()> {
        let (context, enrolment, start) =
            (self.context.clone(), self.mailbox.enrolment(), Instant::now());
        let (settings, is_asked) = (&context.settings, self.catch_up(&enrolment));
        let mut outcome =
            Outcome::begin(&self.device, self.cursor.clone(), clock::now(), settings.expiry);
        // Someone is waiting for these.
        outcome.is_news = std::mem::take(&mut self.is_first) || is_asked;

        let lookup = self.peers.refresh(self.device.address.as_ref(), settings.timeout).await;
        let peers = self.peers.all(self.device.evidence.reached_at, self.mailbox.take_hint());
        let (nowhere, keys) = (peers.is_empty(), Keys::new(&enrolment.key));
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
        outcome.evidence.reached_at = transport.reported_from.or(outcome.evidence.reached_at);
        let cause = outcome.evidence.cause;
        // The silence was the watcher's own.
        if cause == Cause::NoAnswer && transport.overtime() > PAUSED {
            return Ok(());
        }
        self.mailbox
            .set_reach(self.peers.settle(transport.reported_from, cause == Cause::NoAnswer));
        drop(transport);
        // After a hang, another watcher may have reported these writes long ago. If the device has
        // become that one's, the roster stops this poller before its next look is over.
        if cause == Cause::RestoredWrite {
            let (now, mut looked) = (Instant::now(), context.roster_looked.subscribe());
            let _ = timeout(ROSTER_PATIENCE, looked.wait_for(|looked| *looked > now)).await;
        }

        context.health.attestations.with_label_values(&[cause.verdict().name()]).inc();
        context.health.duration.observe(start.elapsed().as_secs_f64());
        outcome.finish(&mut self.device);
        self.cursor = outcome.cursor.clone();
        context.inbox.push(outcome).await;
        Ok(())
    }

    /// Takes in what commands have changed. Returns whether one has asked for a recheck.
    fn catch_up(&mut self, enrolment: &Enrolment) -> bool {
        let device = &mut self.device;
        if device.address != enrolment.address {
            (self.peers, device.evidence.reached_at) = Default::default();
        }
        if device.edits != enrolment.edits {
            self.expected = None;
        }
        let is_asked = device.rechecks != enrolment.rechecks;
        self.recheck = is_asked.then_some(Recheck::Asked).or(self.recheck);
        // The store may have a later generation by now, but this is the key's that will be used.
        (device.generation, device.address) = (enrolment.generation, enrolment.address.clone());
        (device.edits, device.rechecks) = (enrolment.edits, enrolment.rechecks);
        is_asked
    }

    /// Measures the device against the release that it says it has booted.
    async fn examine(
        &mut self,
        transport: &mut SharedTransport<'_>,
        keys: &Keys,
        mut welcome: Authentic<Welcome>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        outcome.take_welcome(&welcome);
        let PollerContext { references, passes, settings, health, .. } = &*self.context;
        let expected = match self.expected.take_if(|e| e.reference.release() == welcome.release) {
            Some(expected) => Ok(expected),
            None => references.expected(self.device.number, welcome.release).await?,
        };
        let expected = match expected {
            Ok(expected) => self.expected.insert(expected),
            Err(cause) => {
                outcome.conclude(cause, String::new());
                return Ok(());
            }
        };

        let Settings { full_pass, period, timeout, load_time, .. } = *settings;
        let (now_ms, is_asked) = (outcome.began_ms, matches!(self.recheck, Some(Recheck::Asked)));
        let patience = if is_asked { timeout * RECHECK_PATIENCE } else { timeout };
        if self.device.evidence.boot_id != outcome.evidence.boot_id {
            self.passes = FullPasses::default();
        }
        let mut matched = None;
        if FullPasses::is_steady(&self.device.evidence, &outcome.evidence)
            && (is_asked || self.passes.is_due(now_ms, full_pass, period))
        {
            transport.allow(patience);
            let pass = passes.make(transport, (&self.device, keys), welcome, expected);
            matched = health.note(READING, Box::pin(pass).await).flatten();
            // The look needs a time of its own, and a welcome that is still fresh.
            transport.allow(timeout);
            welcome = greet(transport, keys).await?.unwrap_or(welcome);
        }
        if matched == Some(true) {
            self.passes.confirm(now_ms);
            self.recheck = None;
        }

        let max_age = match self.recheck {
            _ if matched == Some(false) => Duration::ZERO,
            None => Duration::MAX,
            Some(Recheck::Asked) => Duration::ZERO,
            // It may have finished the pass since. To start another could fail in the same way, for ever.
            Some(Recheck::Begun(start)) => start.elapsed() + Duration::from_secs(1),
        };
        if max_age.is_zero() {
            (self.recheck, self.passes) =
                (Some(Recheck::Begun(Instant::now())), FullPasses::default());
            transport.allow(timeout * RECHECK_PATIENCE);
        }
        let max_age_s = max_age.min(self.passes.max_age(now_ms, full_pass)).as_secs();
        let (platform, max_age_s) =
            (self.device.platform, max_age_s.try_into().unwrap_or(u32::MAX));
        let examination = Examination { keys, platform, expected, max_age_s, load_time };
        if examination.run(transport, welcome, outcome).await? {
            self.recheck = None;
        }
        if matched == Some(false) {
            outcome.insist_on_difference(&expected.reference);
        }
        if let Some(Time(oldest)) = outcome.full_pass {
            self.passes.note_digests(now_ms - (outcome.began.0 - oldest));
            outcome.full_pass =
                self.passes.latest_ms().map(|ms| Time(outcome.began.0 - (now_ms - ms)));
        }
        Ok(())
    }
}
