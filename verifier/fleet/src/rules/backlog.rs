//! The outcomes that have yet to be recorded. A full disk can make them wait for days.

use std::collections::BTreeMap;

use crate::model::{Cause, Outcome};

/// The most that wait for one device. Past that, those without a finding give way.
const MOST_PER_DEVICE: usize = 16;

/// Each device's outcomes, in order. It never loses one that has a finding.
#[derive(Default)]
pub struct Backlog(BTreeMap<i64, Vec<Outcome>>);

impl Backlog {
    /// One that only repeats the last takes its place.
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

    /// Whether this device has so many findings waiting that its next attempt must wait too.
    pub fn is_full(&self, device: i64) -> bool {
        self.of(device).iter().filter(|outcome| outcome.has_finding()).count() >= MOST_PER_DEVICE
    }

    /// Whether a device that the store shows as trusted may be known not to be.
    pub fn casts_doubt(&self) -> bool {
        self.iter().any(|outcome| outcome.is_news && outcome.observations.cause != Cause::Matches)
    }

    /// How many devices have any.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether none is waiting.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The numbers of the devices that have any, in order.
    pub fn devices(&self) -> Vec<i64> {
        self.0.keys().copied().collect()
    }

    /// One device's.
    pub fn of(&self, device: i64) -> &[Outcome] {
        self.0.get(&device).map_or(&[], Vec::as_slice)
    }

    /// All of them.
    pub fn iter(&self) -> impl Iterator<Item = &Outcome> {
        self.0.values().flatten()
    }
}
