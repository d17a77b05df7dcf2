//! The domains that have another parent than the fault handler, and whose crashes it records.

use anyhow::{Context as _, Result, ensure};
use hydra_manifest::{Child, MAX_CHILDREN, Parent};
use zerocopy::FromZeros;

use super::replicas::ReplicaPlan;
use super::target::Context;

/// Where the fault handler sees the voters' records. It follows the addresses in its `domain.toml`.
pub const HANDLER_FAULTS: u64 = 0x1020_0000;

/// The attribute of a domain whose faults are part of its normal work, as under demand paging.
pub const EXPECTED_FAULTS: &str = "hydra:expected_faults";

/// A domain that has another parent than the fault handler, and whose crashes that records.
pub struct Watched {
    pub domain: usize,
    /// Its id in reports, which none of the fault handler's children has.
    pub id: u8,
    pub parent: Parent,
    /// Whether the fault handler holds its thread.
    pub has_thread: bool,
}

impl Context<'_, '_> {
    /// Lists those domains. Attest is left out, since a device without it answers nothing.
    pub fn watched(&self, fault_handler: usize, replicas: &[ReplicaPlan]) -> Result<Vec<Watched>> {
        let mut ids =
            (0..MAX_CHILDREN as u8).filter(|id| self.children.iter().all(|c| c.id != *id));
        let mut watched = Vec::new();
        for domain in
            (0..self.system.domains.len()).filter(|d| ![self.attest, fault_handler].contains(d))
        {
            let element = self.system.element(domain);
            let parent = self.parent_of(domain, replicas);
            ensure!(
                !element.is_set(EXPECTED_FAULTS) || parent == Some(Parent::Application),
                element.error(
                    "no parent of yours handles this domain's faults, so none can be expected"
                )
            );
            let Some(parent) = parent.filter(|_| !element.is_set(EXPECTED_FAULTS)) else {
                continue;
            };
            // Whoever holds the thread of a trusted domain could reach the key through it. The fault
            // handler gets that only if it cannot pass the fault on otherwise.
            let is_trusted = element.is_set("hydra:trusted") || element.is_set("hydra:steers_dma");
            let has_thread =
                parent == Parent::Application || (parent == Parent::Monitor && !is_trusted);
            let id = ids.next().context("over 62 domains are to be watched")?;
            watched.push(Watched { domain, id, parent, has_thread });
        }
        Ok(watched)
    }

    /// Who deals with a domain's faults. `None` if the domain needs no entry of its own.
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
    /// Its entry in the fault handler's list of domains.
    pub fn entry(&self) -> Child {
        Child {
            id: u64::from(self.id).into(),
            parent: self.parent as u8,
            has_thread: self.has_thread.into(),
            ..Child::new_zeroed()
        }
    }
}
