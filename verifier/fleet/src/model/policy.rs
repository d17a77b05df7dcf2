//! The fleet's releases and groups, and who may run what.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use hydra_files::Unmeasured;
use indexmap::IndexMap;
use serde::Serialize;

use super::device::DeviceState;
use super::names::folded;
use super::time::Time;
use hydra_verifier_core::Assumptions;

/// The fewest digits of a release's id that an operator may type in place of the whole.
const SHORTEST_PREFIX: usize = 6;

/// A release that the fleet has the reference for.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Release {
    /// The start of the reference's digest, in hexadecimal.
    pub id: String,
    /// The operators' name for the release. Case does not matter.
    pub name: String,
    pub bytes: i64,
    pub added: Time,
    pub retired: Option<Time>,
    pub not_measured: Arc<[Unmeasured]>,
    /// The memory that is executable and not measured.
    pub unmeasured_code: Vec<Unmeasured>,
    /// What else a verdict on this release takes on trust.
    pub assumptions: Arc<Assumptions>,
}

/// A release as a verdict names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ReleaseName {
    pub id: String,
    /// `None` if the fleet does not have the release.
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Assignee {
    /// The device with this number.
    Device(i64),
    Group(String),
}

/// Permission to run a release.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Assignment {
    /// A later assignment has a higher number, and the highest is the device's target.
    pub number: i64,
    pub release: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// The releases by id, in the order in which they were added.
    pub releases: IndexMap<String, Release>,
    /// Every group that a device has been in, as it was first spelt.
    pub groups: Vec<String>,
    /// Each assignee's assignments. No list is empty.
    pub assignments: HashMap<Assignee, Vec<Assignment>>,
    /// The assignees and release ids that an operator unassigned. No import assigns them again.
    pub withdrawn: HashSet<(Assignee, String)>,
    /// The highest number that an assignment has had.
    pub last_assignment: i64,
}

impl Policy {
    pub fn release(&self, id: &str) -> Option<&Release> {
        self.releases.get(id)
    }

    /// Returns the release with this name, or else the only one whose id starts with this text.
    pub fn find_release(&self, typed: &str) -> Option<&Release> {
        let named = called(self.releases.values(), typed, |release| &release.name);
        let typed = folded(typed);
        let mut by_id = self
            .releases
            .values()
            .filter(|r| typed.len() >= SHORTEST_PREFIX && r.id.starts_with(&typed));
        named.or_else(|| by_id.next().filter(|_| by_id.next().is_none()))
    }

    /// Calls [`Self::find_release`], and turns `None` into an error for the operator.
    pub fn release_called(&self, typed: &str) -> Result<&Release> {
        self.find_release(typed)
            .with_context(|| format!("no release is called {typed:?}; see `reference list`"))
    }

    /// Returns a group's name as it was first spelt.
    pub fn find_group(&self, name: &str) -> Option<&str> {
        called(self.groups.iter(), name, |group| group).map(String::as_str)
    }

    /// Calls [`Self::find_group`], and turns `None` into an error for the operator.
    pub fn group_called(&self, name: &str) -> Result<&str> {
        let unknown = || format!("no device has been in a group named {name:?}; see `device list`");
        self.find_group(name).with_context(unknown)
    }

    /// Returns the assignments of the device with this number, and those of its group.
    pub fn assigned(&self, device: i64, group: &str) -> impl Iterator<Item = &Assignment> {
        let assignees = [Assignee::Device(device), Assignee::Group(group.into())];
        assignees.into_iter().filter_map(|assignee| self.assignments.get(&assignee)).flatten()
    }

    /// Returns the assignment that a device should be running: the one that was made last.
    pub fn target(&self, device: &DeviceState) -> Option<&Assignment> {
        self.assigned(device.number, &device.group).max()
    }

    /// Returns whether the device with this number and group may run the release.
    pub fn allows(&self, device: i64, group: &str, release: &str) -> bool {
        self.assigned(device, group).any(|assignment| assignment.release == release)
    }

    pub fn name_of(&self, id: &str) -> ReleaseName {
        ReleaseName { id: id.into(), name: self.release(id).map(|release| release.name.clone()) }
    }
}

/// Returns the item with this name, by the rule of [`super::NameIndex`] but without an index.
fn called<'a, T>(
    mut items: impl Iterator<Item = &'a T> + Clone,
    typed: &str,
    name: fn(&T) -> &String,
) -> Option<&'a T> {
    let exact = items.clone().find(|item| name(item) == typed);
    let typed = folded(typed);
    exact.or_else(|| items.find(|item| folded(name(item)) == typed))
}

impl fmt::Display for ReleaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or(&self.id))
    }
}
