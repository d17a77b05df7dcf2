//! [`Edit`], a transaction that changes the fleet, with the changes to releases and groups.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::path::Path;

use anyhow::Result;
use hydra_files::{FileError, Reference};

use super::View;
use crate::model::Policy;
use crate::rules::Transition;
use crate::store::KeyDigest;

/// A fleet in a write transaction. An `Edit` can also do all that a [`View`] can.
pub struct Edit<'a, 'v> {
    pub(crate) view: &'a mut View<'v>,
    has_changed_policy: bool,
}

impl<'v> Deref for Edit<'_, 'v> {
    type Target = View<'v>;

    fn deref(&self) -> &View<'v> {
        self.view
    }
}

/// A reference together with its file's exact bytes, from which the release id is derived.
pub struct ReferenceFile {
    pub(crate) reference: Reference,
    file: Vec<u8>,
}

impl ReferenceFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let file = Reference::read(path)?;
        // Decoding copies the regions' bytes out of the file.
        hydra_files::check_memory(file.len() as u64)
            .map_err(|problem| FileError::new(path, problem, "raise the limit on memory"))?;
        Ok(Self { reference: Reference::decode(&file, path)?, file })
    }

    pub fn id(&self) -> String {
        hex::encode(self.reference.release())
    }
}

impl<'a, 'v> Edit<'a, 'v> {
    pub(crate) fn new(view: &'a mut View<'v>) -> Self {
        Self { view, has_changed_policy: false }
    }

    /// Logs and alerts each verdict that this transaction has changed. A change of policy can
    /// affect every device, so all are reviewed then.
    pub(crate) fn review(&self) -> Result<()> {
        let since = Some(self.store.mark).filter(|_| !self.has_changed_policy);
        self.store.for_devices(&self.store.changed_devices(since)?, |devices| {
            devices.iter().try_for_each(|device| self.update(device, Transition::review).map(drop))
        })
    }

    /// Applies one of the policy's rules, such as [`Policy::assign`].
    pub fn edit_policy<T>(&mut self, rule: impl FnOnce(&mut Policy) -> Result<T>) -> Result<T> {
        let mut policy = self.policy()?.clone();
        let result = rule(&mut policy)?;
        self.store.update_policy(self.policy()?, &policy)?;
        self.has_changed_policy |= *self.policy()? != policy;
        self.view.cache.policy = policy.into();
        Ok(result)
    }

    /// Adds a release. Adding it again only repairs a damaged copy. Returns whether it did that.
    pub fn add_release(&mut self, added: &ReferenceFile) -> Result<bool> {
        let now = self.time();
        let id = added.id();
        // After a restore, the fleet may lack a release that it had retired. The ledger knows.
        let is_new = self.policy()?.release(&id).is_none();
        let retired = if is_new { self.store.logged_retirement(&id)? } else { None };
        self.edit_policy(|policy| {
            policy.add_release(&added.reference, now);
            retired.map_or(Ok(()), |since| policy.retire(&id, since))
        })?;
        self.store.set_reference(&id, added.reference.regions(), &added.file)
    }

    /// Removes the release with this id, unless an assignment, a device or a finding needs it.
    pub fn remove_release(&mut self, id: &str) -> Result<()> {
        let devices = self.store.devices(&self.store.device_numbers()?)?;
        self.edit_policy(|policy| policy.remove_release(id, &devices))
    }

    /// Marks these keys as spent, and revokes each device that has one. Returns how many did.
    pub(crate) fn replay_revocations(&mut self, spent: &BTreeSet<KeyDigest>) -> Result<usize> {
        const NOTE: &str = "it was spent after the backup that the fleet went back to";
        let devices = self.store.devices(&self.store.add_spent_keys(spent)?)?;
        for device in &devices {
            self.update(device, |device, policy| device.revoke(policy, Some(NOTE)))?;
            self.store.replace_key(device, None)?;
        }
        Ok(devices.len())
    }

    /// Removes the device with this id, and its history.
    pub fn remove(&mut self, id: &str) -> Result<()> {
        let device = self.apply(&self.device(id)?, |device, _| device.check_removable())?.device;
        self.store.remove_device(device.number)
    }

    /// Returns a group's name as it was first spelt, after creating the group if it is new.
    pub(crate) fn group(&mut self, name: &str) -> Result<String> {
        if let Some(known) = self.policy()?.find_group(name) {
            return Ok(known.into());
        }
        self.edit_policy(|policy| {
            policy.groups.push(name.into());
            Ok(name.into())
        })
    }
}
