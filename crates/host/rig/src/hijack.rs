//! Diverts a domain through QEMU's debugger port, as a memory bug would, without changing its code.

use std::ops::Range;

use anyhow::{Context, Result};
use hydra_builder::Program;

use crate::{Gdb, MACHINE, Qemu};

/// The word before the first marked code pointer of `tests/hostile/src/bin/valve.rs`.
pub const VALVE_MARK: u64 = u64::from_le_bytes(*b"HERE IT ");

/// How far up a stack is searched for a return address.
const SEARCHED_BYTES: usize = 128;

impl Qemu {
    /// Overwrites the word that lies `distance` words after `mark` among a domain's variables.
    pub fn overwrite_after(
        &self,
        domain: &str,
        program: &Program,
        mark: u64,
        distance: usize,
        word: u64,
    ) -> Result<()> {
        let data =
            program.data[0]..program.data[program.data.len() - 1] + hydra_protocol::PAGE as u64;
        let found = self.tamper(domain, data, |bytes| {
            let words = bytes.as_chunks_mut().0;
            let index = words.iter().position(|bytes| *bytes == mark.to_le_bytes())?;
            words[index + distance] = word.to_le_bytes();
            Some(())
        })?;
        found.context("the mark is not there")
    }

    /// Calls `provoke` while the guest is paused, and runs the guest until a domain is about to run
    /// the instruction `at`.
    pub fn stop_at(&self, domain: &str, at: u64, provoke: impl FnOnce()) -> Result<Gdb> {
        let mut gdb = self.gdb()?;
        provoke();
        gdb.run_until_physical(at, self.physical(domain, at)?)?;
        Ok(gdb)
    }

    /// Waits until a domain is about to run the instruction `at`, and sends it to `to` instead.
    pub fn divert(&self, domain: &str, at: u64, to: u64) -> Result<()> {
        let mut gdb = self.stop_at(domain, at, || ())?;
        gdb.set_register(MACHINE.registers[0], to)
    }

    /// Waits until a domain is about to run the instruction `at`. Then replaces the nearest return
    /// address in its stack that leads into `caller`.
    pub fn replace_return_address(
        &self,
        domain: &str,
        at: u64,
        caller: Range<u64>,
        to: u64,
    ) -> Result<()> {
        let mut gdb = self.stop_at(domain, at, || ())?;
        let stack_pointer = gdb.register(MACHINE.stack_pointer)?;
        for address in (stack_pointer..).step_by(8).take(SEARCHED_BYTES / 8) {
            let word = u64::from_le_bytes(gdb.read_virtual(address, 8)?.as_chunks().0[0]);
            if caller.contains(&word) {
                return gdb.write_virtual(address, &to.to_le_bytes());
            }
        }
        anyhow::bail!("the stack has no such return address")
    }
}
