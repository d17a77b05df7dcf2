//! The rule that nothing leaves a copy but through its voter.

use std::collections::{HashMap, HashSet};

use super::ReportViolation;
use super::authority::{Authority, Thread};
use crate::capdl::{ObjectId, slot};

/// The region in which voters leave their records.
pub const FAULTS_REGION: &str = "hydra_faults";

pub fn check(authority: &Authority, violation: ReportViolation) {
    // Each copy's frames, and who may reach them besides attest and the fault handler, which only read.
    let mut owners = HashMap::<ObjectId, [&Thread; 2]>::new();
    for voter in authority.threads.iter().filter(|thread| authority.is_voter(thread)) {
        if !voter.trusted {
            violation(voter.name, "is a voter; list it as trusted".into());
        }
        for copy in authority.copies_of(voter) {
            if let Some(cap) = copy.caps.first() {
                violation(
                    copy.name,
                    format!("is a copy, and holds a capability to a {}", cap.kind),
                );
            }
            if !copy
                .tcb
                .slots
                .get(&slot::FAULT_ENDPOINT)
                .is_some_and(|cap| voter.inputs.contains(&cap.object))
            {
                violation(
                    copy.name,
                    format!("is a copy, and its faults do not go to {}", voter.name),
                );
            }
            owners.extend(copy.frames().map(|cap| (cap.object, [copy, voter])));
        }
    }
    let measured = authority.attestable();
    for thread in &authority.threads {
        for (frame, writes) in
            thread.frames().map(|cap| (cap.object, cap.rights.write)).collect::<HashSet<_>>()
        {
            let label = authority.label(frame);
            let measures = thread.id == authority.attest().id && measured.contains(&frame);
            let reads_health = thread.id == authority.fault_handler().id && !writes;
            if let Some(pair @ [copy, _]) = owners.get(&frame)
                && !measures
                && !reads_health
                && pair.iter().all(|owner| owner.id != thread.id)
            {
                violation(
                    thread.name,
                    format!("can reach {label}, which is {}'s alone", copy.name),
                );
            } else if label == FAULTS_REGION && writes && !authority.is_voter(thread) {
                violation(thread.name, "can write the voters' records".into());
            }
        }
    }
}
