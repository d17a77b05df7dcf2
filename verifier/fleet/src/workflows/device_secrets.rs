//! The secrets that the fleet keeps for its devices' vaults. A watcher delivers them.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use hydra_evidence::commands::SECRETS_PER_DOMAIN;

use super::actions::{Acted, Selection};
use super::jobs::{JobResult, POLL_INTERVAL};
use crate::model::{DeviceState, EnrolledVault, FleetVerdict, Offer, SecretStatus, StoredSecret};
use crate::rules::Transition;
use crate::transaction::{Edit, Fleet, View};
use hydra_verifier_core::recovery::{Effect, Outcome};
use hydra_verifier_core::vault::{Fingerprint, Item, Secret};

impl View<'_> {
    /// Returns the status of each secret of the selected devices, or of all devices.
    pub fn secret_statuses(&self, selection: Option<&Selection>) -> Result<Vec<SecretStatus>> {
        let devices = match selection {
            Some(selection) => self.select(selection)?,
            None => self.store.devices(&self.store.devices_with_secrets()?)?,
        };
        let mut statuses = Vec::new();
        for device in devices {
            let vault = self.store.enrolled_vault(device.number)?;
            let secrets = self.store.secrets_of(&device)?;
            statuses.extend(secrets.iter().map(|secret| secret.status(&device, vault.as_ref())));
        }
        Ok(statuses)
    }

    /// Removes the device's secrets that `is_meant` accepts. Returns whether there were any.
    pub(crate) fn forget_secrets(
        &self,
        device: &DeviceState,
        is_meant: impl Fn(&Item) -> bool,
    ) -> Result<bool> {
        let secrets = self.store.secrets_of(device)?;
        let items = Vec::from_iter(secrets.into_iter().map(|stored| stored.item).filter(is_meant));
        items.iter().try_for_each(|item| self.store.remove_secret(device.number, item))?;
        self.update(device, |device, _| {
            items.iter().for_each(|item| device.change_secret(item, "removed"))
        })?;
        Ok(!items.is_empty())
    }

    /// Removes the secrets that a device had as a member of the group that it has just left. A
    /// secret that may or may not be a group's is kept, but held back while the device is in
    /// another group.
    pub(crate) fn leave_group(&self, old: &DeviceState, transition: &mut Transition) -> Result<()> {
        for stored in self.store.secrets_of(old)? {
            let what = if stored.is_for_group {
                self.store.remove_secret(old.number, &stored.item)?;
                format!("removed, as it is for {}", old.group)
            } else if stored.only_in_group.as_ref() == Some(&old.group) {
                format!("held back, as it may be for {}", old.group)
            } else if stored.only_in_group.as_ref() == Some(&transition.device.group) {
                self.store.forget_offers(old.number)?;
                "resumed".into()
            } else {
                continue;
            };
            transition.change_secret(&stored.item, &what);
        }
        Ok(())
    }

    /// Enrols a vault for a device in place of any other, and has its secrets offered again.
    pub(crate) fn replace_vault(&self, device: &DeviceState, vault: Fingerprint) -> Result<()> {
        self.store.set_enrolled_vault(device.number, &EnrolledVault::new(vault))?;
        self.store.forget_offers(device.number)?;
        self.update(device, |device, _| device.accept_vault(vault)).map(drop)
    }

    /// Records which vault answered for a device, and enrols it if the device had none. Returns
    /// false, and changes nothing, if another vault has been enrolled meanwhile.
    pub(crate) fn note_vault(&self, device: i64, new: &EnrolledVault) -> Result<bool> {
        let old = self.store.enrolled_vault(device)?;
        let is_current = old.as_ref().is_none_or(|old| old.fingerprint == new.fingerprint);
        let Some(state) = self.device_by_number(device)?.filter(|_| is_current) else {
            return Ok(false);
        };
        self.update(&state, |state, policy| state.record_vault(policy, old.as_ref(), new))?;
        self.store.set_enrolled_vault(device, new).map(|()| true)
    }

    /// Logs how a vault answered the offers of some secrets. The answers are stored only if the
    /// device's count of `edits` is unchanged, because otherwise the secrets may have new values.
    pub(crate) fn note_offers(
        &self,
        device: i64,
        edits: i64,
        offers: &[(Item, Offer)],
    ) -> Result<()> {
        let Some(state) = self.device_by_number(device)? else { return Ok(()) };
        self.update(&state, |state, _| {
            offers.iter().for_each(|(item, offer)| state.offer_secret(item, offer))
        })?;
        let mut current = offers.iter().filter(|_| state.edits == edits);
        current.try_for_each(|(item, offer)| self.store.set_offer(device, item, offer))
    }

    /// Returns how a secret's delivery ended or why it is stuck, or `None` if it is worth waiting.
    fn delivery(&self, id: &str, item: &Item, is_late: bool) -> Result<Option<Outcome>> {
        let device = self.device(id)?;
        let stored =
            self.store.secrets_of(&device)?.into_iter().find(|stored| stored.item == *item);
        let ended = |effect: Effect, reason: String| Ok(Some(Outcome::new(effect, reason)));
        let Some(stored) = stored else {
            return ended(Effect::Inconclusive, "the secret was removed meanwhile".into());
        };
        if let Some(offer) = stored.latest_offer(&device) {
            if let Some(why) = &offer.refusal {
                return ended(Effect::Refused, why.clone());
            }
            let limit = self.store.enrolled_vault(device.number)?.and_then(|vault| vault.limit);
            let limit = limit.map_or(String::new(), |limit| format!("; {limit}"));
            return ended(
                Effect::Done,
                format!("it is trusted, and its vault holds {item}{limit}"),
            );
        }
        let status = self.device_status(device)?;
        let effect = match status.verdict {
            FleetVerdict::Compromised => Effect::Compromised,
            _ if !is_late && status.findings.is_empty() => return Ok(None),
            FleetVerdict::Unreachable => Effect::Unreachable,
            _ => Effect::Inconclusive,
        };
        let advice = "`watch` delivers the secret once it is trusted and its vault answers";
        ended(effect, format!("{}; {advice}", status.reason))
    }

    /// Fails unless some release has a vault that serves `pd`. A mistyped name would otherwise
    /// leave a secret that no device ever gets.
    fn check_served(&self, pd: &str) -> Result<()> {
        for release in self.policy()?.releases.values().rev() {
            let reference = self.store.reference(&release.id)?;
            if reference.is_some_and(|r| r.vault().is_some_and(|vault| vault.serves(pd))) {
                return Ok(());
            }
        }
        bail!("no release of the fleet has a vault that serves {pd}; see docs/guides/vault.md")
    }
}

