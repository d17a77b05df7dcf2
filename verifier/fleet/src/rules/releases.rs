//! What an operator's commands do to the policy. Every `id` here is a release's full id.

use std::collections::HashSet;

use anyhow::{Context, Result, bail, ensure};
use hydra_files::Reference;

use crate::model::{Assignee, Assignment, DeviceState, Policy, Release, Time, folded};
use hydra_verifier_core::Assumptions;

/// How many digits of its id make up a release's default name.
const SHORT_ID: usize = 12;

/// What [`Policy::admit`] did.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Admitted {
    pub to_groups: u64,
    pub to_devices: u64,
    /// Devices whose release is retired, and so was not assigned.
    pub retired: u64,
    /// Devices whose release was not assigned, because an operator has moved them on from it.
    pub outdated: u64,
}

/// A device of an import, and the release that its files name.
pub struct Running {
    pub device: DeviceState,
    pub is_new: bool,
    pub release: String,
}

impl Policy {
    /// Adds a release. A release that is there already keeps its name, and stays retired if it was.
    pub fn add_release(&mut self, reference: &Reference, now: Time) {
        let id = hex::encode(reference.release());
        let release = self.releases.entry(id.clone()).or_insert_with(|| {
            let name = id[..SHORT_ID].into();
            Release { id, name, added: now, ..Release::default() }
        });
        release.bytes = reference.regions().iter().map(|region| region.bytes.len() as i64).sum();
        release.not_measured = reference.unmeasured().into();
        release.unmeasured_code = reference.coverage().unmeasured_code.clone();
        release.assumptions = Assumptions::of(reference).into();
    }

    /// Removes a release, unless it is assigned, or one of `devices` runs it or has a finding in
    /// it.
    pub fn remove_release(&mut self, id: &str, devices: &[DeviceState]) -> Result<()> {
        let name = self.name_of(id);
        let is_assigned = self.assignments.values().flatten().any(|one| one.release == id);
        ensure!(!is_assigned, "release {name} is still assigned; `reference retire` it first");
        for device in devices {
            let runs_it = !device.revoked && device.observations.release.as_deref() == Some(id);
            ensure!(!runs_it, "{} was last seen running release {name}", device.id);
            let has_finding = device.findings.iter().any(|finding| finding.release == id);
            ensure!(!has_finding, "{} has an open finding in release {name}", device.id);
        }
        self.releases.shift_remove(id);
        Ok(())
    }

    /// Gives a release a name that no other has.
    pub fn rename(&mut self, id: &str, name: &str) -> Result<()> {
        let has_it = |other: &&Release| other.id != id && folded(&other.name) == folded(name);
        if let Some(other) = self.releases.values().find(has_it) {
            bail!("release {} is named {name:?} already; choose another name", other.id);
        }
        self.release_mut(id)?.name = name.into();
        Ok(())
    }

    /// Retires a release, and takes back all its assignments. The release is kept, so that a device
    /// which still runs it gets a verdict that says so.
    pub fn retire(&mut self, id: &str, now: Time) -> Result<()> {
        self.release_mut(id)?.retired.get_or_insert(now);
        for assignee in Vec::from_iter(self.assignments.keys().cloned()) {
            self.unassign(id, &assignee);
        }
        Ok(())
    }

    /// Lets a retired release be assigned again.
    pub fn reinstate(&mut self, id: &str) -> Result<()> {
        self.release_mut(id).map(|release| release.retired = None)
    }

    /// Assigns a release, and makes it the target. Assigning an older release again is a roll-back.
    pub fn assign(&mut self, id: &str, assignee: &Assignee) -> Result<()> {
        let Release { name, retired, .. } = self.release_mut(id)?;
        ensure!(retired.is_none(), "release {name} is retired; see `reference retire --undo`");
        self.unassign(id, assignee);
        self.add_assignment(id, assignee);
        Ok(())
    }

    /// Assigns a release that is in use, and that the assignee does not have.
    fn add_assignment(&mut self, id: &str, assignee: &Assignee) {
        self.withdrawn.remove(&(assignee.clone(), id.into()));
        self.last_assignment += 1;
        let assignment = Assignment { number: self.last_assignment, release: id.into() };
        self.assignments.entry(assignee.clone()).or_default().push(assignment);
    }

    /// Takes an assignment back. Returns whether there was one.
    pub fn unassign(&mut self, id: &str, assignee: &Assignee) -> bool {
        let Some(own) = self.assignments.get_mut(assignee) else { return false };
        let was_assigned = own.extract_if(.., |assignment| assignment.release == id).count() > 0;
        if own.is_empty() {
            self.assignments.remove(assignee);
        }
        self.withdrawn.extend(was_assigned.then(|| (assignee.clone(), id.into())));
        was_assigned
    }

    /// Lets each device of an import run the release that its files name.
    ///
    /// The release goes to the device's group if that had none before the import. Otherwise it goes
    /// to the device alone, so that one new device changes nothing for the rest.
    pub fn admit(&mut self, running: &[Running]) -> Result<Admitted> {
        let before = self.clone();
        let mut made = HashSet::new();
        let mut admitted = Admitted::default();
        for one @ Running { device, release: id, .. } in running {
            let group = Assignee::Group(device.group.clone());
            let (assignee, count) = match before.assignments.contains_key(&group) {
                true => (Assignee::Device(device.number), &mut admitted.to_devices),
                false => (group, &mut admitted.to_groups),
            };
            if self.release_mut(id)?.retired.is_some() {
                admitted.retired += 1;
            } else if before.allows(device.number, &device.group, id) {
                continue;
            } else if before.has_moved_on(one) {
                admitted.outdated += 1;
            } else if made.insert((assignee.clone(), id)) {
                self.add_assignment(id, &assignee);
                *count += 1;
            }
        }
        Ok(admitted)
    }

    /// Returns whether the imported files name a release that was taken from the device, or that is
    /// older than its target. An old spreadsheet does that, and must not undo a roll-out.
    fn has_moved_on(&self, Running { device, is_new, release }: &Running) -> bool {
        let assignees = [Assignee::Device(device.number), Assignee::Group(device.group.clone())];
        let place = |id: &str| self.releases.get_index_of(id);
        let target = self.target(device);
        assignees.into_iter().any(|assignee| self.withdrawn.contains(&(assignee, release.clone())))
            || (!is_new && target.is_some_and(|target| place(release) < place(&target.release)))
    }

    fn release_mut(&mut self, id: &str) -> Result<&mut Release> {
        self.releases.get_mut(id).with_context(|| format!("the fleet has no release {id}"))
    }
}
