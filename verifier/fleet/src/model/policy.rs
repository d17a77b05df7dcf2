//! The fleet's releases and groups, and who may run what.

use std::collections::{HashMap, HashSet};
use std::fmt;
use std::sync::Arc;

use anyhow::{Context, Result};
use hydra_files::Unmeasured;
use serde::Serialize;

use super::names::folded;
use super::time::Time;
use hydra_verifier_core::Assumptions;

/// The fewest digits that will do for a release's id.
const SHORTEST_PREFIX: usize = 6;

/// A release that the fleet has the reference for.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Release {
    /// The start of its reference's digest, in hexadecimal.
    pub id: String,
    /// What operators call it. Case does not matter.
    pub name: String,
    /// The size of all its regions.
    pub bytes: i64,
    /// When the fleet was given it.
    pub added: Time,
    /// When it stopped being trusted.
    pub retired: Option<Time>,
    /// The memory that it does not measure.
    pub not_measured: Arc<[Unmeasured]>,
    /// The memory that it can run and does not measure.
    pub unmeasured_code: Vec<Unmeasured>,
    /// What else its verdicts take on trust.
    pub assumptions: Arc<Assumptions>,
}

/// A release as a verdict names it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ReleaseName {
    /// Its id.
    pub id: String,
    /// `None` if the fleet does not have it.
    pub name: Option<String>,
}

/// Whom a release is assigned to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Assignee {
    /// The device with this number.
    Device(i64),
    /// The devices of the group with this name.
    Group(String),
}

/// Permission to run a release.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Assignment {
    /// A later assignment has a higher one.
    pub number: i64,
    /// The release's id.
    pub release: String,
}

/// The fleet's releases and groups, and who may run what.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policy {
    /// In the order in which they were added.
    pub releases: Vec<Release>,
    /// Every group that a device has been in, as it was first spelt.
    pub groups: Vec<String>,
    /// No list is empty.
    pub assignments: HashMap<Assignee, Vec<Assignment>>,
    /// The assignments that an operator took back, by their releases' ids. No import makes them again.
    pub withdrawn: HashSet<(Assignee, String)>,
    /// No assignment has a higher number.
    pub last_assignment: i64,
}

impl Policy {
    /// The release with this id.
    pub fn release(&self, id: &str) -> Option<&Release> {
        self.releases.iter().find(|release| release.id == id)
    }

    /// The release with this name, or the only one whose id starts so.
    pub fn find_release(&self, typed: &str) -> Option<&Release> {
        let named = called(&self.releases, typed, |release| &release.name);
        let typed = folded(typed);
        let releases = &self.releases;
        let mut by_id =
            releases.iter().filter(|r| typed.len() >= SHORTEST_PREFIX && r.id.starts_with(&typed));
        named.or_else(|| by_id.next().filter(|_| by_id.next().is_none()))
    }

    /// The same, or an error for whoever typed it.
    pub fn release_called(&self, typed: &str) -> Result<&Release> {
        self.find_release(typed)
            .with_context(|| format!("no release is called {typed:?}; see `reference list`"))
    }

    /// A group's name as it was first spelt.
    pub fn find_group(&self, name: &str) -> Option<&str> {
        called(&self.groups, name, |group| group).map(String::as_str)
    }

    /// The same, or an error for whoever typed it.
    pub fn group_called(&self, name: &str) -> Result<&str> {
        let unknown = || format!("no device has been in a group named {name:?}; see `device list`");
        self.find_group(name).with_context(unknown)
    }

    /// What the device with this number and group may run.
    pub fn assigned(&self, device: i64, group: &str) -> impl Iterator<Item = &Assignment> {
        let assignees = [Assignee::Device(device), Assignee::Group(group.into())];
        assignees.into_iter().filter_map(|assignee| self.assignments.get(&assignee)).flatten()
    }

    /// Whether it may run this release.
    pub fn allows(&self, device: i64, group: &str, release: &str) -> bool {
        self.assigned(device, group).any(|assignment| assignment.release == release)
    }

    /// What a verdict calls the release with this id.
    pub fn name_of(&self, id: &str) -> ReleaseName {
        ReleaseName { id: id.into(), name: self.release(id).map(|release| release.name.clone()) }
    }
}

/// The item with this name. An older fleet may have two that differ only in how an accent is encoded.
fn called<'a, T>(items: &'a [T], typed: &str, name: fn(&T) -> &String) -> Option<&'a T> {
    let exact = items.iter().find(|item| name(item) == typed);
    exact.or_else(|| items.iter().find(|item| folded(name(item)) == folded(typed)))
}

impl fmt::Display for ReleaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or(&self.id))
    }
}
