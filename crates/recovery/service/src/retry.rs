//! Retries reads and writes of the card, and times a command's work on it.

use hydra_block::{BlockDevice, DiskError, Sector};

use crate::commands::WORK_NS;
use crate::contents::TimedCard;
use crate::machine::Machine;

/// A card's error is often a single bad transfer. More tries would only keep attest waiting.
const TRIES: usize = 3;

/// A card on which each operation gets several tries.
pub struct Retrying<'a, M> {
    machine: &'a mut M,
    until_ns: u64,
}

impl<'a, M: Machine> Retrying<'a, M> {
    pub fn new(machine: &'a mut M) -> Self {
        Self { until_ns: machine.now_ns() + WORK_NS, machine }
    }
}

fn retry<T>(mut operation: impl FnMut() -> Result<T, DiskError>) -> Result<T, DiskError> {
    (0..TRIES).find_map(|_| operation().ok()).ok_or(DiskError)
}

impl<D: BlockDevice> BlockDevice for Retrying<'_, D> {
    fn read(&mut self, number: u64) -> Result<Sector, DiskError> {
        retry(|| self.machine.read(number))
    }

    fn write(&mut self, number: u64, sector: &Sector) -> Result<(), DiskError> {
        retry(|| self.machine.write(number, sector))
    }

    fn read_run(&mut self, first: u64, sectors: &mut [Sector]) -> Result<(), DiskError> {
        retry(|| self.machine.read_run(first, sectors))
    }

    fn write_run(&mut self, first: u64, sectors: &[Sector]) -> Result<(), DiskError> {
        retry(|| self.machine.write_run(first, sectors))
    }
}

impl<M: Machine> TimedCard for Retrying<'_, M> {
    fn is_late(&self) -> bool {
        self.machine.now_ns() >= self.until_ns
    }
}
