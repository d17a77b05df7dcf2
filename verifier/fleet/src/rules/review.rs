//! Decides whether a device's verdict is news, for its history and for the webhook.

use super::status::at_age;
use super::transition::Transition;
use super::verdict::{Age, age, cause};
use crate::model::{Alert, AlertKind, Cause, EventKind, Policy};

impl Transition {
    /// Logs and announces the verdict, if a command has changed it.
    pub fn review(&mut self, policy: &Policy) {
        self.review_with(policy, false);
    }

    /// An outage is announced only once enough misses in a row have confirmed it.
    pub(super) fn review_with(&mut self, policy: &Policy, is_confirmed: bool) {
        // An expiry is no news, since it says nothing of the device. But trust must wait for evidence.
        let cause = cause(&self.device, policy, Age::Fresh);
        let previous = self.device.announced;
        let is_old = age(&self.device, &self.moment) != Age::Fresh;
        if cause == Cause::NotYetAttested || (cause == Cause::Matches && is_old) {
            return;
        }
        match (previous, cause) {
            _ if previous == Some(cause) => {}
            (_, Cause::NoAnswer | Cause::Loading) if !is_confirmed => {}
            (Some(Cause::NoAnswer), Cause::Loading) => {}
            // A new device that turns out trusted is worth no alert.
            (None, Cause::Matches) => self.device.announced = Some(cause),
            (Some(Cause::NoAnswer), Cause::Matches) => self.announce(policy, AlertKind::Recovery),
            (_, Cause::Matches) => self.announce(policy, AlertKind::Trusted),
            (_, Cause::NoAnswer) => self.announce(policy, AlertKind::Outage),
            _ => self.announce(policy, AlertKind::Verdict),
        }
        // An open finding keeps the verdict the same whatever is measured. So that the history
        // still shows a device being cleaned or going silent, the evidence's cause counts too.
        let causes = Some((cause, self.device.observations.cause));
        if std::mem::replace(&mut self.device.logged, causes) != causes {
            let status = at_age(self.device.clone(), policy, Age::Fresh);
            self.log(EventKind::Verdict, status.reason.clone()).verdict = Some(status.verdict);
            self.news = Some(status);
        }
    }

    /// Has the device's verdict posted, even if it is the same as before.
    pub(super) fn announce(&mut self, policy: &Policy, kind: AlertKind) {
        self.alert(policy, kind);
        self.device.announced = Some(cause(&self.device, policy, Age::Fresh));
    }

    /// Has something posted, beside its verdict.
    pub(super) fn alert(&mut self, policy: &Policy, kind: AlertKind) -> &mut Alert {
        let device = at_age(self.device.clone(), policy, Age::Fresh);
        let previous = self.device.announced;
        let time = self.moment.now.calendar;
        self.alerts.push_mut(Alert { time, kind, previous, reason: None, device })
    }
}
