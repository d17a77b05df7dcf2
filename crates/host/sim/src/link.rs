//! A bad network, made repeatable by a seed.

/// What a link does to datagrams, each as a percentage of them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Faults {
    /// The share that is dropped.
    pub loss: u8,
    /// The share that arrives with a bit flipped, cut short or made longer.
    pub damage: u8,
    /// The share that is followed by a copy of an earlier datagram, which is late and out of order.
    pub replay: u8,
}

/// How many datagrams the link keeps for replay.
const MEMORY: usize = 64;

/// Both directions of a link. It replays either way, so each end also gets its own datagrams.
pub struct Link {
    faults: Faults,
    rng: fastrand::Rng,
    seen: Vec<Vec<u8>>,
}

impl Link {
    pub fn new(faults: Faults, seed: u64) -> Self {
        Self { faults, rng: fastrand::Rng::with_seed(seed), seen: Vec::new() }
    }

    /// Returns the datagrams that arrive when `datagram` is sent.
    pub fn carry(&mut self, datagram: &[u8]) -> Vec<Vec<u8>> {
        if self.seen.len() == MEMORY {
            self.seen.swap_remove(self.rng.usize(..MEMORY));
        }
        self.seen.push(datagram.to_vec());

        let mut arrivals = Vec::new();
        if !self.chance(self.faults.loss) {
            let damaged = self.chance(self.faults.damage);
            arrivals.push(if damaged { self.damage(datagram.to_vec()) } else { datagram.to_vec() });
        }
        if self.chance(self.faults.replay) {
            arrivals.extend(self.rng.choice(&self.seen).cloned());
        }
        arrivals
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn damage(&mut self, mut bytes: Vec<u8>) -> Vec<u8> {
        match (self.rng.u8(..3), self.rng.choice(0..bytes.len())) {
            (0, Some(index)) => bytes[index] ^= 1 << self.rng.u8(..8),
            (1, Some(index)) => bytes.truncate(index),
            _ => bytes.resize(bytes.len() + self.rng.usize(1..1200), 0),
        }
        bytes
    }
}
