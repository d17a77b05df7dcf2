//! Counts the instructions that one datagram costs, by running them one at a time.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use hydra_builder::Program;
use object::{Object, ObjectSymbol};

use crate::{Probe, Qemu, kernel_elf};

/// Domains run below this virtual address, and the kernel and the firmware above it.
const KERNEL: u64 = 1 << 31;

const SYSTEM_CALL_BYTES: u64 = 4;

fn idle_thread() -> Result<Range<u64>> {
    let file = std::fs::read(kernel_elf()?)?;
    let kernel = object::File::parse(&*file)?;
    let symbol = kernel.symbol_by_name("idle_thread").context("the kernel has no idle thread")?;
    Ok(symbol.address()..symbol.address() + symbol.size())
}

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
        let mut last_in_attest = pc;
        let idle = idle_thread()?;
        while (place, pc) != ("attest", end) {
            let function = attest.symbols.iter().find(|s| (s.start..s.end).contains(&pc));
            let name = function.filter(|_| place == "attest").map_or(place, |s| &s.name);
            *counts.entry(name.into()).or_default() += 1;
            if place == "attest" {
                last_in_attest = pc;
            }
            pc = gdb.step()?;
            // Attest's call has found the inspector asleep. Only an interrupt wakes it, and steps
            // hold interrupts back, so the rest of that call goes uncounted.
            if idle.contains(&pc) {
                pc = last_in_attest + SYSTEM_CALL_BYTES;
                gdb.run_until_physical(pc, self.physical("attest", pc)?)?;
            }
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
