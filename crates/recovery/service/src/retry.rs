//! Retries reads and writes of the card.

use hydra_block::{BlockDevice, DiskError, Sector};

use crate::contents::TimedCard;
use crate::machine::Machine;

/// A card's error is often a single bad transfer. More tries would only keep attest waiting.
const TRIES: usize = 3;

/// A card on which each operation gets several tries.
pub struct Retrying<'a, D>(pub &'a mut D);

fn retry<T>(mut operation: impl FnMut() -> Result<T, DiskError>) -> Result<T, DiskError> {
    (0..TRIES).find_map(|_| operation().ok()).ok_or(DiskError)
}

impl<D: BlockDevice> BlockDevice for Retrying<'_, D> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        retry(|| self.0.read(number))
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        retry(|| self.0.write(number, sector))
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        retry(|| self.0.read_run(first, sectors))
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        retry(|| self.0.write_run(first, sectors))
    }
}

impl<M: Machine> TimedCard for Retrying<'_, M> {
    fn now_ns(&self) -> u64 {
        self.0.now_ns()
    }
}
