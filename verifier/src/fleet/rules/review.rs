//! Decides whether a device's verdict is news, for its history and for the webhook.

use super::status::at_age;
use super::transition::Transition;
use super::verdict::Age;
use crate::fleet::model::{Alert, Cause, EventKind, NewEvent, Policy};

impl Transition {
    /// Logs and announces the verdict, if a command has changed it.
    pub fn review(&mut self, policy: &Policy) {
        self.review_with(policy, false);
    }

    /// An outage is announced only once enough misses in a row have confirmed it.
    pub(super) fn review_with(&mut self, policy: &Policy, outage_is_confirmed: bool) {
        // Expiry is left aside: it says something of the watcher, and nothing of the device.
        let status = at_age(self.device.clone(), policy, Age::Fresh);
        let (cause, previous) = (status.cause, self.device.announced);
        if cause == Cause::NotYetAttested {
            return;
        }
        if previous != Some(cause) && (cause != Cause::NoAnswer || outage_is_confirmed) {
            self.device.announced = Some(cause);
            // A new device that turns out trusted is worth no alert.
            if (previous, cause) != (None, Cause::Matches) {
                self.alerts.push(Alert { time: self.now, previous, device: status.clone() });
            }
        }
        // An open finding keeps the verdict the same whatever is measured. So that the history
        // still shows a device being cleaned or going silent, the evidence's cause counts too.
        let causes = Some((cause, self.device.evidence.cause));
        if std::mem::replace(&mut self.device.logged, causes) != causes {
            self.events.push(NewEvent {
                time: self.now,
                kind: EventKind::Verdict,
                verdict: Some(status.verdict),
                text: status.reason.clone(),
                pages: Vec::new(),
            });
            self.news = Some(status);
        }
    }
}
