//! Decides whether a device's verdict is news, for its history and for the webhook.

use super::status::at_age;
use super::transition::Transition;
use super::verdict::{Age, age, cause};
use crate::model::{Alert, AlertKind, Cause, EventKind, Policy};

impl Transition {
    /// Logs and alerts the verdict, if an operator's command has changed it.
    pub fn review(&mut self, policy: &Policy) {
        self.review_with(policy, false);
    }

    /// Logs and alerts the verdict if it has changed. An outage, or loading that never ends, is
    /// alerted only once enough misses in a row mean that it `is_confirmed`.
    pub(super) fn review_with(&mut self, policy: &Policy, is_confirmed: bool) {
        // An expiry says nothing of the device, so the verdict is judged as if it were fresh. Only
        // `trusted` must wait for an attempt that really is.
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
        // An open finding keeps the verdict the same whatever is measured. The observations' cause
        // counts too, so that the history still shows a device being cleaned or going silent.
        let causes = Some((cause, self.device.observations.cause));
        if std::mem::replace(&mut self.device.logged, causes) != causes {
            let status = at_age(self.device.clone(), policy, Age::Fresh);
            self.log(EventKind::Verdict, status.reason.clone()).verdict = Some(status.verdict);
            self.news = Some(status);
        }
    }

    /// Adds an alert of the device's verdict, even if the verdict is the same as before.
    pub(super) fn announce(&mut self, policy: &Policy, kind: AlertKind) {
        self.alert(policy, kind);
        self.device.announced = Some(cause(&self.device, policy, Age::Fresh));
    }

    /// Adds an alert, without counting it as an announcement of the verdict.
    pub(super) fn alert(&mut self, policy: &Policy, kind: AlertKind) -> &mut Alert {
        let device = at_age(self.device.clone(), policy, Age::Fresh);
        let previous = self.device.announced;
        let time = self.moment.now.calendar;
        self.alerts.push_mut(Alert { time, kind, previous, reason: None, device })
    }
}
