//! Holds attest at one page of a measurement, while the kernel and all other domains run on.

use anyhow::Result;
use hydra_protocol::PAGE;

use crate::{MACHINE, Qemu};

/// Attest, spinning in place until [`Parked::release`] is called.
#[must_use]
pub struct Parked<'a> {
    qemu: &'a Qemu,
    physical: u64,
    instruction: Vec<u8>,
}

impl Qemu {
    /// Calls `start`, and parks attest when it next reads about `offset` bytes into a region.
    pub fn park(&self, region: usize, offset: u64, start: impl FnOnce()) -> Result<Parked<'_>> {
        let mut gdb = self.gdb()?;
        let mut start = Some(start);
        let mut watched = MACHINE.architecture.window(region) + offset;
        loop {
            let pc = gdb.run_until_read(watched, || start.take().map_or((), |start| start()))?;
            if let Some(physical) = self.running(&mut gdb, "attest", pc)? {
                let instruction = gdb.read(physical, MACHINE.branch_to_self.len())?;
                gdb.write(physical, MACHINE.branch_to_self)?;
                return Ok(Parked { qemu: self, physical, instruction });
            }
            // The reader was the fault handler, which is copying the region. It has passed the page
            // before this one, so only attest will read that.
            watched -= PAGE as u64;
        }
    }
}

impl Parked<'_> {
    pub fn release(self) -> Result<()> {
        self.qemu.gdb()?.write(self.physical, &self.instruction)
    }
}
