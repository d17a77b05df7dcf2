//! Checks the `Inspector` rule: the inspector can only read, and tells only attest what it finds.

use std::collections::HashSet;

use super::ReportViolation;
use super::authority::Authority;
use crate::capdl::{Kind, ObjectId};

/// The end of the name of the region in which the fault handler shows the inspector a stack.
const STACK_COPY: &str = "stack_copy";

/// The name of the memory region with the inspector's tables.
pub const TABLES_REGION: &str = "hydra_live_tables";

pub fn check(authority: &Authority, violation: ReportViolation) {
    let name = authority.claims.inspector.as_deref();
    let Some(inspector) = authority.threads.iter().find(|t| name.is_some_and(|name| t.is(name)))
    else {
        return;
    };
    let attest = authority.attest();
    let handler = authority.fault_handler();
    if !inspector.trusted {
        violation(inspector.name, "is the inspector; list it as trusted".into());
    }
    for (other, kind) in authority.controlled_by(inspector) {
        violation(
            inspector.name,
            format!("is the inspector, and holds the {kind} of {}", other.name),
        );
    }
    let reached = [Kind::Endpoint, Kind::Notification]
        .into_iter()
        .flat_map(|by| authority.reached(inspector, by));
    for other in reached.filter(|other| other.id != handler.id) {
        violation(inspector.name, format!("is the inspector, and can send to {}", other.name));
    }

    let written = inspector.frames().filter(|cap| cap.rights.write);
    let written: HashSet<ObjectId> = written.map(|cap| cap.object).collect();
    for other in authority.besides(inspector) {
        let is_attest = other.id == attest.id;
        let can = |by: Kind| authority.can_reach(other, by, inspector);
        if (can(Kind::Endpoint) && !is_attest) || (can(Kind::Notification) && !other.trusted) {
            violation(other.name, format!("can have {} run", inspector.name));
        }
        for cap in other.frames() {
            let label = authority.label(cap.object);
            // Attest reads the inspector's summary, and measures the constants among its variables.
            if written.contains(&cap.object) && (!is_attest || cap.rights.write) {
                violation(
                    inspector.name,
                    format!("can write {label}, which {} has too", other.name),
                );
            } else if label == TABLES_REGION
                || (label.ends_with(STACK_COPY) && other.id != handler.id)
            {
                violation(other.name, format!("can reach {label}, which is {}'s", inspector.name));
            }
        }
    }
}
