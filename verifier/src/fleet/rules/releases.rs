//! What an operator's commands do to the policy. Releases go by their ids.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use hydra_files::Reference;

use crate::fleet::model::{Assignee, Assignment, DeviceState, Policy, Release, Time};

/// The digits of its id that a release is called by, unless it is given a name.
const SHORT_ID: usize = 12;

/// What [`Policy::admit`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Admitted {
    /// Assignments made to groups.
    pub to_groups: u64,
    /// Assignments made to single devices.
    pub to_devices: u64,
    /// Devices whose release is retired, and so was not assigned.
    pub retired: u64,
}

impl Policy {
    /// Returns whether the release is new.
    pub fn add_release(&mut self, reference: &Reference, now: Time) -> bool {
        let id = hex::encode(reference.release());
        let is_new = self.release(&id).is_none();
        self.releases.extend(is_new.then(|| Release {
            name: id[..SHORT_ID].into(),
            id,
            bytes: reference.regions().iter().map(|region| region.bytes.len() as i64).sum(),
            added: now,
            retired: None,
            unmeasured_code: reference.coverage().unmeasured_code.clone(),
        }));
        is_new
    }

    /// Gives a release a name that no other has.
    pub fn rename(&mut self, id: &str, name: &str) -> Result<()> {
        let has_it = |other: &&Release| other.id != id && other.name.eq_ignore_ascii_case(name);
        if let Some(other) = self.releases.iter().find(has_it) {
            bail!("release {} is named {name:?} already; choose another name", other.id);
        }
        self.release_mut(id)?.name = name.into();
        Ok(())
    }

    /// Takes back all its assignments. It is kept, so that a device which still runs it can be explained.
    pub fn retire(&mut self, id: &str, now: Time) -> Result<()> {
        self.release_mut(id)?.retired.get_or_insert(now);
        self.assignments.retain(|_, own| {
            own.retain(|assignment| assignment.release != id);
            !own.is_empty()
        });
        Ok(())
    }

    /// Lets a retired release be assigned again.
    pub fn reinstate(&mut self, id: &str) -> Result<()> {
        self.release_mut(id).map(|release| release.retired = None)
    }

    /// Assigning again makes a release the target again, as for a roll-back.
    pub fn assign(&mut self, id: &str, assignee: &Assignee) -> Result<()> {
        let Release { name, retired, .. } = self.release_mut(id)?;
        ensure!(retired.is_none(), "release {name} is retired; see `reference retire --undo`");
        self.unassign(id, assignee);
        self.last_assignment += 1;
        let assignment = Assignment { number: self.last_assignment, release: id.into() };
        self.assignments.entry(assignee.clone()).or_default().push(assignment);
        Ok(())
    }

    /// Returns whether it was assigned.
    pub fn unassign(&mut self, id: &str, assignee: &Assignee) -> bool {
        let Some(own) = self.assignments.get_mut(assignee) else { return false };
        let was_assigned = own.extract_if(.., |assignment| assignment.release == id).count() > 0;
        if own.is_empty() {
            self.assignments.remove(assignee);
        }
        was_assigned
    }

    /// Lets each device of an import run the release that its files name.
    ///
    /// The release goes to the device's group if that had none before the import. Otherwise it goes
    /// to the device alone, so that one new device changes nothing for the rest.
    pub fn admit(&mut self, running: &[(DeviceState, String)]) -> Result<Admitted> {
        let (before, mut made, mut admitted) = (self.clone(), HashSet::new(), Admitted::default());
        for (device, id) in running {
            let group = Assignee::Group(device.group.clone());
            let (assignee, count) = match before.assignments.contains_key(&group) {
                true => (Assignee::Device(device.number), &mut admitted.to_devices),
                false => (group, &mut admitted.to_groups),
            };
            if self.release_mut(id)?.retired.is_some() {
                admitted.retired += 1;
            } else if !before.allows(device.number, &device.group, id)
                && made.insert((assignee.clone(), id))
            {
                self.assign(id, &assignee)?;
                *count += 1;
            }
        }
        Ok(admitted)
    }

    fn release_mut(&mut self, id: &str) -> Result<&mut Release> {
        let release = self.releases.iter_mut().find(|release| release.id == id);
        release.with_context(|| format!("the fleet has no release {id}"))
    }
}
