//! The rule about who is exposed to a Linux on other harts.

use super::ReportViolation;
use super::authority::{Authority, Thread};
use crate::board::{Device, LINK};
use crate::ranges::overlap;

pub fn check(authority: &Authority, violation: ReportViolation) {
    let Some(link) = authority.board.devices.get(LINK).and_then(Device::place) else { return };
    let has_link = |thread: &&Thread| {
        thread
            .frames()
            .filter_map(|cap| authority.place(cap.object))
            .any(|place| overlap(&place, &link))
    };
    let attest = authority.attest();
    for thread in authority.threads.iter().filter(has_link) {
        if thread.trusted {
            violation(thread.name, "is trusted, and reads what Linux writes".into());
        }
        if thread.tcb.extra.priority >= attest.tcb.extra.priority {
            violation(
                thread.name,
                format!("lets Linux hold up {}; give it a lower priority", attest.name),
            );
        }
    }
}