impl Edit<'_, '_> {
    /// Stores a secret for each selected device. `read` returns the secret for a device's id. A
    /// device that was selected by its group keeps the secret only while it stays in that group.
    pub fn set_secret(
        &mut self,
        selection: &Selection,
        item: &Item,
        read: impl Fn(&str) -> Result<Secret>,
    ) -> Result<Acted> {
        let devices = self.select(selection)?;
        ensure!(!devices.is_empty(), "no device meets those conditions");
        self.check_served(item.pd())?;
        for device in &devices {
            let shares_quota =
                |stored: &&StoredSecret| stored.item.pd() == item.pd() && stored.item != *item;
            ensure!(
                self.store.secrets_of(device)?.iter().filter(shares_quota).count()
                    < SECRETS_PER_DOMAIN,
                "nothing was changed: {} has {SECRETS_PER_DOMAIN} secrets for {}, which is all that a vault holds",
                device.id,
                item.pd()
            );
            self.store.set_secret(device, &read(&device.id)?, selection.filter.group.is_some())?;
            self.update(device, |device, _| device.change_secret(item, "set"))?;
        }
        let devices = devices.into_iter().map(|device| device.id).collect();
        Ok(Acted { devices, ..Acted::default() })
    }

    /// Enrols a vault for the one selected device, in place of any other.
    pub fn accept_vault(&mut self, selection: &Selection, vault: Fingerprint) -> Result<Acted> {
        let devices = self.select(selection)?;
        let [device] = &devices[..] else {
            bail!("a vault belongs to one device, and {} meet those conditions", devices.len());
        };
        self.replace_vault(device, vault)?;
        Ok(Acted { devices: vec![device.id.clone()], ..Acted::default() })
    }

    /// Lets the watcher deliver a secret that a restore or a change of group has held back.
    pub fn resume_secret(&mut self, selection: &Selection, item: &Item) -> Result<Acted> {
        let mut acted = Acted::default();
        for device in self.select(selection)? {
            let secrets = self.store.secrets_of(&device)?;
            if secrets.iter().any(|stored| stored.item == *item && stored.hold(&device).is_some()) {
                self.store.resume_secret(device.number, item)?;
                self.update(&device, |device, _| device.change_secret(item, "resumed"))?;
                acted.devices.push(device.id);
            }
        }
        let was_held = !acted.devices.is_empty();
        ensure!(was_held, "the secret {item} is held back for none of those devices");
        Ok(acted)
    }

    /// Stops delivering a secret. A vault that already has it keeps it until the next reboot.
    pub fn remove_secret(&mut self, selection: &Selection, item: &Item) -> Result<Acted> {
        let mut acted = Acted::default();
        for device in self.select(selection)? {
            if self.forget_secrets(&device, |other| other == item)? {
                acted.devices.push(device.id);
            }
        }
        ensure!(!acted.devices.is_empty(), "none of those devices has the secret {item}");
        Ok(acted)
    }
}

impl Fleet {
    /// Waits for a watcher to deliver a secret to each of these devices, or until `timeout` passes
    /// without progress.
    pub fn wait_for_secret(
        &mut self,
        ids: &[String],
        item: &Item,
        timeout: Duration,
    ) -> Result<Vec<JobResult>> {
        let mut pending = Vec::from(ids);
        let mut results = Vec::new();
        let mut progressed = Instant::now();
        while !pending.is_empty() {
            std::thread::sleep(POLL_INTERVAL);
            let before = results.len();
            self.read(|view| {
                let is_late = progressed.elapsed() > timeout || !view.moment.is_watched();
                for id in std::mem::take(&mut pending) {
                    match view.delivery(&id, item, is_late)? {
                        Some(outcome) => results.push(JobResult { id, outcome }),
                        None => pending.push(id),
                    }
                }
                Ok(())
            })?;
            // A large fleet takes a while, so each new result restarts the timeout.
            if results.len() > before {
                progressed = Instant::now();
            }
        }
        results.sort_by(|a, b| (a.outcome.effect, &a.id).cmp(&(b.outcome.effect, &b.id)));
        Ok(results)
    }
}
