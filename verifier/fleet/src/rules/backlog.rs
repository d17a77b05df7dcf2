//! The outcomes that have yet to be recorded. A full disk can make them wait for days.

use std::collections::BTreeMap;

use crate::model::{Cause, Outcome};

/// How many outcomes may wait for one device before those without a finding are dropped.
const MOST_PER_DEVICE: usize = 16;

/// The waiting outcomes of each device, in order. An outcome with a finding is never dropped.
#[derive(Default)]
pub struct Backlog(BTreeMap<i64, Vec<Outcome>>);

impl Backlog {
    /// Adds an outcome. If it only repeats the device's last one, it replaces that one.
    pub fn push(&mut self, mut outcome: Outcome) {
        let own = self.0.entry(outcome.device).or_default();
        let is_repeated = |last: &mut Outcome| {
            (last.generation, &last.observations) == (outcome.generation, &outcome.observations)
                && (last.written.is_empty() || last.written == outcome.written)
        };
        if let Some(last) = own.pop_if(is_repeated) {
            outcome.is_news |= last.is_news;
        }
        if own.len() >= MOST_PER_DEVICE
            && let Some(index) = own.iter().position(|old| !old.has_finding())
        {
            own.remove(index);
        }
        own.reserve_exact(1);
        own.push(outcome);
    }

    /// Returns whether the device has so many findings waiting that its next attempt must wait.
    pub fn is_full(&self, device: i64) -> bool {
        self.of(device).iter().filter(|outcome| outcome.has_finding()).count() >= MOST_PER_DEVICE
    }

    /// Returns whether some outcome is bad news, which a stored `trusted` may contradict.
    pub fn has_bad_news(&self) -> bool {
        self.iter().any(|outcome| outcome.is_news && outcome.observations.cause != Cause::Matches)
    }

    /// Returns how many devices have outcomes waiting.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the numbers of the devices that have outcomes waiting, in order.
    pub fn devices(&self) -> Vec<i64> {
        self.0.keys().copied().collect()
    }

    pub fn of(&self, device: i64) -> &[Outcome] {
        self.0.get(&device).map_or(&[], Vec::as_slice)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Outcome> {
        self.0.values().flatten()
    }
}
