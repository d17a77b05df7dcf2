//! [`View`], which answers questions about a fleet from one state and for one instant. It also has
//! the one function that applies a rule to a device and stores the result.

use std::cell::{OnceCell, Ref, RefCell};
use std::ops::Range;
use std::time::Duration;

use anyhow::{Result, ensure};
use hydra_files::typed::printable;
use hydra_files::{Region, key};

use crate::attestation_result::{ResultRequest, Signer};
use crate::model::{
    DeviceState, DeviceStatus, Event, EventKind, Filter, FleetStatus, HistoryFilter, Moment,
    Policy, ReleaseStatus, StagedStatus, Time, millis, random_id,
};
use crate::rules::{self, DeviceIndex, HORIZON_MS, Transition};
use crate::store::{Mark, Surplus, Tables, key_digest};

/// A fleet as one transaction sees it.
pub struct View<'a> {
    pub(crate) store: Tables<'a>,
    pub(crate) cache: &'a mut Cache,
    /// The time and the watchers, as they were when the transaction began.
    pub moment: Moment,
}

/// What a connection keeps from one transaction to the next. Each part is filled when first needed.
#[derive(Default)]
pub struct Cache {
    /// The connection and the revision at which the policy was read.
    version: Option<(u64, i64)>,
    pub policy: OnceCell<Policy>,
    index: RefCell<CachedDeviceIndex>,
}

#[derive(Default)]
struct CachedDeviceIndex {
    index: DeviceIndex,
    mark: Option<Mark>,
    /// The cache's version at the last refresh. Only an operator's command removes a device, and
    /// that raises the revision, so removals are looked for only when the version has changed.
    version: Option<(u64, i64)>,
}

impl Cache {
    /// Drops the policy, unless it was read at this revision and on this connection.
    pub fn keep_if_at(&mut self, connection: u64, revision: i64) {
        if self.version.replace((connection, revision)) != self.version {
            self.policy.take();
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("no device has the id {0:?}; see `device list`")]
pub struct UnknownDevice(String);

/// A [`HistoryFilter`] as an operator types it.
#[derive(Clone, Default)]
pub struct HistoryQuery {
    pub device: Option<String>,
    pub group: Option<String>,
    pub kinds: Vec<EventKind>,
    pub since: Option<String>,
    pub until: Option<String>,
}

impl View<'_> {
    pub fn time(&self) -> Time {
        self.moment.now.calendar
    }

    /// Returns the policy, which is read from the store only if the cache lacks it.
    pub fn policy(&self) -> Result<&Policy> {
        match self.cache.policy.get() {
            Some(policy) => Ok(policy),
            None => self.store.policy().map(|policy| self.cache.policy.get_or_init(|| policy)),
        }
    }

    pub fn find_device(&self, id: &str) -> Result<Option<DeviceState>> {
        self.store.find_device(id.trim())
    }

    /// Returns the device with this number, or `None` if it has been removed.
    pub(crate) fn device_by_number(&self, number: i64) -> Result<Option<DeviceState>> {
        Ok(self.store.devices(&[number])?.pop())
    }

    /// Returns the device with an id that an operator typed, or an error to show them.
    pub fn device(&self, id: &str) -> Result<DeviceState> {
        ensure!(!key::could_be_in(id), "that looks like a key; give the device's id");
        Ok(self.find_device(id)?.ok_or_else(|| UnknownDevice(id.into()))?)
    }

    /// Works out a device's verdict, and the rest of its status.
    pub fn device_status(&self, device: DeviceState) -> Result<DeviceStatus> {
        Ok(rules::device_status(device, self.policy()?, &self.moment))
    }

    /// Returns a summary of the whole fleet, with the status of each device that the filter admits.
    pub fn fleet_status(&self, filter: &Filter) -> Result<FleetStatus> {
        self.fleet_page(filter, |matching| 0..matching)
    }

    /// Returns one page of [`Self::fleet_status`]. `part` picks it, given how many devices match.
    pub fn fleet_page(
        &self,
        filter: &Filter,
        part: impl FnOnce(usize) -> Range<usize>,
    ) -> Result<FleetStatus> {
        let (mut fleet, numbers) = self.survey(filter)?;
        fleet.devices = self.device_statuses(&numbers[part(numbers.len())])?;
        fleet.staged_rollouts = self.staged_rollouts()?;
        fleet.alerts_waiting = self.store.count_waiting_alerts()?;
        Ok(fleet)
    }

    /// Returns each group's latest staged roll-out.
    pub fn staged_rollouts(&self) -> Result<Vec<StagedStatus>> {
        let policy = self.policy()?;
        Ok(self.store.rollouts()?.into_iter().map(|rollout| rollout.status(policy)).collect())
    }

    /// Returns a summary of the fleet, and the numbers of the devices that the filter admits.
    pub(crate) fn survey(&self, filter: &Filter) -> Result<(FleetStatus, Vec<i64>)> {
        let moment = &self.moment;
        let now_ms = self.moment.now.steady_ms;
        let runs = Vec::from_iter(moment.alive().filter(|w| w.is_vouching).map(|w| w.run));
        let doubtful = self.store.doubtful_attempts(&runs, now_ms, now_ms + HORIZON_MS)?;
        let (mut fleet, numbers) =
            self.device_index()?.survey(self.policy()?, moment, &doubtful, filter);
        fleet.key_storage = self.store.header.key_storage();
        Ok((fleet, numbers))
    }

    pub(crate) fn device_statuses(&self, numbers: &[i64]) -> Result<Vec<DeviceStatus>> {
        let policy = self.policy()?;
        let mut statuses = Vec::with_capacity(numbers.len());
        self.store.for_devices(numbers, |devices| {
            statuses
                .extend(devices.into_iter().map(|d| rules::device_status(d, policy, &self.moment)));
            Ok(())
        })?;
        Ok(statuses)
    }

    /// Returns the index of all devices, after reading those that have changed since the last call.
    pub(crate) fn device_index(&self) -> Result<Ref<'_, DeviceIndex>> {
        let mut cached = self.cache.index.borrow_mut();
        if cached.mark.is_some() && cached.version != self.cache.version {
            cached.index.retain(&self.store.device_numbers()?);
        }
        self.store.for_devices(&self.store.changed_devices(cached.mark)?, |devices| {
            devices.into_iter().for_each(|device| cached.index.put(device));
            Ok(())
        })?;
        cached.index.tidy();
        cached.mark = Some(self.store.mark);
        cached.version = self.cache.version;
        drop(cached);
        Ok(Ref::map(self.cache.index.borrow(), |cached| &cached.index))
    }

