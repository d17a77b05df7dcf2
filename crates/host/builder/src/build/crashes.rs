//! Lets the fault handler see the crash of every domain, whoever that domain's parent is.
//!
//! Every domain keeps its parent. Only the domain's fault endpoint is changed, and the fault
//! handler passes each fault on to the parent after recording it.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use hydra_manifest::{List, Parent, WatchSlot};
use hydra_protocol::MAX_VOTERS;

use super::editor::Editor;
use crate::capdl::{Cap, FAULT_BADGE, Kind, Rights, slot};

impl Editor<'_> {
    /// Sends the watched domains' faults to the fault handler. Returns the capabilities that it
    /// needs for passing them on, by slot.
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

    /// Returns, for each voter, the id of the replicated domain.
    pub fn replicated_ids(&self) -> List<u8, MAX_VOTERS> {
        let id = |first: usize| self.plan.watched.iter().find(|w| w.domain == first).map(|w| w.id);
        let ids = Vec::from_iter(self.plan.replicas.iter().filter_map(|plan| id(plan.copies[0])));
        List::new(&ids).expect("the plan counted them")
    }
}
