//! Checks the `Linux` rule: which domains may share memory with a Linux on other harts.

use super::ReportViolation;
use super::authority::{Authority, Thread};
use crate::board::LINK;

pub fn check(authority: &Authority, violation: ReportViolation) {
    let Some(link) = authority.board.devices.get(LINK) else { return };
    let has_link = |thread: &&Thread| {
        let mut places = thread.frames().filter_map(|cap| authority.image.place(cap.object));
        places.any(|place| link.is_at(&place))
    };
    let attest = authority.attest();
    for thread in authority.threads.iter().filter(has_link) {
        if thread.trusted {
            violation(thread.name, "is trusted, and reads what Linux writes".into());
        }
        if thread.tcb.extra.priority >= attest.tcb.extra.priority {
            let right = format!("lets Linux hold up {}; give it a lower priority", attest.name);
            violation(thread.name, right);
        }
    }
}
