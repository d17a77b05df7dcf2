//! Checks the `Vault` rule: who can reach the vault's memory, and who can ask attest for its keys.

use std::collections::{HashMap, HashSet};

use super::ReportViolation;
use super::authority::{Authority, Thread};
use crate::capdl::{Kind, ObjectId};

/// The memory regions that the vault shares with attest and the driver.
const SHARED: [&str; 3] = ["vault_orders", "vault_answers", "vault_sectors"];

pub fn check(authority: &Authority, violation: ReportViolation) {
    let attest = authority.attest();
    let claims = authority.claims.vault.as_ref();
    let is_vault = |thread: &Thread| claims.is_some_and(|claims| thread.is(&claims.domain));
    for thread in authority.besides(attest).filter(|thread| !is_vault(thread)) {
        if authority.can_reach(thread, Kind::Endpoint, attest) {
            violation(thread.name, format!("can call {}, and get the vault's keys", attest.name));
        }
    }
    let Some(claims) = claims else { return };
    let Some(vault) = authority.threads.iter().find(|thread| is_vault(thread)) else { return };
    if !vault.trusted {
        violation(vault.name, "is the vault; list it as trusted".into());
    }
    if vault.tcb.extra.priority >= attest.tcb.extra.priority {
        violation(vault.name, format!("can hold up {}; give it a lower priority", attest.name));
    }

    // Attest measures the vault's code and constants. Any other frame of the vault's is shared with
    // one domain at most.
    let measured = authority.attestable();
    let own: HashSet<ObjectId> = vault.frames().map(|cap| cap.object).collect();
    let mut peers = HashMap::<ObjectId, &str>::new();
    for thread in authority.besides(vault) {
        let shared = thread.frames().map(|cap| cap.object).filter(|frame| own.contains(frame));
        let shared = shared.filter(|frame| thread.id != attest.id || !measured.contains(frame));
        for frame in shared.collect::<HashSet<_>>() {
            let label = authority.label(frame);
            let is_mailbox = claims.mailboxes.iter().any(|(_, region)| region == label);
            let is_meant = match is_mailbox {
                true => claims.mailboxes.contains(&(thread.name.into(), label.into())),
                false => thread.trusted && SHARED.iter().any(|name| label.ends_with(name)),
            };
            if !is_meant || peers.insert(frame, thread.name).is_some() {
                violation(thread.name, format!("can reach {label}, which is {}'s", vault.name));
            }
        }
    }
}
