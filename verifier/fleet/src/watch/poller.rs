//! Makes an attempt at one device: the I/O that the device's [`Planner`] asks for.

use std::time::Duration;

use anyhow::Result;
use hydra_protocol::{Authentic, Keys, Service, Welcome};
use hydra_recovery::commands::Opcode;
use hydra_verifier_core::recovery::{CommandSession, slot_damage};
use hydra_verifier_core::{Transport, greet};
use tokio::time::{Instant, timeout};

use super::Shared;
use super::examination::{Examination, ExpectedMemory};
use super::mailbox::Mailbox;
use super::peers::Peers;
use super::planner::{self, Ending, Measurement, Planner};
use super::secret_delivery::{CleanAttempt, Owed};
use super::sockets::SharedTransport;
use crate::clock;
use crate::model::{Cause, Outcome, Time};
use crate::service::health::READING;

/// The longest that a finding waits for the roster, which may itself be waiting for the store.
const ROSTER_TIMEOUT: Duration = Duration::from_secs(5);

/// One device's planner, with the addresses and the reference that were looked up for the device.
pub struct Poller {
    planner: Planner,
    peers: Peers,
    expected: Option<ExpectedMemory>,
}

impl Poller {
    /// Continues from the device's stored state. Returns `None` if the store cannot be read now.
    pub async fn resume(shared: &Shared, mailbox: &Mailbox) -> Option<Box<Self>> {
        let enrolment = mailbox.enrolment();
        let stored = shared.references.stored_state(enrolment.number).await;
        let (device, cursor) = shared.health.note(READING, stored)?;
        let planner = Planner::new(enrolment, device, cursor);
        Some(Box::new(Self { planner, peers: Peers::default(), expected: None }))
    }

    /// Makes one attempt. An error is the watcher's own, and says nothing about the device.
    pub async fn attempt(&mut self, shared: &Shared, mailbox: &Mailbox) -> Result<()> {
        let timing = &shared.settings.timing;
        let start = Instant::now();
        let enrolment = mailbox.enrolment();
        if self.planner.enrolment.address != enrolment.address {
            self.peers = Peers::default();
        }
        if self.planner.enrolment.edits != enrolment.edits {
            self.expected = None;
        }
        let mut outcome = self.planner.begin(enrolment.clone(), clock::now(), timing);

        let lookup = self.peers.refresh(enrolment.address.as_ref(), timing.timeout).await;
        let peers = self.peers.all(self.planner.observations.reached_at, mailbox.take_hint());
        let has_address = !peers.is_empty();
        let keys = Keys::new(&enrolment.key);
        let mut transport = shared.sockets.transport(peers, timing.timeout);
        let welcome = if has_address { greet(&mut transport, &keys).await? } else { None };
        if let Some(welcome) = welcome {
            Box::pin(self.examine(shared, &mut transport, &keys, welcome, &mut outcome)).await?;
        } else {
            let reason = match (lookup, transport.send_error()) {
                (Err(error), _) => error.to_string(),
                (_, Some(error)) => format!("this host cannot send to it: {error}"),
                _ if has_address => "no authentic answer came in time".into(),
                _ => "it has no address, and has not checked in".into(),
            };
            outcome.conclude(Cause::NoAnswer, reason);
        }
        outcome.observations.reached_at =
            transport.reported_from.or(outcome.observations.reached_at);

        let cause = outcome.observations.cause;
        let ending = planner::ending(cause, transport.overtime());
        if ending == Ending::Discard {
            return Ok(());
        }
        mailbox.set_reach(self.peers.settle(transport.reported_from, cause == Cause::NoAnswer));
        drop(transport);
        if ending == Ending::RecordAfterRoster {
            let now = Instant::now();
            let mut read_at = shared.roster_read_at.subscribe();
            let _ = timeout(ROSTER_TIMEOUT, read_at.wait_for(|read_at| *read_at > now)).await;
        }

        shared.health.attestations.with_label_values(&[cause.verdict().name()]).inc();
        shared.health.duration.observe(start.elapsed().as_secs_f64());
        let began = outcome.began;
        self.planner.finish(&mut outcome);
        shared.inbox.push(outcome).await;
        if let Some(expected) = &self.expected
            && self.planner.are_secrets_due(expected.reference.has_vault_clients())
        {
            self.planner.has_all_secrets = Box::pin(self.deliver_secrets(shared, began)).await?;
        }
        Ok(())
    }

