//! One attempt at one device, and what is kept for the next.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use hydra_protocol::{Authentic, BootId, Keys, Service, Welcome};
use hydra_recovery::commands::Opcode;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::mailbox::{Enrolment, Mailbox};
use super::peers::Peers;
use super::quick_pass::QuickPasses;
use super::recorder::Inbox;
use super::references::ReferenceCache;
use super::secret_delivery::{CleanAttempt, Owed, SecretDelivery};
use super::settings::Settings;
use super::sockets::{SharedTransport, Sockets};
use crate::clock;
use crate::examine::{Examination, ExpectedMemory};
use crate::health::{Health, READING};
use crate::model::{Cause, Observations, Outcome, Time};
use crate::rules::FullPasses;
use hydra_verifier_core::recovery::{CommandSession, slot_damage};
use hydra_verifier_core::{Transport, WriteCursor, greet};

/// An attempt that ends this long after its timeout was interrupted, as by a pause of the host.
const PAUSED: Duration = Duration::from_secs(2);

/// The longest that a finding waits for the roster, which may itself be waiting for the store.
const ROSTER_TIMEOUT: Duration = Duration::from_secs(5);

/// How many timeouts a recheck's full pass gets. A timeout is chosen for a look, which is far quicker.
const RECHECK_TIMEOUT: u32 = 10;

/// What all pollers share.
pub struct PollerContext {
    pub sockets: Arc<Sockets>,
    pub references: ReferenceCache,
    pub passes: QuickPasses,
    pub secret_delivery: SecretDelivery,
    pub inbox: Arc<Inbox>,
    pub health: Arc<Health>,
    pub settings: Settings,
    /// When the roster began its latest look at the store, of those that it has acted on.
    pub roster_looked: watch::Sender<Instant>,
}

/// What is kept of one device from each attempt to the next. A large fleet has many, so it is small.
pub struct Poller {
    /// That of its last attempt, which the store may not have yet.
    evidence: Observations,
    cursor: WriteCursor,
    /// What commands had made of the device by its last attempt.
    enrolment: Arc<Enrolment>,
    /// How many rechecks had been asked for by then.
    rechecks: i64,
    peers: Peers,
    expected: Option<ExpectedMemory>,
    /// A recheck that has yet to measure the device.
    recheck: Option<Recheck>,
    passes: FullPasses,
    is_first: bool,
    /// Whether its vault has been offered every secret in this boot.
    is_supplied: bool,
    /// The boot in which the device has said whether its kept slot is damaged.
    slots_known_in: Option<BootId>,
}

#[derive(Clone, Copy)]
enum Recheck {
    Asked,
    /// The device was first asked for the pass at this time, and has not reported it.
    Begun(Instant),
}

impl Poller {
    /// Goes on from what is stored, whichever watcher stored it. `None` if that cannot be read now.
    pub async fn resume(context: &PollerContext, mailbox: &Mailbox) -> Option<Box<Self>> {
        let mut enrolment = mailbox.enrolment();
        let recalled = context.references.recall(enrolment.number).await;
        let (device, cursor) = context.health.note(READING, recalled)?;
        // The stored evidence goes with the stored address.
        if device.address != enrolment.address {
            Arc::make_mut(&mut enrolment).address = device.address;
        }
        // Any that were asked for since are still to be made.
        let rechecks = device.last_attempt.map_or(0, |attempt| attempt.rechecks);
        let (peers, expected, recheck, passes) = Default::default();
        Some(Box::new(Self {
            evidence: device.observations,
            cursor,
            enrolment,
            rechecks,
            peers,
            expected,
            recheck,
            passes,
            is_first: true,
            is_supplied: false,
            slots_known_in: None,
        }))
    }

    /// Makes one attempt.
    pub async fn take_turn(&mut self, context: &PollerContext, mailbox: &Mailbox) {
        if let Err(error) = self.attempt(context, mailbox).await {
            context.health.note::<()>(READING, Err(error));
        }
    }

