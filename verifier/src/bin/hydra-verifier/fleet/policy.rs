//! Which releases a device may run.

use std::collections::HashMap;

use hydra_files::Unmeasured;
use serde::Serialize;

use super::clock::Time;
use super::evidence::Record;
use super::standing::Cause;

#[derive(Clone, Serialize)]
pub struct Release {
    pub id: String,
    pub name: String,
    pub bytes: i64,
    pub added: Time,
    pub retired: Option<Time>,
    pub unmeasured_code: Vec<Unmeasured>,
}

/// A release as a verdict names it. One that the fleet does not know has no name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Named {
    pub id: String,
    pub name: Option<String>,
}

/// What a release is assigned to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Device(i64),
    Group(String),
}

#[derive(Default)]
pub struct Policy {
    pub releases: HashMap<String, Release>,
    /// Each assignment's number, which rises with time, and its release.
    pub assignments: HashMap<Holder, Vec<(i64, String)>>,
}

impl Policy {
    /// The releases that a device may run, with the numbers of their assignments.
    pub fn assigned(&self, device: i64, group: &str) -> impl Iterator<Item = &(i64, String)> {
        let holders = [Holder::Device(device), Holder::Group(group.into())];
        holders.into_iter().filter_map(|holder| self.assignments.get(&holder)).flatten()
    }

    /// The release that was assigned last, which is the one being rolled out.
    pub fn target(&self, record: &Record) -> Option<Named> {
        self.assigned(record.number, &record.group).max().map(|(_, id)| self.named(id))
    }

    /// Why a device may not run the release `id`, if it may not.
    pub fn objection(&self, record: &Record, id: &str) -> Option<Cause> {
        let assigned = self.assigned(record.number, &record.group).any(|(_, other)| other == id);
        match self.releases.get(id) {
            None => Some(Cause::UnknownRelease),
            Some(Release { retired: Some(_), .. }) => Some(Cause::RetiredRelease),
            Some(_) => (!assigned).then_some(Cause::UnassignedRelease),
        }
    }

    pub fn named(&self, id: &str) -> Named {
        Named { id: id.into(), name: self.releases.get(id).map(|release| release.name.clone()) }
    }
}

impl std::fmt::Display for Named {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.name.as_deref().unwrap_or(&self.id))
    }
}
