//! Formats the tables of who can touch what, which `hydra-image audit` prints.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;

use anyhow::Result;
use hydra_files::typed::printable;
use tabwriter::TabWriter;

use super::authority::{Authority, Thread};
use super::time::share;
use crate::capdl::{Cap, Kind};

pub fn table(authority: &Authority, can_starve: &BTreeSet<String>) -> Result<String> {
    let mut out = TabWriter::new(Vec::new());
    writeln!(out, "DOMAIN\tTRUSTED\tCORE\tPRIORITY\tBUDGET\tCAN")?;
    for thread in &authority.threads {
        let trusted = if thread.trusted { "yes" } else { "no" };
        let extra = thread.tcb.extra;
        let budget =
            share(authority, thread).map_or("-".into(), |share| format!("{}%", share as f64 / 1e4));
        let name = printable(thread.name);
        let can = printable(&powers(authority, thread, can_starve));
        writeln!(out, "{name}\t{trusted}\t{}\t{}\t{budget}\t{can}", extra.core, extra.priority)?;
    }

    writeln!(out, "\nMEMORY\tWHO")?;
    let attestable: BTreeSet<_> =
        authority.attestable().into_iter().map(|f| authority.label(f)).collect();
    for (label, users) in users(authority) {
        // List a domain's program, stack or IPC buffer only if another domain has it too.
        if users.len() > 1 || !label.contains("'s ") {
            let has_key = authority.key.iter().any(|frame| authority.label(*frame) == label);
            let claims = authority.claims;
            let mut declared = claims.unmeasured_code.iter().chain(&claims.writable_code);
            let note = match (has_key, attestable.contains(label)) {
                (true, _) => " (the key)",
                (_, true) => " (attestable)",
                _ if declared.any(|(_, memory)| memory == label) => " (code, not measured)",
                _ => "",
            };
            writeln!(out, "{}{note}\t{}", printable(label), printable(&users.join(", ")))?;
        }
    }
    Ok(String::from_utf8(out.into_inner()?)?)
}

fn powers(authority: &Authority, thread: &Thread, can_starve: &BTreeSet<String>) -> String {
    let names = |by: Kind| authority.reached(thread, by).map(|other| other.name).collect();
    let controlled = authority.controlled_by(thread).into_iter().map(|(other, _)| other.name);
    let lists: [(&str, BTreeSet<&str>); 3] = [
        ("control", controlled.collect()),
        ("call", names(Kind::Endpoint)),
        ("notify", names(Kind::Notification)),
    ];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    let lists = lists.map(|(power, names)| format!("{power} {}", Vec::from_iter(names).join(", ")));
    let holds = |kind: Kind| thread.caps.iter().any(|cap| cap.kind == kind);
    let others = [
        (holds(Kind::Interrupt), "take interrupts"),
        (holds(Kind::Firmware), "call the firmware"),
        (authority.claims.steer_dma.contains(thread.name), "steer DMA"),
        (can_starve.contains(thread.name), "starve attest"),
    ];
    let others = others.into_iter().filter(|(can, _)| *can);
    let all: Vec<_> = lists.chain(others.map(|(_, text)| text.into())).collect();
    if all.is_empty() { "-".into() } else { all.join("; ") }
}

/// Returns, for each piece of memory, the threads that have it and their rights at boot.
fn users<'a>(authority: &Authority<'a>) -> BTreeMap<&'a str, Vec<String>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for thread in &authority.threads {
        let mut rights = BTreeMap::<_, BTreeSet<_>>::new();
        for Cap { object, rights: granted, executable, .. } in thread.mappings.values() {
            let letters = [(granted.read, "r"), (granted.write, "w"), (*executable, "x")];
            let letters = letters.into_iter().filter(|(is, _)| *is).map(|(_, letter)| letter);
            rights.entry(authority.label(*object)).or_default().insert(String::from_iter(letters));
        }
        for cap in thread.caps.iter().filter(|cap| cap.kind == Kind::Frame) {
            rights.entry(authority.label(cap.object)).or_default().insert("unlock".into());
        }
        for (label, rights) in rights {
            let rights = Vec::from_iter(rights).join("/");
            users.entry(label).or_default().push(format!("{} {rights}", thread.name));
        }
    }
    users
}
