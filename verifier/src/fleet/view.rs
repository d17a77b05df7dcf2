//! Questions about a fleet, all answered from one state and for one instant.

use std::cell::OnceCell;

use anyhow::{Context, Result, ensure};
use hydra_files::typed::printable;
use hydra_files::{Region, key};

use super::model::{
    Alert, DeviceState, DeviceStatus, Event, EventKind, Filter, FleetStatus, HistoryFilter, Moment,
    Policy, ReleaseStatus, Time,
};
use super::rules::{self, Transition};
use super::store::{Header, KeyUse, Select, Transaction};
use super::token::{Signer, TokenRequest};

/// A fleet as one transaction sees it.
pub struct View<'a> {
    pub(super) store: Box<dyn Transaction + 'a>,
    pub(super) header: Header,
    /// Filled when first needed.
    pub(super) policy: &'a mut OnceCell<Policy>,
    /// When the transaction began.
    pub moment: Moment,
}

/// No device has this id.
#[derive(Debug, thiserror::Error)]
#[error("no device has the id {0:?}; see `device list`")]
pub struct UnknownDevice(String);

/// A [`HistoryFilter`] as an operator types it.
#[derive(Clone, Default)]
#[expect(missing_docs, reason = "each is as in `HistoryFilter`")]
pub struct HistoryQuery {
    pub device: Option<String>,
    pub group: Option<String>,
    pub kinds: Vec<EventKind>,
    pub since: Option<String>,
    pub until: Option<String>,
}

impl View<'_> {
    /// When the transaction began, by the calendar.
    pub fn time(&self) -> Time {
        self.moment.now.calendar
    }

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
        ensure!(!key::could_be_in(id), "that looks like a key; give the device's id");
        Ok(self.find_device(id)?.ok_or_else(|| UnknownDevice(id.into()))?)
    }

    /// A device's verdict, and all that goes with it.
    pub fn device_status(&self, device: DeviceState) -> Result<DeviceStatus> {
        Ok(rules::device_status(device, self.policy()?, self.moment))
    }

    /// The same for every device.
    pub fn fleet_status(&self, filter: &Filter) -> Result<FleetStatus> {
        let (devices, waiting) =
            (self.store.devices(Select::All)?, self.store.count_waiting_alerts()?);
        Ok(rules::fleet_status(devices, self.policy()?, self.moment, filter, waiting))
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

    /// Looks up what was typed.
    pub fn history_filter(&self, query: &HistoryQuery) -> Result<HistoryFilter> {
        let time =
            |text: &Option<String>| text.as_ref().map(|t| Time::parse(t, self.time())).transpose();
        let group = query.group.as_ref().map(|name| self.policy()?.group_called(name));
        Ok(HistoryFilter {
            device: query.device.as_ref().map(|id| self.device(id)).transpose()?.map(|d| d.number),
            group: group.transpose()?.map(Into::into),
            kinds: query.kinds.clone(),
            since: time(&query.since)?,
            until: time(&query.until)?,
            ..HistoryFilter::default()
        })
    }

    /// Events, from the newest back.
    pub fn history(&self, filter: &HistoryFilter) -> Result<Vec<Event>> {
        // The first release stored notes as they were typed.
        let show =
            |event: Event| Ok(Event { text: printable(&self.hide_keys(&event.text)?), ..event });
        self.store.events(filter)?.into_iter().map(show).collect()
    }

    /// `text`, without any key that the fleet has or had. A digest stays, though it looks the same.
    pub(super) fn hide_keys(&self, text: &str) -> Result<String> {
        key::hide(text, |key| Ok(!matches!(self.store.key_use(key)?, KeyUse::Unknown)))
    }

    /// What signs this fleet's tokens.
    pub fn signer(&self) -> Result<Signer> {
        Signer::new(&self.store.signing_key()?)
    }

    /// A device's verdict as a signed token.
    pub fn token(&self, device: DeviceState, request: &TokenRequest) -> Result<String> {
        self.signer()?.token(&self.device_status(device)?, request, self.time())
    }

    /// Applies a rule that cannot refuse.
    pub(super) fn update(
        &self,
        old: &DeviceState,
        rule: impl FnOnce(&mut Transition, &Policy),
    ) -> Result<Transition> {
        self.apply(old, |transition, policy| {
            rule(transition, policy);
            Ok(())
        })
    }

    /// Applies a rule to a device, and stores all that comes of it. The transaction must be able to write.
    pub(super) fn apply(
        &self,
        old: &DeviceState,
        rule: impl FnOnce(&mut Transition, &Policy) -> Result<()>,
    ) -> Result<Transition> {
        let mut transition = Transition::new(old.clone(), self.moment);
        rule(&mut transition, self.policy()?)?;
        self.store.update_device(old, &transition.device)?;
        if let Some(cursor) = &transition.cursor {
            self.store.set_cursor(old.number, cursor)?;
        }
        for event in &transition.events {
            self.store.add_event(old.number, event)?;
        }
        transition.alerts.iter().try_for_each(|alert| self.queue(old.number, alert))?;
        Ok(transition)
    }

    fn queue(&self, device: i64, alert: &Alert) -> Result<()> {
        // Random, so that a restored backup never gives an old id to a new alert.
        let mut random = [0; 16];
        getrandom::fill(&mut random).ok().context("the host gave no randomness for an id")?;
        self.store.add_alert(device, &format!("evt_{}", hex::encode(random)), alert)
    }
}
