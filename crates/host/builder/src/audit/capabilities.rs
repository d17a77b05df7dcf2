//! Checks the rules about capabilities: `Control`, `Frames` and `Receive`.

use std::collections::HashSet;

use super::ReportViolation;
use super::authority::{Authority, Thread};
use crate::capdl::{FAULT_BADGE, Kind};

pub fn control(authority: &Authority, violation: ReportViolation) {
    let is_top_level = |thread: &Thread| {
        let parent = authority.parent_endpoint(thread);
        parent.is_some_and(|endpoint| authority.owners(endpoint).any(Thread::is_monitor))
    };
    for holder in authority.threads.iter().filter(|holder| !holder.is_monitor()) {
        for (other, kind) in authority.controlled_by(holder) {
            let held = format!("holds the {kind} of {}", other.name);
            if other.id == authority.attest().id {
                violation(holder.name, held);
            } else if other.trusted && !holder.trusted {
                violation(holder.name, format!("{held}, which is trusted; list both as trusted"));
            } else if other.trusted
                && holder.id == authority.fault_handler().id
                && is_top_level(other)
            {
                violation(holder.name, format!("{held}, which is trusted and not its child"));
            }
        }
    }
}

pub fn frames(authority: &Authority, violation: ReportViolation) {
    let handler = authority.fault_handler();
    let guarded = authority.guarded();
    for thread in &authority.threads {
        let of_copies = authority.copies_of(thread).flat_map(|copy| copy.frames());
        let of_copies: HashSet<_> = of_copies.map(|cap| cap.object).collect();
        let frames = thread.caps.iter().filter(|cap| cap.kind == Kind::Frame);
        for cap in frames.filter(|cap| !of_copies.contains(&cap.object)) {
            let held = format!("holds a frame capability for {}", authority.label(cap.object));
            if thread.id != handler.id {
                violation(thread.name, held);
            } else if !guarded.contains(&cap.object) {
                violation(thread.name, format!("{held}, which is not attestable"));
            }
        }
    }
    // Other rules cover the mappings of attest and the recovery domain.
    let recovery = authority.recovery().map(|thread| thread.id);
    let others = authority.besides(handler).filter(|thread| thread.id != authority.attest().id);
    for thread in others.filter(|thread| Some(thread.id) != recovery) {
        for cap in thread.mappings.values() {
            if cap.rights.write && guarded.contains(&cap.object) {
                let label = authority.label(cap.object);
                let right = format!("can write {label} without the fault handler's knowing");
                violation(thread.name, right);
            }
        }
    }
}

pub fn receive(authority: &Authority, violation: ReportViolation) {
    for thread in &authority.threads {
        for cap in thread.caps.iter().filter(|cap| cap.kind.carries_messages()) {
            let owners = authority.owners(cap.object).filter(|owner| owner.id != thread.id);
            let owners: Vec<_> = owners.map(|owner| owner.name).collect();
            if owners.is_empty() && thread.inputs.contains(&cap.object) {
                continue;
            }
            let object = format!("the {} of {}", cap.kind, owners.first().unwrap_or(&"nobody"));
            // The monitor binds a passive domain's scheduling context to its notification.
            if cap.rights.read && !(thread.is_monitor() && cap.kind == Kind::Notification) {
                violation(thread.name, format!("can receive on {object}"));
            }
            if cap.kind == Kind::Endpoint && cap.rights.grant {
                violation(thread.name, format!("can pass capabilities through {object}"));
            }
            if cap.kind == Kind::Endpoint && cap.word & FAULT_BADGE != 0 {
                violation(thread.name, format!("can forge faults on {object}"));
            }
        }
    }
}
