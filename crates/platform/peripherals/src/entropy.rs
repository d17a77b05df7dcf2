//! Entropy from a raw 32-bit generator, behind health tests.
//!
//! The first two tests are those of NIST SP 800-90B section 4.4, with its cutoffs for a source that
//! gives only four bits in a word. No test can tell a good generator from a well-mixed fixed one.

use hydra_boot_id::Salt;
use sha2::{Digest, Sha256};

use crate::Registers;

const WINDOW: usize = 512;
const REPETITION_CUTOFF: usize = 6;
const PROPORTION_CUTOFF: usize = 62;

/// Hashes 1,024 words into two salts, unless the generator is stuck, cycles or has a biased bit.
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

/// Draws [`salts`] from the JH7110's generator. Its words come from a shift register, which noise
/// only seeds, so the generator is seeded anew for each word.
pub fn from_jh7110(generator: &impl Registers) -> Option<[Salt; 2]> {
    const COMMAND: usize = 0x00;
    const EVENTS: usize = 0x14;
    const WORD: usize = 0x20;
    /// Each command's number is also the bit of its event.
    const SEED: u32 = 2;
    const GENERATE: u32 = 1;
    let mut works = true;
    let salts = salts(|| {
        for command in [SEED, GENERATE] {
            generator.write(EVENTS, command);
            generator.write(COMMAND, command);
            works = works && generator.wait(EVENTS, 100, |events| events & command != 0).is_some();
        }
        generator.read(WORD)
    });
    salts.filter(|_| works)
}

/// Derives a pair of salts for one `purpose` from the boot loader's draws. Returns `None` if a draw
/// is missing or repeats, as when the boot loader has no generator or a stuck one.
pub fn from_seed(draws: &[[u8; 8]; 8], purpose: &[u8]) -> Option<[Salt; 2]> {
    let is_fresh = |index: usize| draws[index] != [0; 8] && !draws[..index].contains(&draws[index]);
    (0..draws.len()).all(is_fresh).then_some(())?;
    let hash = Sha256::new().chain_update(draws.as_flattened()).chain_update(purpose);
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
    use core::cell::Cell;

    use super::*;

    /// A model of the JH7110's generator, whose noise gives `seeds_left` more seeds.
    #[derive(Default)]
    struct Jh7110 {
        seeds_left: Cell<u64>,
        word: Cell<u32>,
        events: Cell<u32>,
        now_ms: Cell<u64>,
    }

    impl Registers for Jh7110 {
        fn read(&self, offset: usize) -> u32 {
            match offset {
                0x14 => self.events.get(),
                0x20 => self.word.get(),
                _ => unreachable!(),
            }
        }

        fn write(&self, offset: usize, value: u32) {
            match (offset, value) {
                (0x14, _) => return self.events.update(|events| events & !value),
                (0x00, 2) if self.seeds_left.get() == 0 => return,
                (0x00, 2) => self.seeds_left.update(|left| left - 1),
                (0x00, 1) => self.word.set(fastrand::Rng::with_seed(self.seeds_left.get()).u32(..)),
                _ => unreachable!(),
            }
            self.events.update(|events| events | value);
        }

        fn now_ns(&self) -> u64 {
            self.now_ms.replace(self.now_ms.get() + 1) * 1_000_000
        }
    }

    #[test]
    fn a_jh7110_must_find_a_new_seed_for_every_word() {
        let with =
            |seeds: u64| from_jh7110(&Jh7110 { seeds_left: seeds.into(), ..Jh7110::default() });
        assert_eq!([1024, 1023, 0].map(|seeds| with(seeds).is_some()), [true, false, false]);
    }

    #[test]
    fn a_seed_needs_eight_different_draws_and_gives_each_purpose_its_own_salts() {
        let draws = [1, 2, 3, 4, 5, 6, 7, 8].map(|byte| [byte; 8]);
        let salts = from_seed(&draws, b"one").unwrap();
        assert_ne!(from_seed(&draws, b"two").unwrap(), salts);
        let with_last = |last: u8| {
            let mut changed = draws;
            changed[7] = [last; 8];
            from_seed(&changed, b"one")
        };
        assert_eq!([0, 3].map(with_last), [None; 2]);
        assert_ne!(with_last(9).unwrap(), salts);
    }

    fn from(word: impl Fn(u32, u32) -> u32) -> Option<[Salt; 2]> {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut index = 0..;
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
