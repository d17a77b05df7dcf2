//! Lists the domains whose crashes the fault handler records though they are not its children.

use anyhow::{Context, Result, ensure};
use hydra_manifest::{Child, MAX_CHILDREN, Parent};
use zerocopy::FromZeros;

use super::region_plan::Planner;
use super::replicas::ReplicaPlan;
use crate::description::Domain;

/// Where the fault handler sees the voters' records, after the addresses in its `domain.toml`.
pub const HANDLER_FAULTS: u64 = 0x1020_0000;

/// The attribute of a domain whose faults are part of its normal work, as under demand paging.
pub const EXPECTED_FAULTS: &str = "hydra:expected_faults";

pub struct Watched {
    pub domain: usize,
    /// The domain's id in reports, which differs from those of the fault handler's children.
    pub id: u8,
    pub parent: Parent,
    /// Whether the fault handler holds the domain's thread.
    pub has_thread: bool,
}

impl Planner<'_, '_> {
    /// Lists the watched domains. Attest is left out, since a device without it answers nothing.
    pub fn watched(&self, fault_handler: usize, replicas: &[ReplicaPlan]) -> Result<Vec<Watched>> {
        let mut ids =
            (0..MAX_CHILDREN as u8).filter(|id| self.children.iter().all(|c| c.id != *id));
        let mut watched = Vec::new();
        for (domain, &Domain { element, .. }) in self.system.domains.iter().enumerate() {
            if domain == self.attest || domain == fault_handler {
                continue;
            }
            let parent = self.parent_of(domain, replicas);
            if element.is_set(EXPECTED_FAULTS) {
                let problem =
                    "no parent of yours handles this domain's faults, so none can be expected";
                ensure!(parent == Some(Parent::Application), element.error(problem));
                continue;
            }
            let Some(parent) = parent else { continue };
            // Whoever holds the thread of a trusted domain could reach the key through it. So the
            // fault handler gets such a thread only if it cannot pass the fault on otherwise.
            let has_thread = parent == Parent::Application
                || (parent == Parent::Monitor && !element.is_trusted());
            let id = ids.next().context("over 62 domains are to be watched")?;
            watched.push(Watched { domain, id, parent, has_thread });
        }
        Ok(watched)
    }

    /// Returns who handles a domain's faults, or `None` if the domain needs no entry of its own.
    fn parent_of(&self, domain: usize, replicas: &[ReplicaPlan]) -> Option<Parent> {
        if let Some(replicas) = replicas.iter().find(|plan| plan.copies.contains(&domain)) {
            // The first copy has the domain's name, and stands for all.
            return (replicas.copies[0] == domain).then_some(Parent::Voter);
        }
        if self.children.iter().any(|child| child.domain == domain) {
            return None;
        }
        let is_top_level = self.system.element(domain).parent().is("system");
        Some(if is_top_level { Parent::Monitor } else { Parent::Application })
    }
}

impl Watched {
    /// Returns the domain's entry in the fault handler's list.
    pub fn entry(&self) -> Child {
        Child {
            id: u64::from(self.id).into(),
            parent: self.parent as u8,
            has_thread: self.has_thread.into(),
            ..Child::new_zeroed()
        }
    }
}
