//! Decides which pieces of a stream to send, and when.
//!
//! Pieces go out in bursts, and each burst ends with a poll that asks which have arrived. As in
//! BBR, the window follows the rate of delivery. A radio link loses datagrams that no queue has
//! dropped, so a loss does not shrink it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use hydra_recovery::commands::Arrivals;

/// The most pieces in a burst. The device's rings hold 42 frames.
const BURST: usize = 32;

const FIRST_WINDOW: usize = BURST / 2;

/// How many polls' measurements the window is the highest of.
const SAMPLES: usize = 8;

/// What a session has learnt of its link.
#[derive(Clone, Default)]
pub struct Path {
    shortest_round_trip: Option<Duration>,
    /// The windows that the latest polls call for.
    windows: VecDeque<usize>,
    /// Whether a piece has been lost.
    pub is_lossy: bool,
}

pub struct Stream {
    /// The pieces that are still to be sent, or to be sent again.
    unsent: BTreeSet<usize>,
    /// The pieces that have been sent, each with the number of the poll that followed it.
    in_flight: VecDeque<(u32, usize)>,
    /// The unanswered polls, by number.
    polls: BTreeMap<u32, Poll>,
    delivered: usize,
    first_missing: usize,
    /// The first piece that has never been sent.
    first_new: usize,
    next_burst: Duration,
}

struct Poll {
    sent: Duration,
    /// How many pieces had been delivered by then.
    delivered: usize,
    /// Whether the stream had run out of pieces to send, so that the link could have carried more.
    was_starved: bool,
}

impl Path {
    fn window(&self) -> usize {
        self.windows.iter().copied().max().unwrap_or(FIRST_WINDOW)
    }

    /// Learns from a poll, during whose round trip `delivered` pieces have arrived.
    fn measure(&mut self, round_trip: Duration, delivered: usize, was_starved: bool) {
        let shortest = *self.shortest_round_trip.insert(
            self.shortest_round_trip.map_or(round_trip, |shortest| shortest.min(round_trip)),
        );
        if delivered == 0 {
            return;
        }
        let per_second = delivered as f64 / round_trip.as_secs_f64().max(1e-6);
        // Twice what the link holds lets the rate grow. On a short link, whole bursts save polls.
        let window = (2.0 * per_second * shortest.as_secs_f64()).max(per_second.min(BURST as f64));
        let window = (window.ceil() as usize).min(Arrivals::SPAN);
        if !was_starved || window > self.window() {
            self.windows.truncate(SAMPLES - 1);
            self.windows.push_front(window);
        }
    }
}

impl Stream {
    pub fn new(pieces: usize) -> Self {
        Self {
            unsent: (0..pieces).collect(),
            in_flight: VecDeque::new(),
            polls: BTreeMap::new(),
            delivered: 0,
            first_missing: 0,
            first_new: 0,
            next_burst: Duration::ZERO,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.unsent.is_empty() && self.in_flight.is_empty()
    }

    /// Returns when the next burst may go, or `None` if it must wait for a poll's answer.
    pub fn next_burst(&self, path: &Path) -> Option<Duration> {
        let has_room = self.in_flight.len() < path.window();
        (has_room && self.sendable().next().is_some()).then_some(self.next_burst)
    }

    /// Returns the pieces to send now, which the poll with the number `poll` must follow.
    pub fn burst(&mut self, path: &Path, now: Duration, poll: u32) -> Vec<usize> {
        let window = path.window();
        let mut burst = Vec::from_iter(self.sendable().take(window.min(BURST)));
        self.unsent.retain(|piece| !burst.contains(piece));
        self.in_flight.extend(burst.iter().map(|piece| (poll, *piece)));
        let round_trip = path.shortest_round_trip.unwrap_or_default();
        self.next_burst = now + round_trip * burst.len() as u32 / (2 * window) as u32;

        let repeated = burst.partition_point(|piece| *piece < self.first_new);
        self.first_new = self.first_new.max(burst.last().map_or(0, |last| last + 1));
        // With nothing else left to send, each loss would cost a whole round trip.
        if self.unsent.is_empty() {
            burst.extend_from_within(..repeated.min(BURST / 4));
        }
        burst
    }

    pub fn note_poll(&mut self, now: Duration, poll: u32) {
        let was_starved = self.unsent.range(self.first_new..).next().is_none();
        self.polls.insert(poll, Poll { sent: now, delivered: self.delivered, was_starved });
    }

    /// Returns when the poll with this number was sent, if it still awaits its answer.
    pub fn sent_at(&self, poll: u32) -> Option<Duration> {
        self.polls.get(&poll).map(|poll| poll.sent)
    }

    /// Takes a poll's answer. A piece that was sent before the poll, and is missing, is lost.
    pub fn note_answer(&mut self, path: &mut Path, now: Duration, poll: u32, arrivals: &Arrivals) {
        let Some(Poll { sent, delivered, was_starved }) = self.polls.remove(&poll) else { return };
        self.polls.retain(|other, _| *other > poll);
        self.first_missing = arrivals.first_missing.get().into();
        while let Some((_, piece)) = self.in_flight.pop_front_if(|(after, _)| *after <= poll) {
            if arrivals.has(piece) {
                self.delivered += 1;
            } else {
                path.is_lossy = true;
                self.unsent.insert(piece);
            }
        }
        path.measure(now - sent, self.delivered - delivered, was_starved);
    }

    /// Yields the unsent pieces whose arrival a poll could report.
    fn sendable(&self) -> impl Iterator<Item = usize> {
        self.unsent.range(..self.first_missing + Arrivals::SPAN).copied()
    }
}
