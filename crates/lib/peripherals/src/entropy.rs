//! Entropy from a raw 32-bit generator, behind health tests.
//!
//! The first two tests are those of NIST SP 800-90B section 4.4, with its cutoffs for a source that
//! gives only four bits in a word. No test can tell a good generator from a well-mixed fixed one.

use hydra_boot_id::Salt;
use sha2::{Digest, Sha256};

const WINDOW: usize = 512;
const REPETITION_CUTOFF: usize = 6;
const PROPORTION_CUTOFF: usize = 62;

/// Two salts hashed from 1,024 words, unless the generator is stuck, cycles or has a biased bit.
pub fn salts(mut word: impl FnMut() -> u32) -> Option<[Salt; 2]> {
    let mut hash = Sha256::new();
    for _ in 0..2 {
        let window: [u32; WINDOW] = core::array::from_fn(|_| word());
        if !is_healthy(&window) {
            return None;
        }
        window.iter().for_each(|word| hash.update(word.to_le_bytes()));
    }
    hash.finalize().as_chunks().0.try_into().ok()
}

fn is_healthy(window: &[u32; WINDOW]) -> bool {
    let count = |test: &dyn Fn(u32) -> bool| window.iter().filter(|word| test(**word)).count();
    let repeats = window.chunk_by(u32::eq).any(|run| run.len() >= REPETITION_CUTOFF);

    let common = count(&|word| word == window[0]) >= PROPORTION_CUTOFF
        || (1..WINDOW / 2).any(|period| window[period..] == window[..WINDOW - period]);
    let fair = WINDOW / 4..=WINDOW * 3 / 4;
    let biased = (0..u32::BITS).any(|bit| !fair.contains(&count(&|word| word >> bit & 1 == 1)));
    !(repeats || common || biased)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from(word: impl Fn(u32, u32) -> u32) -> Option<[Salt; 2]> {
        let (mut rng, mut index) = (fastrand::Rng::with_seed(1), 0..);
        salts(|| word(index.next().unwrap(), rng.u32(..)))
    }

    #[test]
    fn a_good_generator_passes_and_every_word_counts() {
        assert!((0..500).all(|seed| {
            let mut rng = fastrand::Rng::with_seed(seed);
            salts(|| rng.u32(..)).is_some()
        }));
        assert_ne!(from(|_, random| random), from(|n, random| random ^ u32::from(n == 1023)));
    }

    #[test]
    fn each_kind_of_broken_generator_fails() {
        let broken: [fn(u32, u32) -> u32; 7] = [
            |_, _| 0,
            |_, _| 0x1234_5678,
            |n, _| n,
            |_, random| random | 1 << 17,
            |n, random| if (700..706).contains(&n) { 7 } else { random },
            |n, random| if n % 8 == 0 { 7 } else { random },
            |n, _| fastrand::Rng::with_seed((n % 100).into()).u32(..),
        ];
        assert_eq!(broken.map(from), [None; 7]);
    }
}
