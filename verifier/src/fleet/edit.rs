//! An operator's changes to a fleet. Each loads what a rule needs, and stores what it gives.

use std::ops::Deref;
use std::path::Path;

use anyhow::Result;
use hydra_files::typed::Address;
use hydra_files::{FileError, Reference};

use super::model::{DeviceState, Policy};
use super::rules::Transition;
use super::view::View;

/// A fleet in a transaction that can change it.
pub struct Edit<'a, 'v>(pub(super) &'a mut View<'v>);

impl<'v> Deref for Edit<'_, 'v> {
    type Target = View<'v>;

    fn deref(&self) -> &View<'v> {
        self.0
    }
}

/// A reference, and the very bytes that its release id is the digest of.
pub struct ReferenceFile {
    pub(super) reference: Reference,
    file: Vec<u8>,
}

impl ReferenceFile {
    /// Reads one.
    pub fn load(path: &Path) -> Result<Self, FileError> {
        let file = Reference::read(path)?;
        Ok(Self { reference: Reference::decode(&file, path)?, file })
    }

    /// Its release's id.
    pub fn id(&self) -> String {
        hex::encode(self.reference.release())
    }
}

impl Edit<'_, '_> {
    /// Applies one of the policy's rules, such as [`Policy::assign`].
    pub fn edit_policy<T>(&mut self, rule: impl FnOnce(&mut Policy) -> Result<T>) -> Result<T> {
        let mut policy = self.policy()?.clone();
        let result = rule(&mut policy)?;
        self.store.update_policy(self.policy()?, &policy)?;
        *self.0.policy = policy.into();
        Ok(result)
    }

    /// Adding it again changes nothing.
    pub fn add_release(&mut self, added: &ReferenceFile) -> Result<()> {
        let now = self.now.calendar;
        if self.edit_policy(|policy| Ok(policy.add_release(&added.reference, now)))? {
            self.store.add_reference(&added.id(), added.reference.regions(), &added.file)?;
        }
        Ok(())
    }

    /// Clears the findings of the device with this id.
    pub fn acknowledge(&mut self, id: &str, note: &str) -> Result<()> {
        self.apply(&self.device(id)?, |device, _| device.acknowledge(note)).map(drop)
    }

    /// Erases its key, and refuses that for good.
    pub fn revoke(&mut self, id: &str, note: Option<&str>) -> Result<()> {
        let device = self.update(&self.device(id)?, |device| device.revoke(note))?;
        self.store.replace_key(device.number, None)
    }

    /// Forgets it, and its history.
    pub fn remove(&mut self, id: &str) -> Result<()> {
        let device = self.apply(&self.device(id)?, |device, _| device.check_removable())?.device;
        self.store.remove_device(device.number)
    }

    /// Moves it to a group, which is made if it is new.
    pub fn set_group(&mut self, id: &str, group: &str) -> Result<()> {
        let (device, group) = (self.device(id)?, self.group(group)?);
        self.update(&device, |device| device.set_group(&group)).map(drop)
    }

    /// Has it tried at this address, or only where it checks in.
    pub fn set_address(&mut self, id: &str, address: Option<&Address>) -> Result<()> {
        self.update(&self.device(id)?, |device| device.set_address(address)).map(drop)
    }

    /// Applies a rule that cannot refuse, and returns the new state.
    pub(super) fn update(
        &self,
        device: &DeviceState,
        rule: impl FnOnce(&mut Transition),
    ) -> Result<DeviceState> {
        let rule = |transition: &mut Transition, _: &Policy| {
            rule(transition);
            Ok(())
        };
        Ok(self.apply(device, rule)?.device)
    }

    /// A group's name as it was first spelt, after making the group if it is new.
    pub(super) fn group(&mut self, name: &str) -> Result<String> {
        if let Some(known) = self.policy()?.find_group(name) {
            return Ok(known.into());
        }
        self.edit_policy(|policy| {
            policy.groups.push(name.into());
            Ok(name.into())
        })
    }
}
