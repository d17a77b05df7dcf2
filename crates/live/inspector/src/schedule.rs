//! Chooses the instants of the checks between attestations, and bounds their share of the core.

use sha2::{Digest, Sha256};

/// How many steps of a walk each tick pays for. A step takes about 40 instructions, so the checks
/// take at most 2 million instructions a second, however large the domains are.
const WORK_PER_TICK: u64 = 500;

/// Once the last round is paid for, the next comes at each tick with a chance of one in this many.
/// So the time since the last round tells a domain nothing about the next.
const MEAN_WAIT_TICKS: u8 = 8;

/// How many of the inspector's sleeps make a tick.
const SLEEPS_PER_TICK: u16 = 10;

pub struct Schedule {
    seed: [u8; 32],
    rounds: u64,
    ticks_left: u64,
    sleeps: u16,
    /// Whether some domain has just started, and so is checked at every tick.
    pub has_starters: bool,
}

impl Default for Schedule {
    fn default() -> Self {
        Self { seed: [0; _], rounds: 0, ticks_left: 0, sleeps: 0, has_starters: true }
    }
}

impl Schedule {
    pub fn seed(&mut self, seed: [u8; 32]) {
        self.seed = seed;
    }

    /// Counts a tick. If a round is due, returns how often to sleep before it.
    pub fn tick(&mut self) -> Option<u16> {
        self.ticks_left = self.ticks_left.saturating_sub(1);
        (self.ticks_left == 0).then_some(self.sleeps)
    }

    /// Draws the instant of the next round, after one that has taken this much work.
    pub fn plan(&mut self, work: u64) {
        self.rounds += 1;
        let hash = Sha256::new().chain_update(self.seed).chain_update(self.rounds.to_le_bytes());
        let [low, high, draws @ ..]: [u8; 32] = hash.finalize().into();
        let wait = draws.iter().take_while(|draw| !draw.is_multiple_of(MEAN_WAIT_TICKS)).count();
        self.ticks_left = work.div_ceil(WORK_PER_TICK).max(1) + wait as u64;
        self.sleeps = u16::from_le_bytes([low, high]) % SLEEPS_PER_TICK;
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::collections::BTreeSet;
    use std::vec::Vec;

    use super::*;

    /// Returns the tick and the number of sleeps of each round in 100 seconds.
    fn rounds(seed: u8, work: u64) -> Vec<(u32, u16)> {
        let mut schedule = Schedule::default();
        schedule.seed([seed; _]);
        let round = |tick| Some((tick, schedule.tick().inspect(|_| schedule.plan(work))?));
        (0..10_000).filter_map(round).collect()
    }

    #[test]
    fn the_instants_depend_on_the_seed_and_cover_the_whole_tick() {
        let one = BTreeSet::from_iter(rounds(1, 100));
        let other = BTreeSet::from_iter(rounds(2, 100));
        assert!((1100..1400).contains(&one.len()), "{}", one.len());
        assert!(one.intersection(&other).count() < 40);
        assert_eq!(BTreeSet::from_iter(one.iter().map(|(_, sleeps)| sleeps)).len(), 10);
    }

    #[test]
    fn larger_domains_are_checked_less_often() {
        for work in [400, 5_000, 200_000] {
            let paid = (rounds(1, work).len() as u64 - 1) * work;
            assert!(paid > 0 && paid <= 10_000 * WORK_PER_TICK, "{work}: {paid}");
        }
    }
}