    /// Measures the device against the release that it says it has booted.
    async fn examine(
        &mut self,
        shared: &Shared,
        transport: &mut SharedTransport<'_>,
        keys: &Keys,
        mut welcome: Authentic<Welcome>,
        outcome: &mut Outcome,
    ) -> Result<()> {
        let Shared { references, quick_passes, settings, health, .. } = shared;
        let timing = &settings.timing;
        let planner = &mut self.planner;
        outcome.take_welcome(&welcome);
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

        let mut matched = None;
        if let Some(timeout) = planner.quick_pass(outcome, timing) {
            transport.allow(timeout);
            let pass = quick_passes.make(transport, planner, keys, welcome, expected);
            matched = health.note(READING, Box::pin(pass).await).flatten();
            // The attestation that follows needs its own time, and a welcome that is still fresh.
            transport.allow(timing.timeout);
            welcome = greet(transport, keys).await?.unwrap_or(welcome);
        }

        let boot_id = welcome.boot_id.to_string();
        let Measurement { max_age_s, timeout } =
            planner.measurement(outcome, &boot_id, matched, Instant::now(), timing);
        if let Some(timeout) = timeout {
            transport.allow(timeout);
        }
        let platform = planner.enrolment.platform;
        let load_time = settings.load_time;
        let examination = Examination { keys, platform, expected, max_age_s, load_time };
        let is_measured = examination.run(transport, welcome, outcome).await?;
        planner.note_measurement(is_measured, outcome);
        if matched == Some(false) {
            outcome.keep_difference(&expected.reference);
        }

        let offers = expected.reference.offers();
        if offers.has(Service::Watchdog) && Box::pin(earns_ticket(shared, outcome, &boot_id)).await
        {
            // If this ticket is lost, the next attempt brings another.
            let _ = CommandSession::new(keys, &welcome, timing.timeout)
                .send(transport, Opcode::Feed, &())
                .await;
        }
        if offers.has(Service::Update) && planner.is_slot_check_due(outcome, welcome.boot_id) {
            transport.allow(timing.timeout);
            // If no answer comes, the next attempt asks again.
            let answer = Box::pin(slot_damage(transport, keys, &welcome, timing.timeout)).await;
            if let Ok(damage) = answer {
                outcome.observations.fallback = damage.map(Into::into);
                planner.slots_known_in = Some(welcome.boot_id);
            }
        }
        Ok(())
    }

    /// Delivers secrets after the attempt that `began` then. Returns whether none is still owed.
    async fn deliver_secrets(&mut self, shared: &Shared, began: Time) -> Result<bool> {
        let Planner { enrolment, observations, .. } = &self.planner;
        let (Some(expected), Some(boot_id)) = (&self.expected, &observations.boot_id) else {
            return Ok(false);
        };
        let attempt = CleanAttempt { enrolment, reference: &expected.reference, boot_id, began };
        match shared.secrets.owed(&attempt).await? {
            Owed::Nothing => Ok(true),
            Owed::NotYet => Ok(false),
            Owed::Now(stored) => {
                let timing = &shared.settings.timing;
                let peers = self.peers.all(observations.reached_at, None);
                let mut transport = shared.sockets.transport(peers, timing.slow_timeout());
                shared.secrets.deliver(&mut transport, &attempt, *stored, timing.timeout).await
            }
        }
    }
}

/// Returns whether the device may have a watchdog ticket: it matches, and an operator has
/// acknowledged every write that was found in this boot. A match alone is not enough, because the
/// cursor moves past a write as soon as that is a finding.
async fn earns_ticket(shared: &Shared, outcome: &Outcome, boot_id: &str) -> bool {
    if outcome.observations.cause != Cause::Matches {
        return false;
    }
    if outcome.cursor.acknowledged(boot_id).next().is_none() {
        return true;
    }
    let stored = shared.health.note(READING, shared.references.stored_state(outcome.device).await);
    stored.is_some_and(|(device, cursor)| {
        let has_them_all = cursor.acknowledged(boot_id).eq(outcome.cursor.acknowledged(boot_id));
        has_them_all && device.findings.is_empty()
    })
}