    /// An error is the watcher's own, and says nothing of the device.
    async fn attempt(&mut self, context: &PollerContext, mailbox: &Mailbox) -> Result<()> {
        let settings = &context.settings;
        let start = Instant::now();
        let is_asked = self.catch_up(mailbox.enrolment());
        let enrolment = self.enrolment.clone();
        let device = enrolment.with(self.evidence.clone());
        let mut outcome =
            Outcome::begin(device, self.cursor.clone(), clock::now(), settings.expiry);
        // Someone is waiting for these.
        outcome.is_news = std::mem::take(&mut self.is_first) || is_asked;

        let lookup = self.peers.refresh(enrolment.address.as_ref(), settings.timeout).await;
        let peers = self.peers.all(self.evidence.reached_at, mailbox.take_hint());
        let nowhere = peers.is_empty();
        let keys = Keys::new(&enrolment.key);
        let mut transport = context.sockets.transport(peers, settings.timeout);
        match if nowhere { None } else { greet(&mut transport, &keys).await? } {
            Some(welcome) => {
                Box::pin(self.examine(context, &mut transport, &keys, welcome, &mut outcome))
                    .await?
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
        outcome.observations.reached_at =
            transport.reported_from.or(outcome.observations.reached_at);
        let cause = outcome.observations.cause;
        // The silence was the watcher's own.
        if cause == Cause::NoAnswer && transport.overtime() > PAUSED {
            return Ok(());
        }
        mailbox.set_reach(self.peers.settle(transport.reported_from, cause == Cause::NoAnswer));
        drop(transport);
        // After a hang, another watcher may have reported these writes long ago. If the device has
        // become that one's, the roster stops this poller before its next look is over.
        if cause == Cause::RestoredWrite {
            let now = Instant::now();
            let mut looked = context.roster_looked.subscribe();
            let _ = timeout(ROSTER_TIMEOUT, looked.wait_for(|looked| *looked > now)).await;
        }

        context.health.attestations.with_label_values(&[cause.verdict().name()]).inc();
        context.health.duration.observe(start.elapsed().as_secs_f64());
        self.is_supplied &= self.evidence.boot_id == outcome.observations.boot_id;
        let began = outcome.began;
        outcome.finish(&mut self.evidence);
        self.cursor = outcome.cursor.clone();
        context.inbox.push(outcome).await;
        if cause == Cause::Matches && !self.is_supplied {
            self.is_supplied = Box::pin(self.supply(context, began)).await?;
        }
        Ok(())
    }

    /// Delivers any secrets, after the attempt that `began` then. Returns whether none is still owed.
    async fn supply(&mut self, context: &PollerContext, began: Time) -> Result<bool> {
        let Some((expected, boot_id)) = self.expected.as_ref().zip(self.evidence.boot_id.as_ref())
        else {
            return Ok(false);
        };
        // The store need not be asked about a device that has no vault to enrol and never had a secret.
        if self.enrolment.edits == 0 && !expected.reference.has_vault_clients() {
            return Ok(true);
        }
        let attempt = CleanAttempt {
            enrolment: &self.enrolment,
            reference: &expected.reference,
            boot_id,
            began,
        };
        match context.secret_delivery.owed(&attempt).await? {
            Owed::Nothing => Ok(true),
            Owed::NotYet => Ok(false),
            Owed::Now(stored) => {
                let peers = self.peers.all(self.evidence.reached_at, None);
                let timeout = context.settings.timeout;
                let mut transport = context.sockets.transport(peers, timeout * RECHECK_TIMEOUT);
                context.secret_delivery.deliver(&mut transport, &attempt, *stored, timeout).await
            }
        }
    }

    /// Takes in what commands have changed. Returns whether one has asked for a recheck.
    fn catch_up(&mut self, enrolment: Arc<Enrolment>) -> bool {
        if self.enrolment.address != enrolment.address {
            (self.peers, self.evidence.reached_at) = Default::default();
        }
        if self.enrolment.edits != enrolment.edits {
            self.expected = None;
            self.is_supplied = false;
        }
        let is_asked = self.rechecks != enrolment.rechecks;
        self.recheck = is_asked.then_some(Recheck::Asked).or(self.recheck);
        self.rechecks = enrolment.rechecks;
        self.enrolment = enrolment;
        is_asked
    }

    /// Measures the device against the release that it says it has booted.
    async fn examine(
        &mut self,
        context: &PollerContext,
        transport: &mut SharedTransport<'_>,
        keys: &Keys,
        mut welcome: Authentic<Welcome>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        outcome.take_welcome(&welcome);
        let PollerContext { references, passes, settings, health, .. } = context;
        let expected = match self.expected.take_if(|e| e.reference.release() == welcome.release) {
            Some(expected) => Ok(expected),
            None => references.expected(outcome.device, welcome.release).await?,
        };
        let expected = match expected {
            Ok(expected) => self.expected.insert(expected),
            Err(cause) => {
                outcome.conclude(cause, String::new());
                return Ok(());
            }
        };

        let Settings { full_pass, period, timeout, load_time, .. } = *settings;
        let now_ms = outcome.began_ms;
        let is_asked = matches!(self.recheck, Some(Recheck::Asked));
        let patience = if is_asked { timeout * RECHECK_TIMEOUT } else { timeout };
        if self.evidence.boot_id != outcome.observations.boot_id {
            self.passes = FullPasses::default();
        }
        let mut matched = None;
        if FullPasses::is_steady(&self.evidence, &outcome.observations)
            && (is_asked || self.passes.is_due(now_ms, full_pass, period))
        {
            transport.allow(patience);
            let pass =
                passes.make(transport, (&self.enrolment, &self.evidence, keys), welcome, expected);
            matched = health.note(READING, Box::pin(pass).await).flatten();
            // The look needs a time of its own, and a welcome that is still fresh.
            transport.allow(timeout);
            welcome = greet(transport, keys).await?.unwrap_or(welcome);
        }
        if matched == Some(true) {
            self.passes.confirm(now_ms);
            self.recheck = None;
        }

        // A first verdict reads all memory, because digests that the device made earlier cannot
        // show a change behind the MMU.
        let boot_id = welcome.boot_id.to_string();
        if !self.cursor.is_of(&boot_id) {
            self.recheck.get_or_insert(Recheck::Asked);
        }
        let max_age = match self.recheck {
            _ if matched == Some(false) => Duration::ZERO,
            None => Duration::MAX,
            Some(Recheck::Asked) => Duration::ZERO,
            // It may have finished the pass since. To start another could fail in the same way, for ever.
            Some(Recheck::Begun(start)) => start.elapsed() + Duration::from_secs(1),
        };
        if max_age.is_zero() {
            self.recheck = Some(Recheck::Begun(Instant::now()));
            self.passes = FullPasses::default();
            transport.allow(timeout * RECHECK_TIMEOUT);
        }
        let max_age_s = max_age.min(self.passes.max_age(now_ms, full_pass)).as_secs();
        let platform = self.enrolment.platform;
        let max_age_s = max_age_s.try_into().unwrap_or(u32::MAX);
        let examination = Examination { keys, platform, expected, max_age_s, load_time };
        if examination.run(transport, welcome, outcome).await? {
            self.recheck = None;
        }
        if matched == Some(false) {
            outcome.insist_on_difference(&expected.reference);
        }
        if outcome.observations.cause == Cause::Matches
            && expected.reference.offers().has(Service::Watchdog)
            && Box::pin(are_writes_acknowledged(context, outcome, &boot_id)).await
        {
            // If this ticket is lost, the next attempt brings another.
            let _ = CommandSession::new(keys, &welcome, timeout)
                .give(transport, Opcode::Feed, &())
                .await;
        }
        if expected.reference.offers().has(Service::Update)
            && self.slots_known_in != Some(welcome.boot_id)
            && outcome.observations.cause != Cause::NoAnswer
        {
            // A release that U-Boot has fallen back to may still be assigned, and so be trusted.
            // If no answer comes, the next attempt asks again.
            transport.allow(timeout);
            if let Ok(damage) = Box::pin(slot_damage(transport, keys, &welcome, timeout)).await {
                outcome.observations.fallback = damage.map(Into::into);
                self.slots_known_in = Some(welcome.boot_id);
            }
        }
        if let Some(Time(oldest)) = outcome.full_pass {
            self.passes.note_digests(now_ms - (outcome.began.0 - oldest));
            outcome.full_pass =
                self.passes.latest_ms().map(|ms| Time(outcome.began.0 - (now_ms - ms)));
        }
        Ok(())
    }
}

/// Whether an operator has acknowledged every write that was found in this boot. The cursor moves
/// past a write as soon as it is a finding, so later attempts match though the device is not trusted.
async fn are_writes_acknowledged(
    context: &PollerContext,
    outcome: &Outcome,
    boot_id: &str,
) -> bool {
    if outcome.cursor.acknowledged(boot_id).next().is_none() {
        return true;
    }
    let stored = context.health.note(READING, context.references.recall(outcome.device).await);
    stored.is_some_and(|(device, cursor)| {
        let has_them_all = cursor.acknowledged(boot_id).eq(outcome.cursor.acknowledged(boot_id));
        has_them_all && device.findings.is_empty()
    })
}
