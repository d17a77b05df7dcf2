//! [`Edit`], a transaction that changes the fleet, with the changes to releases and groups.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;
use std::path::{Path, PathBuf};

use anyhow::Result;
use hydra_files::{FileError, Package, Reference};

use super::View;
use crate::model::{Policy, Time};
use crate::rules::Transition;
use crate::store::KeyDigest;

/// A fleet in a write transaction. An `Edit` can also do all that a [`View`] can.
pub struct Edit<'a, 'v> {
    pub(crate) view: &'a mut View<'v>,
    has_changed_policy: bool,
    /// What the ledger says of releases, once that has been needed.
    retirements: Option<HashMap<String, Time>>,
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
    path: PathBuf,
}

impl ReferenceFile {
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let file = Reference::read(path)?;
        // Decoding copies the regions' bytes out of the file.
        hydra_files::check_memory(file.len() as u64)
            .map_err(|problem| FileError::new(path, problem, "raise the limit on memory"))?;
        Ok(Self { reference: Reference::decode(&file, path)?, file, path: path.into() })
    }

    pub fn id(&self) -> String {
        hex::encode(self.reference.release())
    }
}

impl<'a, 'v> Edit<'a, 'v> {
    pub(crate) fn new(view: &'a mut View<'v>) -> Self {
        Self { view, has_changed_policy: false, retirements: None }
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
        let old = self.policy()?.release(&id).cloned();
        let retired = if old.is_none() { self.logged_retirement(&id)? } else { None };
        self.cached_policy()?.add_release(&added.reference, now);
        let new = &self.policy()?.releases[&id];
        self.store.update_release(old.as_ref(), new)?;
        self.has_changed_policy |= old.as_ref() != Some(new);
        if let Some(since) = retired {
            self.edit_policy(|policy| policy.retire(&id, since))?;
        }
        // With the image that a device runs, the fleet can send it the next one as a patch.
        if !self.store.has_package(&id)?
            && let Some(package) = Package::beside(&added.path, &added.reference)
        {
            self.store.set_package(&id, &package)?;
        }
        self.store.set_reference(&id, added.reference.regions(), &added.file)
    }

    fn logged_retirement(&mut self, id: &str) -> Result<Option<Time>> {
        if self.retirements.is_none() {
            self.retirements = Some(self.store.logged_retirements()?);
        }
        Ok(self.retirements.as_mut().and_then(|retirements| retirements.remove(id)))
    }

    /// Returns the policy for a change that the caller stores. An import may add thousands of
    /// releases or groups, and [`Self::edit_policy`] would copy and compare all for each.
    fn cached_policy(&mut self) -> Result<&mut Policy> {
        self.policy()?;
        Ok(self.view.cache.policy.get_mut().expect("it has just been read"))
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
        self.add_group(name).map(|()| name.into())
    }

    /// Creates a group whose name the fleet has in no spelling.
    pub(crate) fn add_group(&mut self, name: &str) -> Result<()> {
        self.cached_policy()?.groups.push(name.into());
        self.store.add_group(name)
    }
}
