//! Checks the `Replicas` rule: nothing leaves a copy except through its voter.

use std::collections::HashMap;

use super::ReportViolation;
use super::authority::{Authority, Thread};
use crate::capdl::{ObjectId, slot};

/// The name of the memory region in which voters leave their records of faults.
pub const FAULTS_REGION: &str = "hydra_faults";

pub fn check(authority: &Authority, violation: ReportViolation) {
    // A copy's frames are for the copy and its voter. Attest and the fault handler may read some.
    let mut owners = HashMap::<ObjectId, [&Thread; 2]>::new();
    for voter in authority.threads.iter().filter(|thread| authority.is_voter(thread)) {
        if !voter.trusted {
            violation(voter.name, "is a voter; list it as trusted".into());
        }
        for copy in authority.copies_of(voter) {
            if let Some(cap) = copy.caps.first() {
                let right = format!("is a copy, and holds a capability to a {}", cap.kind);
                violation(copy.name, right);
            }
            let fault_endpoint = copy.tcb.slots.get(&slot::FAULT_ENDPOINT);
            if !fault_endpoint.is_some_and(|cap| voter.inputs.contains(&cap.object)) {
                let right = format!("is a copy, and its faults do not go to {}", voter.name);
                violation(copy.name, right);
            }
            owners.extend(copy.frames().map(|cap| (cap.object, [copy, voter])));
        }
    }
    let measured = authority.attestable();
    for thread in &authority.threads {
        for cap in thread.frames() {
            let frame = cap.object;
            let writes = cap.rights.write;
            let label = authority.label(frame);
            let measures = thread.id == authority.attest().id && measured.contains(&frame);
            let reads_health = thread.id == authority.fault_handler().id && !writes;
            if let Some(pair @ [copy, _]) = owners.get(&frame)
                && !measures
                && !reads_health
                && pair.iter().all(|owner| owner.id != thread.id)
            {
                let right = format!("can reach {label}, which is {}'s alone", copy.name);
                violation(thread.name, right);
            } else if label == FAULTS_REGION && writes && !authority.is_voter(thread) {
                violation(thread.name, "can write the voters' records".into());
            }
        }
    }
}
