//! Counts the instructions that one datagram costs, by running them one at a time.

use std::collections::BTreeMap;

use anyhow::Result;
use hydra_builder::Program;

use crate::{Probe, Qemu};

/// Domains run below this virtual address, and the kernel and the firmware above it.
const KERNEL: u64 = 1 << 31;

impl Qemu {
    /// Calls `start`, and waits until the kernel enters the function at `entry` with `wanted` as
    /// one of its first four arguments.
    pub fn wait_for_call(&self, entry: u64, wanted: u64, start: impl FnOnce()) -> Result<()> {
        let mut gdb = self.gdb()?;
        let mut start = Some(start);
        loop {
            gdb.run_until_instruction(entry, || start.take().map_or((), |start| start()))?;
            for number in 0..4 {
                if gdb.argument(number)? == wanted {
                    return Ok(());
                }
            }
            gdb.step()?;
        }
    }

    /// Sends `datagram`, and counts instructions from attest's waking until it sleeps or wakes net.
    ///
    /// The counts are by attest's function, and for `kernel`, `fault handler` and `other domains`.
    pub fn trace(
        &self,
        attest: &Program,
        probe: &Probe,
        datagram: &[u8],
    ) -> Result<BTreeMap<String, u64>> {
        // Attest must not still be busy with the datagram before.
        self.settle()?;
        let mut gdb = self.gdb()?;
        let entry = attest.symbol("notified")?.start;
        let mut sent = Ok(());
        let mut pc = gdb.run_until_instruction(entry, || sent = probe.send(datagram))?;
        sent?;
        while self.running(&mut gdb, "attest", pc)?.is_none() {
            gdb.step()?;
            pc = gdb.run_until_instruction(entry, || ())?;
        }

        let end = gdb.return_address()?;
        let mut counts = BTreeMap::<String, u64>::new();
        let mut place = "attest";
        while (place, pc) != ("attest", end) {
            let function = attest.symbols.iter().find(|s| (s.start..s.end).contains(&pc));
            let name = function.filter(|_| place == "attest").map_or(place, |s| &s.name);
            *counts.entry(name.into()).or_default() += 1;
            pc = gdb.step()?;
            place = match place {
                _ if pc >= KERNEL => "kernel",
                "kernel" if self.running(&mut gdb, "attest", pc)?.is_some() => "attest",
                "kernel" if self.running(&mut gdb, "net", pc)?.is_some() => break,
                "kernel" if self.running(&mut gdb, "fault-handler", pc)?.is_some() => {
                    "fault handler"
                }
                "kernel" => "other domains",
                same => same,
            };
        }
        Ok(counts)
    }
}
