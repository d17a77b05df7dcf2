//! The register-level logic of the boards' devices. Registers and DMA memory come in through
//! traits, so the same code runs in a domain, through `hydra-drivers`, and in tests on the host.
#![no_std]

pub mod entropy;
pub mod ethernet;
pub mod sd;
pub mod timer;
pub mod watchdog;

/// A device's registers, by byte offset, and a clock to wait on them by.
pub trait Registers {
    fn read(&self, offset: usize) -> u32;

    /// Writes a register, after all earlier writes to memory.
    fn write(&self, offset: usize, value: u32);

    /// Returns the time on a clock that never goes back.
    fn now_ns(&self) -> u64;

    /// Waits until a register satisfies `done`, and returns its value, or `None` on a timeout.
    fn wait(&self, offset: usize, limit_ms: u64, done: impl Fn(u32) -> bool) -> Option<u32> {
        let deadline_ns = self.now_ns() + limit_ms * 1_000_000;
        loop {
            // Read the clock before the register, so that being preempted cannot cause a timeout.
            let late = self.now_ns() > deadline_ns;
            let value = self.read(offset);
            if done(value) {
                return Some(value);
            } else if late {
                return None;
            }
        }
    }

    fn pause(&self, ns: u64) {
        let until_ns = self.now_ns() + ns;
        while self.now_ns() < until_ns {}
    }
}
