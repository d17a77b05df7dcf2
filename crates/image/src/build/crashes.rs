//! Lets the fault handler see the crash of every domain, whoever that domain's parent is.
//!
//! A domain that is not its child keeps its parent. Only the domain's fault endpoint is changed, and
//! the fault handler passes each fault on after it has recorded it.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use hydra_manifest::{Child, List, MAX_CHILDREN, Parent, WatchSlot};
use hydra_protocol::MAX_VOTERS;
use zerocopy::FromZeros;

use super::editor::Editor;
use super::plan::Plan;
use crate::capdl::{Cap, FAULT_BADGE, Kind, Rights, slot};
use crate::description::{Element, System};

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

/// Lists those domains. Attest is left out, since a device without it answers nothing.
pub fn watched(system: &System, plan: &Plan) -> Result<Vec<Watched>> {
    let mut ids = (0..MAX_CHILDREN as u8).filter(|id| plan.children.iter().all(|c| c.id != *id));
    let mut watched = Vec::new();
    for domain in 0..system.domains.len() {
        let element = system.element(domain);
        let parent = parent_of(domain, element, plan);
        ensure!(
            !element.is_set(EXPECTED_FAULTS) || parent == Some(Parent::Application),
            element
                .error("no parent of yours handles this domain's faults, so none can be expected")
        );
        let Some(parent) = parent.filter(|_| !element.is_set(EXPECTED_FAULTS)) else { continue };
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
fn parent_of(domain: usize, element: Element, plan: &Plan) -> Option<Parent> {
    if let Some(replicas) = plan.replicas.iter().find(|plan| plan.copies.contains(&domain)) {
        // The first copy has the domain's name, and stands for all.
        return (replicas.copies[0] == domain).then_some(Parent::Voter);
    }
    let is_child = plan.children.iter().any(|child| child.domain == domain);
    if is_child || [plan.attest, plan.fault_handler].contains(&domain) {
        return None;
    }
    Some(if element.parent().is("system") { Parent::Monitor } else { Parent::Application })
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

impl Editor<'_> {
    /// Sends those domains' faults to the fault handler. Returns the entries that its table of
    /// capabilities needs for passing them on.
    pub fn redirect_faults(&mut self) -> Result<BTreeMap<u32, Cap>> {
        let handler = self.system.name(self.plan.fault_handler);
        let input = self.image.slots_mut(handler)?.get(&slot::INPUT).copied();
        let input = input.filter(|cap| cap.kind == Kind::Endpoint);
        let input = input.context("the fault handler has no endpoint; let attest call it")?;
        let rights = Rights { read: false, write: true, grant: false, grant_reply: true };

        let mut table = BTreeMap::new();
        for watched in self.plan.watched.iter().filter(|watched| watched.parent != Parent::Voter) {
            let (thread, slots) = self.image.thread_slots_mut(self.system.name(watched.domain))?;
            let own = Cap { word: FAULT_BADGE | u64::from(watched.id), rights, ..input };
            let parent =
                slots.insert(slot::FAULT_ENDPOINT, own).context("a domain has no parent")?;
            let mut give = |which: WatchSlot, cap: Cap| table.insert(which.of(watched.id), cap);
            give(WatchSlot::ParentEndpoint, Cap { rights, ..parent });
            if watched.has_thread {
                give(WatchSlot::Thread, thread);
            }
            if watched.parent == Parent::Application {
                give(WatchSlot::OwnEndpoint, own);
                give(WatchSlot::CSpace, slots[&slot::CSPACE]);
                give(WatchSlot::VSpace, slots[&slot::VSPACE]);
            }
        }
        Ok(table)
    }

    /// For each voter, the id of the domain that it stands in for.
    pub fn replicated_ids(&self) -> List<u8, MAX_VOTERS> {
        let id = |first: usize| self.plan.watched.iter().find(|w| w.domain == first).map(|w| w.id);
        let ids = Vec::from_iter(self.plan.replicas.iter().filter_map(|plan| id(plan.copies[0])));
        List::new(&ids).expect("the plan counted them")
    }
}
