//! Checks the rules about mappings: `Private`, `Code`, `Windows`, `WritableCode` and
//! `UnmeasuredCode`.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::ReportViolation;
use super::authority::Authority;
use crate::capdl::{Cap, ObjectId};
use crate::ranges::overlap;

pub fn private(authority: &Authority, violation: ReportViolation) {
    let attest = authority.attest();
    let claims = authority.claims;
    let key = &authority.key;
    let own = &frames_at(authority, &claims.code) | &frames_at(authority, &claims.state);
    let identity = authority.board.boot.identity_page();
    for thread in authority.besides(attest) {
        for Cap { object: frame, .. } in thread.frames() {
            let label = authority.label(*frame);
            let why = if key.contains(frame) {
                format!("the key, in {label}")
            } else if own.contains(frame) {
                format!("{label}, which is {}'s alone", attest.name)
            } else if authority.image.place(*frame).is_some_and(|at| overlap(&at, &identity)) {
                format!("{label}, where the key is loaded; move it")
            } else {
                continue;
            };
            violation(thread.name, format!("can reach {why}"));
        }
    }
    let mapped: Vec<_> = attest.frames().filter(|cap| key.contains(&cap.object)).collect();
    if mapped.is_empty() {
        violation(attest.name, "does not map the page that the loader puts the key in".into());
    }
    if mapped.iter().any(|cap| cap.rights.write) {
        violation(attest.name, "can write the key".into());
    }
}

pub fn code(authority: &Authority, violation: ReportViolation) {
    let mut code = frames_at(authority, &authority.claims.code);
    code.extend(authority.attest().frames().filter(|cap| cap.executable).map(|cap| cap.object));
    for thread in &authority.threads {
        for cap in thread.frames().filter(|cap| cap.rights.write && code.contains(&cap.object)) {
            let attest = authority.attest().name;
            let label = authority.label(cap.object);
            violation(thread.name, format!("can write {attest}'s code, in {label}"));
        }
    }
}

pub fn windows(authority: &Authority, violation: ReportViolation) {
    let attest = authority.attest();
    let regions = &authority.claims.regions;
    let window = |number: usize| authority.board.architecture.window(number);
    for (number, (domain, addresses)) in regions.iter().enumerate() {
        let start = window(number);
        let used = authority.frames_of(number);
        let shown = attest.within(start..window(number + 1));
        let shown: BTreeMap<_, _> = shown.map(|(at, cap)| (at - start, cap.object)).collect();
        let covered: u64 = used.values().map(|frame| authority.objects[*frame].size()).sum();
        if shown != used || Some(covered) != addresses.end.checked_sub(addresses.start) {
            let start = addresses.start;
            let right = format!("has a window that is not exactly {domain}'s memory at {start:#x}");
            violation(attest.name, right);
        }
    }
    for (at, cap) in attest.within(window(regions.len())..u64::MAX) {
        if !authority.claims.state.iter().any(|own| own.contains(&at)) {
            let label = authority.label(cap.object);
            violation(attest.name, format!("has a window on {label}, which is not attestable"));
        }
    }
    let attestable = authority.attestable();
    let own = frames_at(authority, &authority.claims.code);
    for cap in attest.frames().filter(|cap| attestable.contains(&cap.object)) {
        if cap.rights.write || (cap.executable && !own.contains(&cap.object)) {
            let access = if cap.rights.write { "write" } else { "run" };
            let label = authority.label(cap.object);
            violation(attest.name, format!("can {access} {label}, which it measures"));
        }
    }
}

pub fn writable_code(authority: &Authority, violation: ReportViolation) {
    // A lockable page starts write-protected, and becomes writable at its first write. So the fault
    // handler's capability counts as well as the mapping.
    let unlockable =
        authority.fault_handler().caps.iter().filter(|cap| cap.executable && cap.rights.write);
    let unlockable: HashSet<_> = unlockable.map(|cap| cap.object).collect();
    for thread in &authority.threads {
        let written = thread.mappings.values().filter(|cap| cap.rights.write);
        let written: HashSet<_> = written.map(|cap| cap.object).collect();
        for Cap { object: frame, .. } in thread.mappings.values().filter(|cap| cap.executable) {
            let label = authority.label(*frame);
            let declared =
                || authority.claims.writable_code.contains(&(thread.name.into(), label.into()));
            if (written.contains(frame) || unlockable.contains(frame)) && !declared() {
                let fix = "take one right away, or declare it as writable code";
                violation(thread.name, format!("can both write and run {label}; {fix}"));
            }
        }
    }
}

pub fn unmeasured_code(authority: &Authority, violation: ReportViolation) {
    let claims = authority.claims;
    let attestable = authority.attestable();
    for thread in authority.threads.iter().filter(|_| claims.measures_all_code()) {
        let code = thread.mappings.values().filter(|cap| cap.executable);
        let unmeasured = code.filter(|cap| !attestable.contains(&cap.object));
        for label in unmeasured.map(|cap| authority.label(cap.object)).collect::<HashSet<_>>() {
            let pair = (thread.name.into(), label.into());
            if !claims.unmeasured_code.contains(&pair) && !claims.writable_code.contains(&pair) {
                let fix = "measure it, or declare it as unmeasured code";
                violation(thread.name, format!("can run {label}, which is not measured; {fix}"));
            }
        }
    }
}

/// Returns the frames that attest maps at these addresses.
fn frames_at(authority: &Authority, addresses: &[Range<u64>]) -> HashSet<ObjectId> {
    let mappings = authority.attest().mappings.iter();
    let inside = mappings.filter(|(at, _)| addresses.iter().any(|range| range.contains(at)));
    inside.map(|(_, cap)| cap.object).collect()
}
