//! What the history gets of a device's secrets. It never has their bytes.

use super::transition::Transition;
use crate::fleet::model::{EventKind, Offer};
use crate::vault::Item;

impl Transition {
    /// A secret was set or removed, as `what` says. The device's watcher reads them again.
    pub fn change_secret(&mut self, item: &Item, what: &str) {
        self.device.edits += 1;
        self.log(EventKind::Command, format!("the secret {item} was {what}"));
    }

    /// Its vault was offered one.
    pub fn offer_secret(&mut self, item: &Item, offer: &Offer) {
        let what = offer
            .refusal
            .as_ref()
            .map_or("delivered".into(), |why| format!("not delivered: {why}"));
        self.log(EventKind::Command, format!("the secret {item} was {what}"));
    }
}
