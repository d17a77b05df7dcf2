//! Questions about a fleet, all answered from one state and for one instant.

use std::cell::OnceCell;

use anyhow::{Context, Result, ensure};
use hydra_files::{OwnBytes, Reference, Region};

use super::model::{
    DeviceState, DeviceStatus, Event, Filter, FleetStatus, Now, Policy, ReleaseStatus,
};
use super::rules::{self, Transition};
use super::store::{Header, Select, Transaction};
use super::token::Signer;

/// A fleet as one transaction sees it.
pub struct View<'a> {
    pub(super) store: Box<dyn Transaction + 'a>,
    /// Its `run` is `None` unless the watcher is known to be running.
    pub(super) header: Header,
    /// Filled when first needed.
    pub(super) policy: &'a mut OnceCell<Policy>,
    /// When the transaction began.
    pub now: Now,
}

impl View<'_> {
    /// The releases and groups, and who may run what.
    pub fn policy(&self) -> Result<&Policy> {
        match self.policy.get() {
            Some(policy) => Ok(policy),
            None => self.store.policy().map(|policy| self.policy.get_or_init(|| policy)),
        }
    }

    /// The device with this id.
    pub fn find_device(&self, id: &str) -> Result<Option<DeviceState>> {
        Ok(self.store.devices(Select::Id(id.trim()))?.pop())
    }

    /// The same, or an error for whoever typed it.
    pub fn device(&self, id: &str) -> Result<DeviceState> {
        ensure!(!hydra_files::key::could_be_in(id), "that looks like a key; give the device's id");
        self.find_device(id)?
            .with_context(|| format!("no device has the id {id:?}; see `device list`"))
    }

    /// A device's verdict, and all that goes with it.
    pub fn device_status(&self, device: DeviceState) -> Result<DeviceStatus> {
        Ok(rules::device_status(device, self.policy()?, self.header.run, self.now))
    }

    /// The same for every device.
    pub fn fleet_status(&self, filter: &Filter) -> Result<FleetStatus> {
        let (devices, waiting) = (self.store.devices(Select::All)?, self.store.count_alerts()?);
        Ok(rules::fleet_status(devices, self.policy()?, self.header.run, self.now, filter, waiting))
    }

    /// Every release, in the order in which they were added.
    pub fn release_statuses(&self) -> Result<Vec<ReleaseStatus>> {
        let (policy, devices) = (self.policy()?, self.store.devices(Select::All)?);
        Ok(policy.releases.iter().map(|r| rules::release_status(r, policy, &devices)).collect())
    }

    /// The release with this name, or whose id starts so.
    pub fn release_status(&self, typed: &str) -> Result<ReleaseStatus> {
        let policy = self.policy()?;
        let release = policy.release_called(typed)?;
        Ok(rules::release_status(release, policy, &self.store.devices(Select::All)?))
    }

    /// The regions of the release with this id, without their bytes. An unknown release has none.
    pub fn regions(&self, release: &str) -> Result<Vec<Region>> {
        self.store.regions(release)
    }

    /// The events of the device with this number, or everyone's, from the newest back.
    pub fn history(
        &self,
        device: Option<i64>,
        before: Option<i64>,
        limit: u32,
    ) -> Result<Vec<Event>> {
        self.store.events(device, before.unwrap_or(i64::MAX), limit)
    }

    /// What signs this fleet's tokens.
    pub fn signer(&self) -> Result<Signer> {
        Signer::new(&self.store.signing_key()?)
    }

    /// A device's verdict as a signed token.
    pub fn token(&self, device: DeviceState, nonce: Option<&str>) -> Result<String> {
        self.signer()?.token(&self.device_status(device)?, nonce, self.now.calendar)
    }

    /// A device's bytes for each part of a release: those given for it, or else the latest that fit.
    pub(super) fn own_bytes(&self, device: i64, reference: &Reference) -> Result<OwnBytes> {
        let (release, mut own) = (hex::encode(reference.release()), OwnBytes::new());
        for part in reference.parts() {
            let given = self.store.own_bytes(device, &part.name)?.into_iter();
            let fitting = given.filter(|(_, bytes)| bytes.len() == part.size());
            let best = fitting.min_by_key(|(given_for, _)| *given_for != release);
            own.extend(best.map(|(_, bytes)| (part.name.clone(), bytes)));
        }
        Ok(own)
    }

    /// Applies a rule to a device, and stores all that comes of it. The transaction must be able to write.
    pub(super) fn apply(
        &self,
        old: &DeviceState,
        rule: impl FnOnce(&mut Transition, &Policy) -> Result<()>,
    ) -> Result<Transition> {
        let mut transition = Transition::new(old.clone(), self.now.calendar);
        rule(&mut transition, self.policy()?)?;
        self.store.update_device(old, &transition.device)?;
        if let Some(cursor) = &transition.cursor {
            self.store.set_cursor(old.number, cursor)?;
        }
        for event in &transition.events {
            self.store.add_event(old.number, event)?;
        }
        for alert in transition.alerts.iter().filter(|_| self.header.alerting) {
            // Random, so that a restored backup never gives an old id to a new alert.
            let mut random = [0; 16];
            getrandom::fill(&mut random).ok().context("the host gave no randomness for an id")?;
            let id = format!("evt_{}", hex::encode(random));
            self.store.add_alert(old.number, &id, &alert.body(&id))?;
        }
        Ok(transition)
    }
}
