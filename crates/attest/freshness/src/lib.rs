//! Decides, in the attest domain, whether a request is fresh, and remembers those already served.
//!
//! A request carries a timestamp that the verifier learned from this device during this boot.
//! The request is fresh while that timestamp is in the past, within [`WINDOW_NS`], and not below a
//! floor. Forgetting a request raises the floor above it, so every request is at all times either
//! remembered or stale, and none is served twice.
#![no_std]

use heapless::Vec;

/// How long a timestamp stays usable: far above any round trip, yet short enough that an attacker
/// who holds a request back cannot choose a much later moment for the measurement.
pub const WINDOW_NS: u64 = 10_000_000_000;

/// The last `N` requests, each with its reply. `N` must be at least one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct History<Id, Reply, const N: usize> {
    served: Vec<Served<Id, Reply>, N>,
    /// One more than the latest timestamp that was forgotten.
    floor_ns: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Served<Id, Reply> {
    timestamp_ns: u64,
    id: Id,
    reply: Reply,
}

impl<Id, Reply, const N: usize> Default for History<Id, Reply, N> {
    fn default() -> Self {
        const { assert!(N > 0) };
        Self { served: Vec::new(), floor_ns: 0 }
    }
}

impl<Id: PartialEq, Reply, const N: usize> History<Id, Reply, N> {
    pub fn oldest(&self, now_ns: u64) -> u64 {
        self.floor_ns.max(now_ns.saturating_sub(WINDOW_NS))
    }

    pub fn is_fresh(&self, timestamp_ns: u64, now_ns: u64) -> bool {
        (self.oldest(now_ns)..=now_ns).contains(&timestamp_ns)
    }

    /// Returns the stored reply, if the request has been served already.
    pub fn reply_to(&self, id: &Id) -> Option<&Reply> {
        self.served.iter().find(|served| served.id == *id).map(|served| &served.reply)
    }

    /// Remembers an authentic request. If there is no room, the oldest is forgotten.
    pub fn remember(&mut self, timestamp_ns: u64, id: Id, reply: Reply) {
        if let Err(new) = self.served.push(Served { timestamp_ns, id, reply })
            && let Some(oldest) = self.served.iter_mut().min_by_key(|served| served.timestamp_ns)
        {
            self.floor_ns = self.floor_ns.max(oldest.timestamp_ns.saturating_add(1));
            *oldest = new;
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use super::*;

    #[test]
    fn only_the_recent_past_is_fresh() {
        let history = History::<u8, (), 2>::default();
        let now = 3 * WINDOW_NS;
        let stamps = [now - WINDOW_NS - 1, now - WINDOW_NS, now, now + 1, u64::MAX];
        assert_eq!(stamps.map(|t| history.is_fresh(t, now)), [false, true, true, false, false]);
    }

    #[test]
    fn requests_may_arrive_out_of_order() {
        let mut history = History::<u8, char, 2>::default();
        history.remember(20, 1, 'a');
        assert!(history.is_fresh(10, 30));
        history.remember(10, 2, 'b');
        assert_eq!([1, 2, 3].map(|id| history.reply_to(&id)), [Some(&'a'), Some(&'b'), None]);
    }

    #[test]
    fn forgetting_raises_the_floor_past_the_oldest() {
        let mut history = History::<u8, (), 2>::default();
        history.remember(20, 1, ());
        history.remember(10, 2, ());
        history.remember(30, 3, ());
        assert_eq!((history.oldest(40), history.reply_to(&2)), (11, None));
    }

    #[test]
    fn no_request_is_served_twice_under_random_replay() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut history = History::<usize, (), 3>::default();
            let mut now = 0;
            let mut sent = std::vec![(0, false)];
            for _ in 0..300 {
                now += rng.u64(0..3) * WINDOW_NS / 16;
                sent.push((now, false));
                let id = rng.usize(sent.len().saturating_sub(8)..sent.len());
                let (timestamp, served) = &mut sent[id];
                if history.is_fresh(*timestamp, now) && history.reply_to(&id).is_none() {
                    assert!(!*served, "seed {seed}: request {id} was served twice");
                    *served = true;
                    history.remember(*timestamp, id, ());
                }
            }
            assert!(sent.iter().filter(|(_, served)| *served).count() > 50, "seed {seed}");
        }
    }
}
