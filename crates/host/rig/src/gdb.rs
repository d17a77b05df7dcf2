//! Watches and changes a guest from outside, through QEMU's debugger port.

use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use hydra_builder::Debugger;

use crate::MACHINE;

const CHUNK: usize = Debugger::<UnixStream>::CHUNK;

/// A connection to the debugger port. The guest is paused for as long as this value exists.
pub struct Gdb(Debugger<UnixStream>);

impl Gdb {
    pub fn attach(socket: &Path) -> Result<Self> {
        let stream = UnixStream::connect(socket).context("cannot reach QEMU's debugger port")?;
        stream.set_read_timeout(Some(crate::TIMEOUT))?;
        Debugger::attach(stream).map(Self)
    }

    pub fn read(&mut self, physical: u64, length: usize) -> Result<Vec<u8>> {
        self.0.read(physical, length)
    }

    pub fn word(&mut self, physical: u64) -> Result<u64> {
        Ok(u64::from_le_bytes(self.read(physical, 8)?.as_chunks().0[0]))
    }

    pub fn write(&mut self, physical: u64, bytes: &[u8]) -> Result<()> {
        (physical..).step_by(CHUNK).zip(bytes.chunks(CHUNK)).try_for_each(|(at, chunk)| {
            self.0.expect_ok(&format!("M{at:x},{:x}:{}", chunk.len(), hex::encode(chunk)))
        })
    }

    /// Reads through the page tables that the first core is using.
    pub fn read_virtual(&mut self, address: u64, length: usize) -> Result<Vec<u8>> {
        self.0.expect_ok("Qqemu.PhyMemMode:0")?;
        let bytes = self.read(address, length);
        self.0.expect_ok("Qqemu.PhyMemMode:1").and(bytes)
    }

    /// Runs the guest until it reads a virtual address, and returns the first core's next
    /// instruction. `started` is called once the guest runs.
    pub fn run_until_read(&mut self, address: u64, started: impl FnOnce()) -> Result<u64> {
        self.run_until(&format!("3,{address:x},1"), started)
    }

    /// Runs the guest until it is about to write a virtual address, and returns that instruction.
    pub fn run_until_write(&mut self, address: u64) -> Result<u64> {
        self.run_until(&format!("2,{address:x},1"), || ())
    }

    /// Runs the guest until any domain is about to run the instruction at a virtual address.
    pub fn run_until_instruction(&mut self, address: u64, started: impl FnOnce()) -> Result<u64> {
        self.run_until(&format!("1,{address:x},4"), started)
    }

    /// Runs the guest until it reaches the instruction at a virtual address, in the one domain that
    /// maps that address to `physical`.
    pub fn run_until_physical(&mut self, address: u64, physical: u64) -> Result<()> {
        let point = format!("1,{address:x},4");
        self.0.expect_ok(&format!("Z{point}"))?;
        loop {
            // A guest that stands at the breakpoint would stay there.
            if self.next_instruction()? == address {
                self.step()?;
            }
            self.0.send("c")?;
            self.0.receive()?;
            if self.translate(address)? == Some(physical) {
                return self.0.expect_ok(&format!("z{point}"));
            }
        }
    }

    /// Asks QEMU's monitor to translate a virtual address by the first core's page tables.
    pub fn translate(&mut self, address: u64) -> Result<Option<u64>> {
        let mut reply =
            self.0.ask(&format!("qRcmd,{}", hex::encode(format!("gva2gpa {address:#x}"))))?;
        let mut text = Vec::new();
        while reply != "OK" {
            text.extend(hex::decode(reply.trim_start_matches('O'))?);
            reply = self.0.receive()?;
        }
        let text = String::from_utf8(text)?;
        Ok(text.trim().strip_prefix("gpa: 0x").and_then(|hex| u64::from_str_radix(hex, 16).ok()))
    }

    /// Flips a bit of the byte that the first core sees at an address.
    pub fn flip_virtual(&mut self, address: u64, bit: u8) -> Result<()> {
        let byte = self.read_virtual(address, 1)?[0];
        self.write_virtual(address, &[byte ^ 1 << bit])
    }

    /// Flips a bit of one of the first core's general registers.
    pub fn flip_register(&mut self, number: usize, bit: u8) -> Result<()> {
        let old = self.register(number)?;
        self.set_register(number, old ^ 1 << bit)
    }

    pub fn set_register(&mut self, number: usize, value: u64) -> Result<()> {
        let mut registers = hex::decode(self.0.ask("g")?)?;
        registers.as_chunks_mut().0[number] = value.to_le_bytes();
        self.0.expect_ok(&format!("G{}", hex::encode(registers)))
    }

    /// Runs one instruction with interrupts held back, and returns the address of the next.
    pub fn step(&mut self) -> Result<u64> {
        self.0.send("s")?;
        self.0.receive()?;
        self.next_instruction()
    }

    /// Reads a general register of the first core.
    pub fn register(&mut self, number: usize) -> Result<u64> {
        Ok(u64::from_le_bytes(hex::decode(self.0.ask("g")?)?.as_chunks().0[number]))
    }

    pub fn next_instruction(&mut self) -> Result<u64> {
        self.register(MACHINE.registers[0])
    }

    /// Returns the return address of the function that the first core has just entered.
    pub fn return_address(&mut self) -> Result<u64> {
        self.register(MACHINE.registers[1])
    }

    /// Returns an argument of the function that the first core has just entered.
    pub fn argument(&mut self, number: usize) -> Result<u64> {
        self.register(MACHINE.registers[2] + number)
    }

    /// Reads the guest's hardware counter. QEMU does not expose it, so this makes the first core
    /// run a read of the counter in place of its next instruction, and then restores the code and
    /// the registers. An idle core first waits for an interrupt.
    pub fn counter(&mut self) -> Result<u64> {
        let registers = self.0.ask("g")?;
        let pc = self.next_instruction()?;
        let instruction = self.read_virtual(pc, 4)?;
        self.write_virtual(pc, &MACHINE.read_counter.to_le_bytes())?;
        ensure!(self.step()? == pc + 4, "the guest may not read its counter at {pc:#x}");
        let count = self.argument(0)?;
        self.write_virtual(pc, &instruction)?;
        self.0.expect_ok(&format!("G{registers}")).map(|()| count)
    }

    pub fn write_virtual(&mut self, address: u64, bytes: &[u8]) -> Result<()> {
        self.0.expect_ok("Qqemu.PhyMemMode:0")?;
        let written = self.write(address, bytes);
        self.0.expect_ok("Qqemu.PhyMemMode:1").and(written)
    }

    fn run_until(&mut self, point: &str, started: impl FnOnce()) -> Result<u64> {
        self.0.expect_ok(&format!("Z{point}"))?;
        self.0.send("c")?;
        started();
        self.0.receive()?;
        self.0.expect_ok(&format!("z{point}"))?;
        self.next_instruction()
    }

    /// Returns whether a core has nothing to run.
    pub fn is_idle(&mut self, core: u8) -> Result<bool> {
        let state = hex::decode(self.0.ask(&format!("qThreadExtraInfo,{:x}", core + 1))?)?;
        Ok(String::from_utf8(state)?.contains("halted"))
    }
}
