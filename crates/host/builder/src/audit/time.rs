//! Checks the `Time` rule: attest gets a fifth of its core, whatever the untrusted domains do.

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
    for callee in authority.reached(attest, Kind::Endpoint).filter(|callee| !callee.trusted) {
        let right = format!("is called by {name}, and need never answer; list it as trusted");
        violation(callee.name, right);
    }

    let mut budgeted = Vec::new();
    for thread in authority.besides(attest).filter(|thread| thread.tcb.extra.core == core) {
        if thread.tcb.extra.partition.unwrap_or(0) != partition.unwrap_or(0) {
            if own_timing.is_empty() {
                let right = format!("has time in a domain schedule that {name} cannot use");
                violation(thread.name, right);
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
            // The inspector uses its budget while attest waits for it, and little of it otherwise.
            Some(_) if authority.claims.inspector.as_ref().is_some_and(|name| thread.is(name)) => {}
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
                let right = format!("can run ahead of {name}{how} without limit; give it a budget");
                violation(thread.name, right);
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

/// Returns the share of the core that a thread's budget allows, or `None` if it sets no limit.
pub fn share(authority: &Authority, thread: &Thread) -> Option<u64> {
    let Extra { budget, period, .. } = thread.budget(authority.objects);
    let millionths = || (u128::from(budget) * u128::from(WHOLE)).div_ceil(period.into()) as u64;
    (budget < period).then(millionths)
}

/// Reports each untrusted domain that can keep `unlimited`, a trusted domain without a budget,
/// busy.
fn check_wakers(authority: &Authority, unlimited: &Thread, violation: ReportViolation) {
    for waker in authority.threads.iter().filter(|thread| !thread.trusted) {
        let can = |by: Kind| authority.can_reach(waker, by, unlimited);
        let parent = authority.parent_endpoint(waker);
        let faults = parent.is_some_and(|endpoint| unlimited.inputs.contains(&endpoint));
        // Faults cannot keep the fault handler busy, since it paces restarts, nor the monitor,
        // which restarts nothing. Calls are harmless to a passive domain, which runs on its
        // caller's time, and must be allowed to the monitor, which every passive domain calls.
        let faults =
            faults && !unlimited.is_monitor() && unlimited.id != authority.fault_handler().id;
        let calls =
            can(Kind::Endpoint) && !unlimited.is_monitor() && !is_passive(authority, unlimited);
        if faults || calls || can(Kind::Notification) {
            violation(waker.name, format!("can keep {} busy, which has no budget", unlimited.name));
        }
    }
}

/// Returns whether a domain is passive, which shows in the monitor holding its scheduling context.
fn is_passive(authority: &Authority, thread: &Thread) -> bool {
    let context = thread.tcb.slots.get(&slot::SCHEDULING_CONTEXT).map(|cap| cap.object);
    let monitor = authority.threads.iter().filter(|thread| thread.is_monitor());
    monitor.flat_map(|monitor| &monitor.caps).any(|cap| Some(cap.object) == context)
}

/// Returns the threads at whose priority this thread's time could be spent, itself first.
///
/// A passive server runs on its caller's time. An untrusted parent can give one child the priority
/// or the scheduling context of another.
fn on_its_time<'t, 'a>(
    authority: &'t Authority<'a>,
    thread: &'t Thread<'a>,
) -> Vec<&'t Thread<'a>> {
    let mut found = vec![thread];
    for holder in authority.threads.iter().filter(|holder| !holder.trusted) {
        let held = authority.controlled_by(holder).into_iter();
        let held = held.filter(|(_, kind)| *kind != Kind::PageTable);
        let held: Vec<_> = held.map(|(other, _)| other).collect();
        if held.iter().any(|other| other.id == thread.id) {
            found.extend(held);
        }
    }
    let mut seen: BTreeSet<_> = found.iter().map(|thread| thread.id).collect();
    let mut next = 0;
    while let Some(&caller) = found.get(next) {
        next += 1;
        let servers = authority.reached(caller, Kind::Endpoint);
        found.extend(servers.filter(|s| is_passive(authority, s) && seen.insert(s.id)));
    }
    found
}
