//! The rule that attest gets a fifth of its core, whatever the untrusted domains do.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::ReportViolation;
use super::authority::{Authority, Thread};
use crate::capdl::{Extra, Kind, slot};

/// Shares of a core are in millionths.
const WHOLE: u64 = 1_000_000;
const FOR_ATTEST: u64 = WHOLE / 5;

pub fn check(authority: &Authority, violation: ReportViolation) {
    let attest = authority.attest();
    let name = attest.name;
    let Extra { priority, core, partition, .. } = attest.tcb.extra;
    let own_timing = &authority.claims.own_timing;
    if own_timing.is_empty() && share(authority, attest).is_some_and(|share| share < FOR_ATTEST) {
        violation(name, "has a budget of under a fifth of its core".into());
    }
    for callee in reached(authority, attest, Kind::Endpoint).filter(|callee| !callee.trusted) {
        violation(
            callee.name,
            format!("is called by {name}, and need never answer; list it as trusted"),
        );
    }

    let mut budgeted = Vec::new();
    for thread in authority.besides(attest).filter(|thread| thread.tcb.extra.core == core) {
        if thread.tcb.extra.partition.unwrap_or(0) != partition.unwrap_or(0) {
            if own_timing.is_empty() {
                violation(
                    thread.name,
                    format!("has time in a domain schedule that {name} cannot use"),
                );
            }
            continue;
        }
        let mut ahead = on_its_time(authority, thread);
        ahead.retain(|other| other.tcb.extra.priority >= priority);
        let Some(highest) = ahead.iter().min_by_key(|other| Reverse(other.tcb.extra.priority))
        else {
            continue;
        };
        match share(authority, thread) {
            Some(share) => budgeted.push((share, thread.name)),
            None if thread.trusted && !own_timing.contains(thread.name) => {
                check_wakers(authority, thread, violation);
                for server in ahead.iter().filter(|server| !server.trusted) {
                    let right = format!("can run ahead of {name} on the time of {}", thread.name);
                    violation(server.name, right + ", which has no budget");
                }
            }
            None => {
                let how = format!(" through {}", highest.name);
                let how = if highest.id == thread.id { "" } else { &how };
                violation(
                    thread.name,
                    format!("can run ahead of {name}{how} without limit; give it a budget"),
                );
            }
        }
    }
    let total: u64 = budgeted.iter().map(|(share, _)| share).sum();
    let largest =
        budgeted.iter().max_by_key(|(share, name)| (own_timing.contains(*name), share, name));
    if let Some((_, largest)) = largest.filter(|_| total > WHOLE - FOR_ATTEST) {
        let total = total as f64 * 100.0 / WHOLE as f64;
        let right =
            format!("has the largest of the budgets ahead of {name}, which add up to {total}%");
        violation(largest, right + "; lower them to 80%");
    }
}

/// What its budget allows it, or `None` if that is no limit.
pub fn share(authority: &Authority, thread: &Thread) -> Option<u64> {
    let Extra { budget, period, .. } = thread.budget(authority.objects);
    let millionths = || (u128::from(budget) * u128::from(WHOLE)).div_ceil(period.into()) as u64;
    (budget < period).then(millionths)
}

/// The threads that this one can call or notify.
pub fn reached<'t, 'a>(
    authority: &'t Authority<'a>,
    thread: &'t Thread,
    by: Kind,
) -> impl Iterator<Item = &'t Thread<'a>> {
    let caps = thread.caps.iter().filter(move |cap| cap.kind == by && cap.rights.write);
    let objects: BTreeSet<_> = caps.map(|cap| cap.object).collect();
    authority.besides(thread).filter(move |other| !other.inputs.is_disjoint(&objects))
}

/// A trusted domain needs no budget as long as no untrusted one can keep it busy.
fn check_wakers(authority: &Authority, unlimited: &Thread, violation: ReportViolation) {
    for waker in authority.threads.iter().filter(|thread| !thread.trusted) {
        let can = |by: Kind| reached(authority, waker, by).any(|other| other.id == unlimited.id);
        let parent = authority.parent_endpoint(waker);
        let faults = parent.is_some_and(|endpoint| unlimited.inputs.contains(&endpoint));
        // The fault handler paces restarts, and the monitor makes none. A passive domain has to
        // call the monitor, and itself runs on its callers' time.
        let faults =
            faults && !unlimited.is_monitor() && unlimited.id != authority.fault_handler().id;
        let calls =
            can(Kind::Endpoint) && !unlimited.is_monitor() && !is_passive(authority, unlimited);
        if faults || calls || can(Kind::Notification) {
            violation(waker.name, format!("can keep {} busy, which has no budget", unlimited.name));
        }
    }
}

/// Only for a passive domain is the monitor given the scheduling context.
fn is_passive(authority: &Authority, thread: &Thread) -> bool {
    let context = thread.tcb.slots.get(&slot::SCHEDULING_CONTEXT).map(|cap| cap.object);
    let monitor = authority.threads.iter().filter(|thread| thread.is_monitor());
    monitor.flat_map(|monitor| &monitor.caps).any(|cap| Some(cap.object) == context)
}

/// The threads at whose priority this one's time could be spent, itself first.
///
/// A passive server runs on its caller's time. An untrusted parent can give one child the priority
/// or the scheduling context of another.
fn on_its_time<'t, 'a>(
    authority: &'t Authority<'a>,
    thread: &'t Thread<'a>,
) -> Vec<&'t Thread<'a>> {
    let mut found = vec![thread];
    for holder in authority.threads.iter().filter(|holder| !holder.trusted) {
        let held = authority
            .controlled_by(holder)
            .into_iter()
            .filter(|(_, kind)| *kind != Kind::PageTable);
        let held: Vec<_> = held.map(|(other, _)| other).collect();
        if held.iter().any(|other| other.id == thread.id) {
            found.extend(held);
        }
    }
    let mut seen: BTreeSet<_> = found.iter().map(|thread| thread.id).collect();
    let mut next = 0;
    while let Some(&caller) = found.get(next) {
        next += 1;
        let servers = reached(authority, caller, Kind::Endpoint);
        found.extend(
            servers.filter(|server| is_passive(authority, server) && seen.insert(server.id)),
        );
    }
    found
}
