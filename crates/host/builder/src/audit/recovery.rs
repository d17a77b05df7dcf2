//! Checks the `Recovery` rule: who can have the device reset, rewritten or updated.

use std::collections::HashSet;

use super::ReportViolation;
use super::authority::Authority;
use crate::capdl::{Kind, ObjectId};
use crate::ranges::page_of;

pub fn check(authority: &Authority, violation: ReportViolation) {
    let handler = authority.fault_handler();
    let untrusted = || authority.threads.iter().filter(|t| !t.trusted);
    for thread in untrusted().filter(|t| authority.can_reach(t, Kind::Endpoint, handler)) {
        violation(thread.name, format!("can call {}, and have it stop domains", handler.name));
    }
    let Some(recovery) = authority.recovery() else { return };
    if !recovery.trusted {
        violation(recovery.name, "is the recovery domain; list it as trusted".into());
    }
    for thread in authority.besides(recovery).filter(|thread| thread.id != authority.attest().id) {
        if authority.can_reach(thread, Kind::Endpoint, recovery) {
            violation(thread.name, format!("can give {} commands", recovery.name));
        }
    }

    // Leave out the recovery domain's own regions, since some of its constants share their pages
    // with its data.
    let regions = authority.claims.regions.iter().enumerate();
    let others = regions.filter(|(_, (owner, _))| !recovery.is(owner));
    let attestable: HashSet<_> =
        others.flat_map(|(n, _)| authority.frames_of(n).into_values()).collect();
    let declared = declared_frames(authority);
    let own = || recovery.frames().filter(|cap| !declared.contains(&cap.object));
    let written: HashSet<_> = own().filter(|cap| cap.rights.write).map(|cap| cap.object).collect();
    for frame in written.intersection(&attestable) {
        let label = authority.label(*frame);
        violation(recovery.name, format!("can write {label}, which is not to be healed"));
    }
    // Commands, the card's sectors and the deadline pass through the RAM that the recovery domain
    // maps, so no untrusted domain may share it. The `Devices` rule covers registers.
    let is_ram = |frame: &ObjectId| authority.objects[*frame].physical.is_none();
    let read: HashSet<_> = own().map(|cap| cap.object).filter(is_ram).collect();
    for thread in untrusted().filter(|thread| thread.id != recovery.id) {
        for cap in thread.frames().filter(|cap| read.contains(&cap.object)) {
            let label = authority.label(cap.object);
            violation(thread.name, format!("shares {label} with {}", recovery.name));
        }
    }
}

/// Returns the frames of all memory that can be healed or erased.
fn declared_frames(authority: &Authority) -> HashSet<ObjectId> {
    let mut frames = HashSet::new();
    for (name, addresses) in authority.claims.recovery.iter().flat_map(|claims| &claims.writes) {
        let pages = page_of(addresses.start)..addresses.end;
        for owner in authority.threads.iter().filter(|thread| thread.is(name)) {
            frames.extend(owner.within(pages.clone()).map(|(_, cap)| cap.object));
        }
    }
    frames
}