    /// Returns every release, in the order in which they were added.
    pub fn release_statuses(&self) -> Result<Vec<ReleaseStatus>> {
        let policy = self.policy()?;
        let index = self.device_index()?;
        Ok(policy.releases.values().map(|release| index.release_status(release, policy)).collect())
    }

    /// Returns the release with this name, or whose id starts with this text.
    pub fn release_status(&self, typed: &str) -> Result<ReleaseStatus> {
        let policy = self.policy()?;
        Ok(self.device_index()?.release_status(policy.release_called(typed)?, policy))
    }

    /// Returns a release's regions, without their bytes. An unknown release has none.
    pub fn regions(&self, release: &str) -> Result<Vec<Region>> {
        self.store.regions(release)
    }

    /// Resolves the names and times that an operator typed.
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

    /// Returns the events that the filter admits, newest first.
    pub fn history(&self, filter: &HistoryFilter) -> Result<Vec<Event>> {
        // Release 0.1.0 stored notes as typed, so they may hold keys or control characters.
        let show = |event: Event| {
            Ok(Event { text: printable(&self.store.hide_keys(&event.text)?), ..event })
        };
        self.store.events(filter)?.into_iter().map(show).collect()
    }

    /// Selects the events and alerts that are older than `keep`, by the fleet's own clock.
    pub(crate) fn older_than(&self, keep: Duration) -> Surplus {
        Surplus::Before(self.moment.watched_ms.saturating_sub(millis(keep)))
    }

    /// Returns the fleet's id. It derives from the signing key, so all backups share it.
    pub(crate) fn fleet_id(&self) -> Result<String> {
        Ok(hex::encode(&key_digest(&self.store.signing_key()?)[..8]))
    }

    pub fn signer(&self) -> Result<Signer> {
        Signer::new(&self.store.signing_key()?)
    }

    /// Returns a device's verdict as a signed attestation result.
    pub fn attestation_result(
        &self,
        device: DeviceState,
        request: &ResultRequest,
    ) -> Result<String> {
        self.signer()?.sign(&self.device_status(device)?, request, self.time())
    }

    /// Makes the changes durable. Returns whether they have added entries to the ledger.
    pub(crate) fn commit(self) -> Result<bool> {
        let has_new_entries = self.store.has_new_entries();
        self.store.commit().map(|()| has_new_entries)
    }

    /// Calls [`Self::apply`] with a rule that cannot fail.
    pub(crate) fn update(
        &self,
        old: &DeviceState,
        rule: impl FnOnce(&mut Transition, &Policy),
    ) -> Result<Transition> {
        self.apply(old, |transition, policy| {
            rule(transition, policy);
            Ok(())
        })
    }

    /// Applies a rule to a device, and stores the new state, events and alerts. The transaction
    /// must be able to write.
    pub(crate) fn apply(
        &self,
        old: &DeviceState,
        rule: impl FnOnce(&mut Transition, &Policy) -> Result<()>,
    ) -> Result<Transition> {
        let mut transition = Transition::new(old.clone(), self.moment.clone());
        rule(&mut transition, self.policy()?)?;
        if transition.device.group != old.group {
            self.leave_group(old, &mut transition)?;
        }
        self.store.update_device(old, &transition.device)?;
        if let Some(cursor) = &transition.cursor {
            self.store.set_cursor(old.number, cursor)?;
        }
        self.store.add_events(transition.events.iter().map(|event| (old.number, event)))?;
        for alert in &transition.alerts {
            // The id is random, so that a restored backup never gives an old id to a new alert.
            self.store.add_alert(old.number, &format!("evt_{}", random_id()?), alert)?;
        }
        Ok(transition)
    }
}
